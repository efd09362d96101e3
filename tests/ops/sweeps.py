"""Check one drawn case against an outside answer: its reference, its expansion and the real runtimes' results."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnxruntime
from onnx.reference import ReferenceEvaluator
from support import TARGETS, assert_close, build_graph, load_file, single_op, write_graph

from nnferry.backend.legalize import expand
from nnferry.ir.evaluate import evaluate_graph
from nnferry.options import WriteOptions
from nnferry.passes.rewrite import rewrite

EXPANDED = {
    "conv", "conv_transpose", "deform_conv", "max_pool", "average_pool", "resize", "grid_sample", "roi_align", "nms",
}  # fmt: skip


@dataclass
class Case:
    build: Callable  # (builder, *inputs) -> value
    answer: Callable  # (*arrays) -> array
    feeds: list[dict]  # the sizes that differ between feeds are the dynamic ones
    tolerance: float = 1e-4

    def variants(self):
        """(shapes, feeds): static, then dynamic."""
        shapes = {
            name: [
                sizes[0] if len(set(sizes)) == 1 else "n" + "_".join(map(str, sizes))
                for sizes in zip(*(feed[name].shape for feed in self.feeds), strict=True)
            ]
            for name in self.feeds[0]
        }
        return [(None, self.feeds[:1]), (shapes, self.feeds)]


def onnx_runtime(op, *inputs, constants=(), opset=22, **attributes):
    m = single_op(op, *inputs, constants=constants, opset=opset, **attributes)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    onnxruntime.set_default_logger_severity(3)
    return onnxruntime.InferenceSession(m.model().SerializeToString(), options).run(None, m.feeds)[-1]


def onnx_reference(op, *inputs, constants=(), opset=22, **attributes):
    m = single_op(op, *inputs, constants=constants, opset=opset, **attributes)
    return ReferenceEvaluator(m.model()).run(None, m.feeds)[-1]


def expand_fully(b, node):
    return expand(b, node) if node.op in EXPANDED else None


def check_rewritten(case, rule):
    """The evaluator's result after a rule has run as far as it goes. Gives the last graph."""
    for shapes, feeds in case.variants():
        graph = build_graph(case.build, feeds, shapes)
        rewrite(graph, rule)
        for feed in feeds:
            (got,) = evaluate_graph(graph, list(feed.values()), _check_static_sizes)
            assert_close(got, case.answer(*feed.values()), case.tolerance, f"shapes {shapes}")
    return graph


def _check_static_sizes(value, array):
    told = [size if isinstance(size, int) else found for size, found in zip(value.shape, array.shape, strict=True)]
    assert tuple(told) == array.shape, f"{value.producer} was to give {value.type}"


def check_exact(case):
    """Both the reference and the full expansion."""
    check_rewritten(case, lambda b, node: None)
    return check_rewritten(case, expand_fully)


def check_on_runtimes(case, targets=TARGETS):
    answers = [case.answer(*feed.values()) for feed in case.feeds]
    with tempfile.TemporaryDirectory() as folder:
        for target in targets:
            for index, (shapes, feeds) in enumerate(case.variants()):
                path = Path(folder) / f"case{index}.{target}"
                write_graph(build_graph(case.build, feeds, shapes), path, WriteOptions())
                run = load_file(path, feeds[0], ["y0"])
                for feed, answer in zip(feeds, answers, strict=False):
                    assert_close(run(feed)["y0"], answer, max(case.tolerance, 1e-3), f"{target}, shapes {shapes}")


def images(pick, channels, smallest, name="x"):
    """Two feeds that differ in the batch size and in every spatial size."""
    sizes = [low + pick.randint(0, 4) for low in smallest]
    shapes = [(2, channels, *sizes), (1, channels, *(size + pick.randint(1, 3) for size in sizes))]
    return [{name: draw(pick, *shape)} for shape in shapes]


def draw(pick, *shape):
    return np.random.default_rng(pick.getrandbits(32)).standard_normal(shape).astype(np.float32)


def draw_window(pick, rank):
    """Kernel, strides, dilations, and the extent that the dilated kernel spans."""
    kernel, strides = (pick.choices([1, 2, 3], k=rank) for _ in range(2))
    dilations = pick.choices([1, 2, 3], k=rank) if pick.random() < 0.4 else [1] * rank
    return kernel, strides, dilations, [(k - 1) * d + 1 for k, d in zip(kernel, dilations, strict=True)]


def spelled_out(pads, sizes, spans, strides):
    """SAME as explicit pads, since ONNX Runtime mishandles it beside dilations."""
    if not isinstance(pads, str):
        return pads
    totals = [
        max(span - (size % stride or stride), 0) for size, span, stride in zip(sizes, spans, strides, strict=True)
    ]
    smaller, larger = [total // 2 for total in totals], [total - total // 2 for total in totals]
    return smaller + larger if pads == "same_upper" else larger + smaller
