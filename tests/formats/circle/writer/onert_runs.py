"""Write IR graphs as Circle, and run them through onert's own Python session."""

import tempfile
from pathlib import Path

import numpy as np
import onert
from support import assert_close, build_graph, write_graph

from nnferry.formats.circle.schema import SCHEMA
from nnferry.ir.evaluate import evaluate_graph
from nnferry.options import WriteOptions
from nnferry.wire.flat_reader import read_root


class Written:
    """The file of `build(b, *inputs)`. A word in `shapes[name]` is a dynamic size."""

    def __init__(self, build, feeds, shapes=None, **options):
        self._folder = tempfile.TemporaryDirectory()
        self.graph, self.path = build_graph(build, feeds, shapes), Path(self._folder.name) / "model.circle"
        write_graph(self.graph, self.path, WriteOptions(**options))
        self.model = read_root(SCHEMA, memoryview(self.path.read_bytes()))
        self.notes = " ".join(self.graph.notes)

    @property
    def codes(self):
        """The main graph's operators, in order."""
        return [self.model.operator_codes[op.opcode_index].builtin_code for op in self.model.subgraphs[0].operators]


def check(build, feeds, shapes=None, *, tolerance=1e-5):
    """Compare with the evaluator on each feed in turn, on one session. Gives the written file."""
    feeds = [feeds] if isinstance(feeds, dict) else feeds
    source = build_graph(build, feeds, shapes)
    written = Written(build, feeds, shapes)
    session = onert.infer.session(str(written.path), "cpu")
    for index, feed in enumerate(feeds):
        arrays = [np.asarray(value) for value in feed.values()]
        for got, want in zip(session.infer(arrays), evaluate_graph(source, arrays), strict=True):
            assert_close(got, want, max(tolerance, 2e-3 * (want.dtype == np.float16)), f"feed {index}")
    return written
