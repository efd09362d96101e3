"""Write IR graphs as TFLite, and run them on LiteRT with and without XNNPACK."""

import tempfile
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from support import build_graph, write_graph

from nnferry.formats.tflite.schema import SCHEMA
from nnferry.ir.evaluate import evaluate_graph
from nnferry.options import WriteOptions
from nnferry.wire.flat_reader import read_root

LARGEST = np.finfo(np.float32).max


class Written:
    """The file of `build(b, *inputs)`. A word in `shapes[name]` is a dynamic size."""

    def __init__(self, build, feeds, shapes=None, **options):
        self.graph = build_graph(build, feeds, shapes)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "model.tflite"
            write_graph(self.graph, path, WriteOptions(**options))
            self.content = path.read_bytes()

    @property
    def model(self):
        return read_root(SCHEMA, memoryview(self.content))

    @property
    def codes(self):
        """The main graph's operators, in order."""
        model = self.model
        return [model.operator_codes[op.opcode_index].builtin_code for op in model.subgraphs[0].operators or ()]

    def interpreter(self, xnnpack=True):
        kernels = OpResolverType.AUTO if xnnpack else OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        return Interpreter(model_content=self.content, num_threads=1, experimental_op_resolver_type=kernels)

    def partitions(self):
        """How many pieces XNNPACK runs, and whether they cover everything from the inputs to the outputs."""
        net = self.interpreter()
        net.allocate_tensors()
        pieces = [op for op in net._get_ops_details() if op["op_name"] == "DELEGATE"]
        outputs = {detail["index"] for detail in net.get_output_details()}
        inputs = {detail["index"] for detail in net.get_input_details()}
        covered = len(pieces) == 1 and outputs <= set(pieces[0]["outputs"]) and inputs <= set(pieces[0]["inputs"])
        return len(pieces), covered


def run(net, feed):
    for detail in net.get_input_details():
        if tuple(detail["shape"]) != feed[detail["name"]].shape:
            net.resize_tensor_input(detail["index"], feed[detail["name"]].shape, strict=True)
    net.allocate_tensors()
    for detail in net.get_input_details():
        net.set_tensor(detail["index"], feed[detail["name"]].astype(detail["dtype"]))
    net.invoke()
    return [net.get_tensor(detail["index"]) for detail in net.get_output_details()]


def check(build, feeds, shapes=None, *, tolerance=1e-5, **options):
    """Compare with the evaluator on each feed in turn, on one interpreter of each kind. Gives the written file."""
    feeds = [feeds] if isinstance(feeds, dict) else feeds
    feeds = [{name: np.asarray(value) for name, value in feed.items()} for feed in feeds]
    source = build_graph(build, feeds, shapes)
    expected = [evaluate_graph(source, list(feed.values())) for feed in feeds]
    written = Written(build, feeds, shapes, **options)
    for xnnpack in (True, False):
        net = written.interpreter(xnnpack)
        for index, (feed, wanted) in enumerate(zip(feeds, expected, strict=True)):
            for got, want in zip(run(net, feed), wanted, strict=True):
                got = got.astype(np.int64) if options.get("profile") and want.dtype == np.int64 else got
                _compare(got, want, tolerance, xnnpack, f"feed {index}, xnnpack {xnnpack}")
    return written


def _compare(got, want, tolerance, xnnpack, label):
    assert (got.dtype, got.shape) == (want.dtype, want.shape), f"{label}: {got.dtype}{got.shape} for {want.shape}"
    if want.dtype.kind != "f":
        np.testing.assert_array_equal(got, want, label)
        return
    if not xnnpack and want.dtype == np.float32:  # the plain arithmetic kernels stop at the largest float
        got, want = np.clip(got, -LARGEST, LARGEST), np.clip(want, -LARGEST, LARGEST)
    scale = max(float(np.abs(want[np.abs(want) < LARGEST]).max(initial=0)), 0.1)
    np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * scale, err_msg=label)
