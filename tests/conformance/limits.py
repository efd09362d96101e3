"""What each runtime is known to get wrong, or its target to refuse (docs/limits.md). Such cases are not drawn.

Each function takes a node and the arrays of its operands on one feed.
"""

import numpy as np

from nnferry.ir.evaluate import evaluate_graph


def is_beyond(limit, graph, feeds):
    for feed in feeds:
        arrays = {}
        evaluate_graph(graph, list(feed.values()), arrays.__setitem__)
        for node in graph:
            operands = [value.array() if value.is_constant else arrays[value] for value in node.operands]
            if is_undefined(node, *operands) or limit(node, *operands):
                return True
    return False


def has_unplanned_sizes(graph):
    """The profiles may refuse these: a size that the data decide, or an empty input or output."""
    is_sized_by_data = not all(value.type.is_static for node in graph.all_nodes() for value in node.outputs)
    return is_sized_by_data or any(0 in value.shape for value in (*graph.inputs, *graph.outputs))


def is_undefined(node, x, *others):
    """Frameworks disagree on these."""
    if node.op == "pow":
        return (np.isneginf(x) & (others[0] == 0.5)).any()
    return node.op == "reduce_mean" and not node.output.is_float and _reduces_nothing(node, x)


def none(node, *arrays):
    return False


def mnn(node, x, *others):
    if node.op == "pad" and node.attrs["mode"] in ("reflect", "symmetric") and not node.input(0).type.is_static:
        return (others[0] >= np.tile(x.shape, 2)).any()
    return node.op in ("reduce_max", "reduce_min") and x.dtype == np.int64 and _reduces_nothing(node, x)


def litert(node, *arrays):
    if node.op in ("maximum", "minimum"):
        return any(np.isnan(array).any() for array in arrays)
    is_layer = node.op in ("matmul", "linear", "conv", "max_pool")
    return is_layer and not node.input(0).type.is_static and arrays[0].size == 0


def onert(node, x, *others):
    has_no_bytes = any(value.dtype in (np.int8, np.uint8) and 0 in value.shape for value in node.outputs)
    return has_no_bytes or (x.size == 0 and x.ndim > 4) or _mistakes_infinity(node, x, *others)


def onnx_runtime(node, x, *others):
    if node.op == "pad" and node.attrs["mode"] == "reflect" and not node.input(0).type.is_static:
        return (others[0] >= np.tile(x.shape, 2)).any()
    return (node.op == "reduce_mean" and _reduces_nothing(node, x)) or _mistakes_infinity(node, x, *others)


def ncnn(node, x, *others):
    arrays = (x, *others)
    if node.op in ("maximum", "minimum", "pow", "max_pool", "atan2", "fmod", "mod", "floor_div"):
        return not all(np.isfinite(array).all() for array in arrays)
    if node.op in ("div", "rsqrt", "reciprocal") and node.output.is_float:
        return not (np.isfinite(arrays[-1]) & (arrays[-1] != 0)).all()
    is_dynamic = not node.input(0).type.is_static
    if node.op == "pad" and node.attrs["mode"] == "reflect" and is_dynamic:
        return (others[0] >= np.tile(x.shape, 2)).any()
    return node.op == "resize" and node.attrs["mode"] == "linear" and is_dynamic and 1 in x.shape[2:]


def has_dynamic_empty_tensors(graph, feeds):
    found = []
    for feed in feeds:
        evaluate_graph(graph, list(feed.values()), lambda value, x: found.append(not (x.size or 0 in value.shape)))
    return any(found) or any(not array.size for feed in feeds for array in feed.values())


def _reduces_nothing(node, x):
    return any(x.shape[axis] == 0 for axis in node.attrs["axes"])


def _mistakes_infinity(node, x, *others):
    if node.op == "atan2":
        return (np.isinf(x) & np.isinf(others[0])).any()
    return node.op == "max_pool" and np.isinf(x).any()
