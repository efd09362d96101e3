"""cuDNN's recurrent layers, whose parameters lie in one vector.

That holds the input and the recurrent matrix of each layer and direction, and then their two biases in the same order.
"""

from __future__ import annotations

from nnferry.errors import UnsupportedError
from nnferry.formats.tensorflow.reader.table import reads
from nnferry.formats.tensorflow.reader.values import Poison
from nnferry.frontend.operands import check_choice, check_rank
from nnferry.ir import Builder, Value, require
from nnferry.ir.types import same_size
from nnferry.ops.movement import move_axis, reshape_to, stack
from nnferry.ops.slicing import slice_axis

# cuDNN's gate for each of the IR's. Its own orders are input, forget, cell, output and reset, update, candidate.
_GATES = {"lstm": (0, 3, 1, 2), "gru": (1, 0, 2), "rnn_tanh": (0,), "rnn_relu": (0,)}
_RESULTS = "output output_h output_c reserve_space host_reserved"
_MAX_LAYERS = 1024


def _parameters(b: Builder, params: Value, mode: str, units: int, features: list[int]) -> list[list[Value]]:
    """Both matrices and both biases for each layer and direction, given how many features each takes."""
    order = _GATES[mode]
    rows = len(order) * units
    shapes: list[tuple[int, ...]] = [shape for count in features for shape in ((count,), (units,))]
    shapes += [()] * len(shapes)
    sizes = [rows * (shape[0] if shape else 1) for shape in shapes]
    same_size(params.shape[0], sum(sizes), "the number of parameters and the number that its layers have")
    parts, start = [], 0
    for shape, size in zip(shapes, sizes, strict=True):
        gates = b.reshape(slice_axis(b, params, 0, start, start + size), [len(order), -1])
        parts.append(b.reshape(b.gather(gates, order, axis=0), [rows, *shape]))
        start += size
    biases = parts[len(parts) // 2 :]
    return [[*parts[2 * index : 2 * index + 2], *biases[2 * index : 2 * index + 2]] for index in range(len(features))]


def _layer(
    b: Builder, mode: str, x: Value, weights: list[Value], states: list[Value], lengths: Value | None, reverse: bool
) -> list[Value]:
    weight, recurrence, bias, recurrent_bias = weights
    if mode == "gru":
        operands = weight, recurrence, bias, recurrent_bias, states[0], lengths
        return b.emit("gru", x, *operands, reverse=reverse, linear_before_reset=True)
    bias = b.add(bias, recurrent_bias)
    if mode == "lstm":
        return b.emit("lstm", x, weight, recurrence, bias, states[0], states[1], lengths, reverse=reverse)
    activations = [(mode.removeprefix("rnn_"), 0.0, 0.0)]
    return b.emit("rnn", x, weight, recurrence, bias, states[0], lengths, reverse=reverse, activations=activations)


@reads("CudnnRNN", "CudnnRNNV2", "CudnnRNNV3", results=_RESULTS, ignores="seed seed2")
def recurrent(
    b: Builder,
    x: Value,
    hidden: Value,
    cell: Value,
    params: Value,
    lengths: Value | None = None,
    *,
    rnn_mode: str = "lstm",
    input_mode: str = "linear_input",
    direction: str = "unidirectional",
    dropout: float = 0.0,
    num_proj: int = 0,
    is_training: bool = True,
    time_major: bool = True,
) -> list[Value | Poison]:
    check_choice("rnn_mode", rnn_mode, list(_GATES))
    check_choice("direction", direction, ("unidirectional", "bidirectional"))
    check_rank(params, 1, "the parameters")
    states = [hidden, cell] if rnn_mode == "lstm" else [hidden]
    for tensor in (x, *states):
        check_rank(tensor, 3, "the data and the states")
    if not time_major:  # TensorFlow hands cuDNN the states' memory as it is, so only their sizes change places
        x = move_axis(b, x, 0, 1)
        states = [_with_swapped_sizes(b, state) for state in states]
    count, _, units = states[0].shape
    features, directions = x.shape[2], 2 if direction == "bidirectional" else 1
    if not (isinstance(count, int) and isinstance(units, int) and isinstance(features, int)):
        raise UnsupportedError("a cuDNN layer with a dynamic number of layers, units or features (pin it with --input)")
    require(0 < count <= _MAX_LAYERS and count % directions == 0 and units * features, f"{hidden.type} is no state")
    is_linear = input_mode == "auto_select" and features != units
    check_choice("input_mode", "linear_input" if is_linear else input_mode, ["linear_input"])
    if num_proj:
        raise UnsupportedError("a cuDNN LSTM with a projection")
    if dropout and is_training and count > directions:
        raise UnsupportedError("dropout between cuDNN layers (export the model for inference)")
    widths = [features] * directions + [units * directions] * (count - directions)
    weights = _parameters(b, params, rnn_mode, units, widths)
    finals = []
    for first in range(0, count, directions):
        sequences = []
        for index in range(first, first + directions):
            starts = [b.gather(state, index, axis=0) for state in states]
            sequence, *last = _layer(b, rnn_mode, x, weights[index], starts, lengths, reverse=index > first)
            sequences.append(sequence)
            finals.append(last)
        x = b.concat(*sequences, axis=2)
    results = [stack(b, column, 0) for column in zip(*finals, strict=True)]
    if not time_major:
        x = move_axis(b, x, 0, 1)
        results = [_with_swapped_sizes(b, state) for state in results]
    undefined = Poison((), "a result of a cuDNN layer that only training uses")
    return [x, *results, *[undefined] * (4 - len(results))]


def _with_swapped_sizes(b: Builder, state: Value) -> Value:
    return reshape_to(b, state, [state.shape[1], state.shape[0], state.shape[2]])


@reads(
    "CudnnRNNCanonicalToParams",
    "CudnnRNNCanonicalToParamsV2",
    ignores="num_params num_params_weights num_params_biases rnn_mode direction dropout seed seed2",
)
def pack_parameters(
    b: Builder,
    layers: Value,
    units: Value,
    features: Value,
    first: Value,
    *others: Value,
    input_mode: str = "linear_input",
    num_proj: int = 0,
) -> Value:
    """Checkpoints hold each gate's matrices and biases apart, in the vector's own order."""
    check_choice("input_mode", input_mode, ["linear_input"])
    if num_proj:
        raise UnsupportedError("a cuDNN LSTM with a projection")
    return b.concat(*map(b.flatten, (first, *others)), axis=0)
