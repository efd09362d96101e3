"""Integer inputs and outputs that stand for real numbers, and the range that an input was calibrated for."""

from __future__ import annotations

from collections.abc import Container, Sequence

import numpy as np

from nnferry.backend.int8.fake_quantize import MOVES
from nnferry.ir import FLOAT32, INT8, Array, Builder, Graph, Node, Quantization, TensorType, Value
from nnferry.ir.evaluate import evaluate_node
from nnferry.ops.quantization import integer_range
from nnferry.passes.rewrite import remove_dead_nodes
from nnferry.samples.generate import Style

# How a file without quantised types spells the conversion.
_SHIFTS = ("cast", "add", "sub", "bit_xor", "clip", "round")
_MOST_STEPS = 8  # between an input and its quantiser
_BYTES = np.arange(-128, 128)


def make_real(graph: Graph, names: Container[str]) -> dict[str, Quantization]:
    """Let the graph quantise those of the named inputs, and dequantise those of the outputs, that are integers."""
    found = {}
    for position, old in enumerate(graph.inputs):
        if old.name in names and not old.is_float and (spelt := _input_conversion(old)):
            params, real = spelt
            new = graph.inputs[position] = Value(TensorType(FLOAT32, old.shape), old.name)
            new.graph = graph
            b = Builder(graph, graph.sink.next)
            steps = b.quantize(new, params=params, dtype=params.zero_point.dtype)
            (real or old).replace_uses_with(b.dequantize(steps, params=params) if real else steps)
            found[old.name or ""] = params
    for position, (name, value) in enumerate(zip(graph.output_names, graph.outputs, strict=True)):
        if name in names and not value.is_float and (spelt := _output_conversion(value)):
            params, real = spelt
            b = Builder(graph)
            steps = b.quantize(real, params=params, dtype=params.zero_point.dtype) if real else value
            graph.sink.set_input(position, b.dequantize(steps, params=params))
            found[name] = params
    remove_dead_nodes(graph)
    return found


def _declared(value: Value) -> tuple[Quantization, None] | None:
    quant = value.type.quant
    if quant is None or quant.axis is not None:
        return None
    return quant._replace(zero_point=quant.zero_point.astype(value.dtype)), None


def _input_conversion(value: Value) -> tuple[Quantization, Value | None] | None:
    """The input's scale and, if its type does not carry that, where it has become real."""
    chain, end = [], value
    while value.type.quant is None and len(users := end.users) == 1 and _is_scalar_step(users[0]):
        chain.append(node := users[0])
        end = node.output
        if node.op in ("dequantize", "mul"):
            real = _through(chain, _BYTES.astype(value.dtype))
            step, zero = real[1] - real[0], _BYTES[np.abs(real).argmin()]
            is_even = step > 0 and np.allclose(real, (_BYTES - zero) * (scale := _scale(node)), atol=step / 8)
            return (Quantization(scale, np.array(zero, INT8)), end) if is_even else None
        if node.op not in _SHIFTS:
            break
    return _declared(value)


def _output_conversion(value: Value) -> tuple[Quantization, Value | None] | None:
    """The output's scale and, if its type does not carry that, where it was still real."""
    chain: list[Node] = []
    start = value
    while value.type.quant is None and (node := start.producer) is not None and _is_scalar_step(node):
        chain.insert(0, node)
        start = node.input(0)
        if node.op in ("quantize", "div"):
            scale, zero = _scale(node), _through(chain, np.zeros(1, start.dtype))[0]
            is_even = np.array_equal(_through(chain, ((_BYTES - zero) * scale).astype(start.dtype)), _BYTES)
            return (Quantization(scale, np.array(zero, INT8)), start) if is_even else None
        if node.op not in _SHIFTS:
            break
    return _declared(value)


def _is_scalar_step(node: Node) -> bool:
    params = node.attrs.get("params")
    is_uniform = params is None or params.axis is None
    return len(node.outputs) == 1 and is_uniform and all(value.scalar() is not None for value in node.operands[1:])


def _scale(node: Node) -> Array:
    return np.asarray(node.attrs["params"].scale if len(node.operands) == 1 else node.input(1).scalar(), FLOAT32)


def _through(chain: Sequence[Node], array: Array) -> Array:
    for node in chain:
        constants = [value.array().reshape(()) for value in node.operands[1:]]
        array = evaluate_node(node, [array, *constants])[0].astype(node.output.dtype)
    return array


def calibrated_ranges(graph: Graph) -> dict[str, Style]:
    """For each float input that is quantised before any layer, values that stay within its scale."""
    found = ((value.name or "", _range(value, _MOST_STEPS)) for value in graph.inputs if value.is_float)
    return {name: Style(*extent, "bell") for name, extent in found if extent}


def _range(value: Value, steps: int) -> tuple[float, float] | None:
    for node in value.users if steps else ():
        if node.op == "quantize" and (params := node.attrs["params"]).axis is None:
            limits = integer_range(node.output.dtype, params.bits)
            low, high = ((limit - int(params.zero_point)) * float(params.scale) for limit in limits)
            return low, high
        constants = [other.array() for other in node.operands if other.is_constant and other.size]
        if node.op in (*MOVES, "cast") and node.output.is_float and (extent := _range(node.output, steps - 1)):
            return extent
        if (
            node.op in ("add", "sub", "mul", "div")
            and len(constants) == 1
            and (extent := _range(node.output, steps - 1))
        ):
            return _before(node, float(constants[0].mean()), extent)
    return None


def _before(node: Node, number: float, extent: tuple[float, float]) -> tuple[float, float] | None:
    """The range of an arithmetic node's operand, from that of its result."""
    is_reversed = node.input(0).is_constant
    if node.op in ("mul", "div") and (not number or (is_reversed and node.op == "div")):
        return None
    ends = np.array(extent)
    undone = {"add": ends - number, "sub": number - ends if is_reversed else ends + number}
    low, high = sorted(undone.get(node.op, ends / number if node.op == "mul" and number else ends * number))
    return float(low), float(high)
