"""A decoder's logits on the evaluator, and how far apart two sets of logits are."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nnferry.backend.half.hazards import layer_name
from nnferry.backend.half.limits import magnitude
from nnferry.ir import FLOAT32, FLOAT64, Array, Graph
from nnferry.ops.quantization import is_stored
from nnferry.samples.layerwise import LayerwiseRun
from nnferry.samples.text import prompt_feeds
from nnferry.support.record import Record

_ACTIVATION_STEPS = 255


class Evaluated(Record):
    logits: Array
    rounding_logits: Array  # with each layer's inputs rounded to 8 bits, as some kernels do
    loudest: tuple[float, str]  # the largest magnitude of any tensor, and the layer that gives it


def evaluate(graph: Graph, ids: Sequence[int], with_rounding: bool = False) -> Evaluated:
    run = LayerwiseRun(graph, [prompt_feeds(graph, ids)] * (1 + with_rounding), graph.outputs[:1])
    loudest = 0.0, ""
    for node in run:
        for x in node.operands:
            if x.producer and x.is_float and not is_stored(x):
                loudest = max(loudest, (magnitude(run.arrays(x)[0]), layer_name(x.producer)))
        if node.op == "linear" and with_rounding:
            arrays = run.arrays(node.input(0))
            step = np.ptp(arrays[1], axis=-1, keepdims=True).clip(np.finfo(FLOAT32).tiny) / _ACTIVATION_STEPS
            arrays[1] = np.rint(arrays[1] / step) * step
    results = run.arrays(graph.outputs[0])
    return Evaluated(results[0][0], results[-1][0], loudest)


def log_softmax(logits: Array) -> Array:
    shifted = logits.astype(FLOAT64) - logits.max()
    return np.asarray(shifted - np.log(np.exp(shifted).sum()))


def divergence(got: Array, want: Array) -> float:
    """The mean KL divergence over got's rows, which are the last of want's."""
    with np.errstate(all="ignore"):
        rows = (map(log_softmax, pair) for pair in zip(got, want[-len(got) :], strict=True))
        return float(np.nan_to_num(np.mean([np.exp(p) @ (p - q) for q, p in rows]), nan=np.inf, posinf=np.inf))


def distance(got: Array, want: Array) -> float:
    """The relative L2 distance of the logits, less each row's mean. Unlike KL, it is strict on flat ones too."""
    want = want[-len(got) :]
    with np.errstate(all="ignore"):
        squared = (got - want).var(-1).sum() / want.var(-1).sum().clip(np.finfo(FLOAT32).tiny)
        return float(np.nan_to_num(np.sqrt(squared), nan=np.inf, posinf=np.inf))
