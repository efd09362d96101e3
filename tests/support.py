"""Build small models, convert them, and run the result on the real runtime."""

import tempfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np

import nnferry
from nnferry import formats
from nnferry.formats import format_named, runtime, target_format
from nnferry.formats.base import Runtime
from nnferry.formats.detect import detect_any_format
from nnferry.ir import Builder, Graph, Model, TensorType, Value
from nnferry.ir.evaluate import evaluate_graph
from nnferry.options import WriteOptions
from nnferry.passes.optimize import optimize
from nnferry.source import Source, parse_input, read_options

TARGETS = ("mnn", "tflite", "onnx")
ALL_TARGETS = tuple(format.name for format in formats.TARGETS)
ALL_SUFFIXES = tuple(format.suffix for format in formats.TARGETS)
# ncnn has no branches, no empty tensors and no sizes that depend on the data.
GENERAL_TARGETS = tuple(name for name in ALL_TARGETS if name != "ncnn")
TOLERANCE = 1e-3


def noise(*shape, seed=0, dtype=np.float32):
    """Normal noise, the same for the same shape and seed."""
    return np.asarray(np.random.default_rng([seed, *shape]).standard_normal(shape), dtype)


def load_file(path, inputs, outputs=(), **options):
    """A function from feeds to outputs by name, on the file's own runtime. Options are `weights` and `signature`."""
    path = Path(path)
    return runtime.load(
        runtime.Request(detect_any_format(path).package, path, tuple(inputs), tuple(outputs), **options)
    )


def run_file(path, feeds, outputs=(), **options):
    return load_file(path, feeds, outputs, **options)({name: np.asarray(value) for name, value in feeds.items()})


def assert_close(got, want, tolerance=TOLERANCE, label=""):
    """Arrays, or dicts of them. Floats may differ by `tolerance` times the largest expected magnitude."""
    if isinstance(want, dict):
        for name in want:
            assert_close(got[name], want[name], tolerance, f"{label} {name}")
        return
    got, want = np.asarray(got), np.asarray(want)
    assert got.shape == want.shape, f"{label}: shape {got.shape}, expected {want.shape}"
    assert (got.dtype.kind == "f") == (want.dtype.kind == "f"), f"{label}: type {got.dtype}, expected {want.dtype}"
    if want.dtype.kind != "f":
        np.testing.assert_array_equal(got.astype(np.int64), want.astype(np.int64), label)
        return
    scale = max(float(np.abs(want[np.isfinite(want)]).max(initial=0)), 1e-3)
    np.testing.assert_allclose(got.astype(float), want.astype(float), rtol=0, atol=tolerance * scale, err_msg=label)


class Onnx:
    """An ONNX model under construction. Operands that are not names become initializers.

    m = Onnx(opset=19)
    x = m.input("x", noise(1, 3, 8, 8), shape=["N", 3, 8, 8])  # the array is the default feed
    m.output(m.Relu(m.Conv(x, noise(4, 3, 3, 3), pads=[1, 1, 1, 1])))
    values, indices = m.TopK(x, [2], outputs=2)                # or outputs=["values", "indices"]
    """

    def __init__(self, opset=21, prefix=""):
        self.opset, self.prefix, self.feeds = opset, prefix, {}
        self.nodes, self.inputs, self.outputs, self.initializers = [], [], [], []

    def input(self, name, value, shape=None):
        from onnx import helper

        self.feeds[name] = value = np.asarray(value)
        kind = helper.np_dtype_to_tensor_dtype(value.dtype)
        self.inputs.append(helper.make_tensor_value_info(name, kind, value.shape if shape is None else shape))
        return name

    def constant(self, value):
        """Python floats become float32, and ints int64."""
        from onnx import numpy_helper

        array = np.asarray(value)
        if array.dtype == np.float64 and not isinstance(value, np.ndarray | np.generic):
            array = array.astype(np.float32)
        self.initializers.append(numpy_helper.from_array(array, f"{self.prefix}c{len(self.initializers)}"))
        return self.initializers[-1].name

    def node(self, op, *operands, outputs=1, name=None, **attributes):
        from onnx import helper, numpy_helper

        name = name or f"{self.prefix}{op}_{len(self.nodes)}"
        names = [f"{name}_out{index}" for index in range(outputs)] if isinstance(outputs, int) else list(outputs)
        inputs = ["" if item is None else item if isinstance(item, str) else self.constant(item) for item in operands]
        for key, value in attributes.items():
            if isinstance(value, Onnx | np.ndarray):
                attributes[key] = value.graph() if isinstance(value, Onnx) else numpy_helper.from_array(value)
        self.nodes.append(helper.make_node(op, inputs, names, name, **attributes))
        return names[0] if len(names) == 1 else names

    def __getattr__(self, op):
        if not op[0].isupper():
            raise AttributeError(op)
        return lambda *operands, **attributes: self.node(op, *operands, **attributes)

    def output(self, *names):
        from onnx import ValueInfoProto

        self.outputs += [ValueInfoProto(name=name) for name in names]
        return self

    def subgraph(self):
        """A builder for a branch or a loop body, to pass as an attribute."""
        self.subgraph_count = self.__dict__.get("subgraph_count", 0) + 1
        return Onnx(self.opset, f"{self.prefix}g{self.subgraph_count}_")

    def graph(self):
        from onnx import helper

        return helper.make_graph(self.nodes, self.prefix or "main", self.inputs, self.outputs, self.initializers)

    def model(self):
        from onnx import helper

        domains = sorted({node.domain for node in self.nodes} - {""})
        opsets = [helper.make_opsetid("", self.opset), *(helper.make_opsetid(domain, 1) for domain in domains)]
        return helper.make_model(self.graph(), opset_imports=opsets, ir_version=10)

    def save(self, path):
        Path(path).write_bytes(self.model().SerializeToString())
        return Path(path)


