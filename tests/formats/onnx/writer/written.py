"""Write a built graph as ONNX, check the file strictly, and run it on ONNX Runtime."""

import tempfile
from pathlib import Path

import numpy as np
import onnx
from support import assert_close, build_graph, load_file, write_graph

from nnferry.formats.onnx import writer
from nnferry.ir import Model
from nnferry.ir.evaluate import evaluate_graph
from nnferry.options import WriteOptions


def written(build, *cases, shapes=(), tolerance=1e-4, optimize=False, **options):
    """The ModelProto of `build(b, *inputs)`, once it has given our evaluator's values and types for each case."""
    feeds = [{f"x{index}": np.asarray(array) for index, array in enumerate(case)} for case in cases]
    shapes = {f"x{index}": shape for index, shape in enumerate(shapes) if shape is not None}
    graph = build_graph(build, feeds, shapes)
    expected = [dict(zip(graph.output_names, evaluate_graph(graph, [*feed.values()]), strict=True)) for feed in feeds]
    options = WriteOptions(**options)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        if optimize:
            write_graph(graph, path, options)
        else:
            writer.lower(graph, options)
            writer.write(Model([graph]), path, options)
        onnx.checker.check_model(path, full_check=True)
        run = load_file(path, feeds[0], expected[0])
        for feed, want in zip(feeds, expected, strict=True):
            got = run(feed)
            assert {name: got[name].dtype for name in want} == {name: want[name].dtype for name in want}
            assert_close(got, want, tolerance)
        return onnx.load(path)


def op_types(model):
    return [node.op_type for node in getattr(model, "graph", model).node]
