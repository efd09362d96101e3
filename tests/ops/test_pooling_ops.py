from random import Random

import numpy as np
import pytest
from ops.sweeps import (
    Case,
    check_exact,
    check_on_runtimes,
    check_rewritten,
    draw_window,
    images,
    onnx_runtime,
    spelled_out,
)
from support import noise

from nnferry.frontend.composites import pooling
from nnferry.ops import pool_steps


def drawn_pool(pick):
    """Our attributes, a function that gives ONNX's for an input, and feeds."""
    rank = pick.choice([1, 2, 2, 3])
    kernel, strides, dilations, spans = draw_window(pick, rank)
    pads, ceil_mode = [pick.randrange(size) for size in kernel * 2], pick.random() < 0.5
    if max(dilations) == 1 and pick.random() < 0.4:
        pads, ceil_mode = pick.choice(["same_upper", "same_lower"]), False
    window = {"strides": strides, "dilations": dilations, "ceil_mode": ceil_mode}
    return (
        window | {"kernel": kernel, "pads": pads},
        lambda x: window | {"kernel_shape": kernel, "pads": spelled_out(pads, x.shape[2:], spans, strides)},
        images(pick, 3, spans),
    )


def max_pool(pick):
    attrs, theirs, feeds = drawn_pool(pick)
    dtype = pick.choice([np.float32, np.float32, np.int8, np.int32])
    return Case(
        lambda b, x: b.max_pool(x, **attrs),
        lambda x: onnx_runtime("MaxPool", x.astype(np.float32), **theirs(x)).astype(dtype),
        [{"x": (feed["x"] * 15 - 30).astype(dtype)} for feed in feeds],
    )


def average_pool(pick):
    (attrs, theirs, feeds), count_pads = drawn_pool(pick), pick.random() < 0.5
    return Case(
        lambda b, x: b.average_pool(x, count_pads=count_pads, **attrs),
        lambda x: onnx_runtime("AveragePool", x, count_include_pad=count_pads, **theirs(x)),
        feeds,
    )


def max_pool_indices(pick):
    attrs, theirs, feeds = drawn_pool(pick)
    return Case(
        lambda b, x: pooling.max_pool_indices(b, x, **attrs),
        lambda x: onnx_runtime("MaxPool", x, outputs=2, **theirs(x)) % np.prod(x.shape[2:]),
        [{"x": np.round(feed["x"])} for feed in feeds],  # full of ties
    )


def max_unpool(pick):
    window = {"kernel": (2, 2), "strides": (2, 2), "dilations": (1, 1), "pads": (0,) * 4}

    def build(b, x):
        return pooling.max_unpool(b, b.max_pool(x, **window), pooling.max_pool_indices(b, x, **window), x.shape[2:])

    def answer(x):
        winners = onnx_runtime("MaxPool", x, outputs=2, kernel_shape=(2, 2), strides=(2, 2))
        return x * np.isin(np.arange(x.size).reshape(x.shape), winners)

    return Case(build, answer, images(pick, 2, [2, 2]))


def adaptive(pick):
    sizes, kind = pick.choices([1, 2, 3, 5, 9], k=pick.choice([1, 2, 3])), pick.choice(["max", "average", "indices"])

    def answer(x):
        y = np.zeros((*x.shape[:2], *sizes), np.int64 if kind == "indices" else x.dtype)
        places = np.arange(x[0, 0].size).reshape(x.shape[2:])
        for at in np.ndindex(*sizes):
            window = [slice(i * n // k, -(-(i + 1) * n // k)) for i, n, k in zip(at, x.shape[2:], sizes, strict=True)]
            taps = x[(..., *window)].reshape(*x.shape[:2], -1)
            first = places[tuple(window)].ravel()[taps.argmax(-1)]
            y[(..., *at)] = {"max": taps.max(-1), "average": taps.mean(-1), "indices": first}[kind]
        return y

    def build(b, x):
        if kind == "indices":
            return pooling.adaptive_max_pool_indices(b, x, sizes)
        return pooling.adaptive_pool(b, x, sizes, kind)

    return Case(build, answer, images(pick, 2, [3] * len(sizes)))


def local_response_norm(pick):
    half, beta = pick.choice([0, 1, 2, 7]), pick.choice([0.5, 0.75, 0.6])
    return Case(
        lambda b, x: pooling.local_response_norm(b, x, half, half, 0.9 / (2 * half + 1), beta, 2.0),
        lambda x: onnx_runtime("LRN", x, size=2 * half + 1, alpha=0.9, beta=beta, bias=2.0),
        images(pick, 5, [1, 1]),
    )


FAMILIES = [max_pool, average_pool, max_pool_indices, max_unpool, adaptive, local_response_norm]


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("family", FAMILIES)
def test_meaning_and_expansion_end_in_the_plainest_pool(family, seed):
    for node in check_exact(family(Random(seed))):
        if node.op.endswith("_pool"):
            assert (node.attrs["pads"], node.attrs["dilations"], node.attrs["ceil_mode"]) == ((0,) * 4, (1, 1), False)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("family", FAMILIES)
def test_on_the_runtimes(family, seed):
    check_on_runtimes(family(Random(seed)))


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("step", [pool_steps.without_dilations, pool_steps.without_pads, pool_steps.by_slices])
@pytest.mark.parametrize("family", [max_pool, average_pool])
def test_each_step_is_exact_alone(family, step, seed):
    def rule(b, node):
        return step(b, node.inputs[0], pool_steps.Pool.of(node)) if node.op.endswith("_pool") else None

    check_rewritten(family(Random(seed)), rule)


@pytest.mark.parametrize(("ceil_mode", "count_pads"), [(False, False), (False, True), (True, False), (True, True)])
def test_pads_wider_than_the_window(ceil_mode, count_pads):
    """Windows that hold only padding average to 0, and ceil_mode drops those that start in the end padding."""
    window = {"kernel": [2], "strides": [2], "dilations": [1], "pads": [3, 4]}

    def answer(x):
        ones = np.pad(np.ones(x.shape[2]), (3, 4), constant_values=count_pads)
        starts = range(0, 3 + x.shape[2] if ceil_mode else len(ones) - 1, 2)
        padded = np.pad(x[0, 0], (3, 4))
        return np.array([[[padded[at : at + 2].sum() / max(ones[at : at + 2].sum(), 1) for at in starts]]])

    feeds = [{"x": noise(1, 1, size)} for size in (4, 5, 1)]
    case = Case(lambda b, x: b.average_pool(x, ceil_mode=ceil_mode, count_pads=count_pads, **window), answer, feeds)
    check_exact(case)
    check_on_runtimes(case)
