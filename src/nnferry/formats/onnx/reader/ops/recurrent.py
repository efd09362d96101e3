"""LSTM, GRU and RNN."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from nnferry.formats.onnx.reader.operands import expect_integers, expect_rank, one_of
from nnferry.formats.onnx.reader.table import Floats, NodeContext, Strings, reads
from nnferry.ir import Builder, Shape, Value, require
from nnferry.ir.types import same_size
from nnferry.ops.movement import stack
from nnferry.ops.recurrent import Activation
from nnferry.ops.slicing import slice_axis

if TYPE_CHECKING:
    from nnferry.ir.op_methods import RnnAttributes

_DIRECTIONS = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}

# The defaults of the parameters that each activation takes from activation_alpha and activation_beta.
_PARAMETERS: dict[str, tuple[float, ...]] = {
    **dict.fromkeys(("relu", "tanh", "sigmoid", "softsign", "softplus"), ()),
    "affine": (1.0, 0.0),
    "elu": (1.0,),
    "hardsigmoid": (0.2, 0.5),
    "leakyrelu": (0.01,),
    "scaledtanh": (1.0, 1.0),
    "thresholdedrelu": (1.0,),
}
_DEFAULT_ACTIVATIONS = {"LSTM": ("sigmoid", "tanh", "tanh"), "GRU": ("sigmoid", "tanh"), "RNN": ("tanh",)}
_GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}


@reads("LSTM", "GRU", "RNN")
def recurrent(
    b: Builder,
    x: Value,
    weight: Value,
    recurrence: Value,
    bias: Value | None,
    lengths: Value | None,
    hidden: Value | None,
    cell: Value | None,
    peepholes: Value | None,
    *,
    ctx: NodeContext,
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    activations: Strings = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    input_forget: int = 0,
    layout: int = 0,
    linear_before_reset: int = 0,
    output_sequence: int = 0,
) -> list[Value]:
    """The early `output_sequence` only says whether the first output is listed."""
    kind = ctx.op_type
    reversals = _DIRECTIONS[one_of(direction, _DIRECTIONS, "the direction")]
    require(kind == "LSTM" or not (cell or peepholes or input_forget), "only an LSTM has a cell")
    require(kind == "GRU" or not linear_before_reset, "only a GRU has a reset gate")
    for value in filter(None, (x, weight, recurrence, hidden, cell)):
        expect_rank(value, 3, "the input, the weights and the states each")
    if layout:
        x = b.transpose(x, perm=(1, 0, 2))
        hidden, cell = (state and b.transpose(state, perm=(1, 0, 2)) for state in (hidden, cell))
    size = recurrence.shape[2]
    batch = x.shape[1]
    count = len(reversals)
    size = same_size(size, size if hidden_size is None else hidden_size, "hidden_size and the weights' columns")
    rows = _GATES[kind] * size
    _check_shapes(
        ("the weights", weight, (count, rows, x.shape[2])),
        ("the recurrence weights", recurrence, (count, rows, size)),
        ("the bias", bias, (count, 2 * rows)),
        ("the lengths", lengths, (batch,)),
        ("the initial state", hidden, (count, batch, size)),
        ("the initial cell", cell, (count, batch, size)),
        ("the peepholes", peepholes, (count, 3 * size)),
    )
    expect_integers(lengths)
    functions = _activations(activations, activation_alpha, activation_beta, _DEFAULT_ACTIVATIONS[kind], count)

    def one_direction(index: int) -> list[Value]:
        w, r = (_of_direction(b, value, index) for value in (weight, recurrence))
        both, h, c, p = (value and b.gather(value, index, axis=0) for value in (bias, hidden, cell, peepholes))
        w_bias, r_bias = (both and slice_axis(b, both, 0, start, start + rows) for start in (0, rows))
        options: RnnAttributes = {"reverse": reversals[index], "activations": functions[index], "clip": clip}
        if kind == "GRU":
            resets_last = bool(linear_before_reset)
            return b.emit("gru", x, w, r, w_bias, r_bias, h, lengths, linear_before_reset=resets_last, **options)
        summed = w_bias and r_bias and b.add(w_bias, r_bias)
        if kind == "LSTM":
            return b.emit("lstm", x, w, r, summed, h, c, lengths, p, couple_gates=bool(input_forget), **options)
        return b.emit("rnn", x, w, r, summed, h, lengths, **options)

    sequences, *states = zip(*map(one_direction, range(count)), strict=True)
    sequence = stack(b, sequences, 1)
    if layout:
        sequence = b.transpose(sequence, perm=(2, 0, 1, 3))
    return [sequence, *(stack(b, parts, 1 if layout else 0) for parts in states)]


def _of_direction(b: Builder, matrices: Value, index: int) -> Value:
    """Compressed weights are stacked from one matrix for each direction, and stay compressed if taken from there."""
    joined = matrices.made_by("concat")
    is_stack = joined is not None and joined.attrs["axis"] == 0 and len(joined.inputs) == matrices.shape[0]
    part = joined.input(index) if joined and is_stack else matrices
    return b.squeeze(part, axes=[0]) if part.shape[0] == 1 else b.gather(matrices, index, axis=0)


def _check_shapes(*expectations: tuple[str, Value | None, Shape]) -> None:
    for what, value, shape in expectations:
        if value is not None:
            expect_rank(value, len(shape), what)
            for axis, size in enumerate(shape):
                same_size(value.shape[axis], size, f"axis {axis} of {what} and the size that it stands for")


def _activations(
    names: Strings, alphas: Floats, betas: Floats, defaults: Strings, directions: int
) -> list[Sequence[Activation]]:
    """Each direction's activations. Only those that take an alpha or a beta use one up."""
    names = names or defaults * directions
    each = len(defaults)
    require(len(names) in (each * directions, each * 2), f"it needs {each * directions} activations, not {len(names)}")
    supplies = (iter(alphas), iter(betas))
    functions = []
    for name in map(str.lower, names):
        fallbacks = _PARAMETERS[one_of(name, _PARAMETERS, "the activation")]
        taken = [next(supply, fallback) for supply, fallback in zip(supplies, fallbacks, strict=False)]
        alpha, beta = [*taken, 0.0, 0.0][:2]
        functions.append((name, alpha, beta))
    return [functions[index * each : (index + 1) * each] for index in range(directions)]