def single_op(op, *inputs, constants=(), opset=21, **attributes):
    """A model of one node. Its operands are graph inputs x0, x1, ... with these values, then the constants."""
    m = Onnx(opset)
    results = m.node(op, *[m.input(f"x{i}", value) for i, value in enumerate(inputs)], *constants, **attributes)
    return m.output(*([results] if isinstance(results, str) else results))


def check_onnx(model, feeds=None, targets=TARGETS, *, tolerance=TOLERANCE, **options):
    """Convert an `Onnx` or a ModelProto, and compare with ONNX Runtime on one dict of feeds or several."""
    feeds = _several(model.feeds if feeds is None else feeds)
    with _scratch() as folder:
        source = folder / "source.onnx"
        source.write_bytes((model.model() if isinstance(model, Onnx) else model).SerializeToString())
        run = load_file(source, feeds[0], options.get("outputs") or ())
        return check_file(source, feeds, [run(feed) for feed in feeds], targets, tolerance=tolerance, **options)


def check_file(source, feeds, expected, targets=TARGETS, *, tolerance=TOLERANCE, **options):
    """Convert a file to each target and compare with `expected`: a dict by output name, or one for each feed.

    The target "numpy" runs the graph as read on our evaluator. Gives each other target's report.
    """
    feeds, expected, reports = _several(feeds), _several(expected), {}
    with _scratch() as folder:
        for target in _names(targets):
            if target == "numpy":
                run = _evaluator(read_graph(Path(source), read_options(**options)))
            else:
                path = folder / f"converted{suffix_of(target)}"
                reports[target] = nnferry.convert(source, path, **options)
                run = load_file(path, feeds[0], expected[0])
            _compare(run, feeds, expected, tolerance, target)
    return reports


def build_graph(build, feeds, shapes=None):
    """The graph of `build(b, *inputs)`, with outputs y0, y1, ... A word in `shapes[name]` is a dynamic size."""
    graph = Graph()
    for name, value in _several(feeds)[0].items():
        shape = parse_input(name, (shapes or {}).get(name, value.shape)).shape
        graph.add_input(TensorType(value.dtype, shape), name)
    results = build(Builder(graph, source="test"), *graph.inputs)
    for index, value in enumerate([results] if isinstance(results, Value) else results):
        graph.add_output(value, f"y{index}")
    return graph


def check_graph(build, feeds, targets=TARGETS, *, shapes=None, tolerance=TOLERANCE, **write_options):
    """Write the graph of `build(b, *inputs)` and compare with our evaluator. Gives each target's lowered graph."""
    feeds, lowered = _several(feeds), {}
    expected = list(map(_evaluator(build_graph(build, feeds, shapes)), feeds))
    with _scratch() as folder:
        for target in _names(targets):
            lowered[target], path = build_graph(build, feeds, shapes), folder / f"built{suffix_of(target)}"
            write_graph(lowered[target], path, WriteOptions(**write_options))
            _compare(load_file(path, feeds[0], expected[0]), feeds, expected, tolerance, target)
    return lowered


def suffix_of(target):
    return format_named(target).suffix


def op_names(graph):
    return [node.op for node in graph]


def _evaluator(graph):
    def run(feed):
        results = evaluate_graph(graph, [feed[value.name] for value in graph.inputs])
        return dict(zip(graph.output_names, results, strict=True))

    return run


def _compare(run, feeds, expected, tolerance, target):
    for index, (feed, want) in enumerate(zip(feeds, expected, strict=True)):
        assert want, "there is nothing to compare"
        assert_close(run(feed), want, tolerance, f"{target}, feed {index}:")


def _several(feeds):
    feeds = [feeds] if isinstance(feeds, dict) else feeds
    return [{name: np.asarray(value) for name, value in feed.items()} for feed in feeds]


def _names(targets):
    return [targets] if isinstance(targets, str) else targets


@contextmanager
def _scratch():
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


def read_graph(path, options):
    return Source.at(path, options).read().graph


def write_graph(graph, path, options, **metadata):
    """Optimise, lower and write a graph straight to `path`. Gives the writer's facts."""
    writer = target_format(path).writer
    optimize(graph)
    writer.lower(graph, options)
    return writer.write(Model([graph], metadata=metadata), path, options)


def uninstall(monkeypatch, name):
    """Make a format's runtime look absent."""
    absent, is_installed = format_named(name).runtime, Runtime.is_installed.fget
    monkeypatch.setattr(Runtime, "is_installed", property(lambda runtime: runtime != absent and is_installed(runtime)))
