"""Raster and Loop: the strided copies and computations into which the runtime lowers other operators."""

from __future__ import annotations

from collections.abc import Sequence

from nnferry.errors import UnsupportedError
from nnferry.formats.mnn.reader.model import NCHW, NHWC, PACKED, checked_layout, numbers
from nnferry.formats.mnn.reader.operands import Ints
from nnferry.formats.mnn.reader.ops.arithmetic import combine
from nnferry.formats.mnn.reader.ops.unary import unary
from nnferry.formats.mnn.reader.table import NodeContext, reads
from nnferry.formats.mnn.reader.values import Tagged, storage_type
from nnferry.formats.mnn.reader.views import Canvas, View
from nnferry.formats.mnn.schema_enums import ENUMS
from nnferry.ir import FLOAT32, Builder, Value, require
from nnferry.ops.slicing import slice_axis
from nnferry.wire.flat_reader import Table

_REGION_LENGTH = 11
_MOST_UNROLLED = 2048  # commands
_FUSED = dict(enumerate(ENUMS["BinaryOpOperation"].split()[1:11]))


def _view(table: Table | None, sizes: Ints) -> View:
    require(table is not None and len(sizes) == len(numbers(table.stride)) == 3, "a view does not have three axes")
    assert table is not None
    return View(table.offset, sizes, numbers(table.stride))


def _flat_region(row: Ints) -> tuple[View, View]:
    """The row holds the source's offset and strides, the destination's offset and strides, and then the sizes."""
    sizes = row[8:]
    return View(row[0], sizes, row[1:4]), View(row[4], sizes, row[5:8])


@reads("Raster", table="Extra", ignores="type engine")
def raster(b: Builder, *sources: Value, attr: Sequence[Table] | None = None, ctx: NodeContext) -> Tagged:
    layout = ctx.layout() if sources else NCHW
    dtype = sources[0].dtype if sources else FLOAT32
    settings = {entry.key: entry for entry in attr or ()}
    entry = ctx.scope.body.description(ctx.node.outputs[0])
    if "region" in settings and "shape" in settings:
        shape, flat = (numbers(settings[key].list and settings[key].list.i) for key in ("shape", "region"))
        require(len(flat) == _REGION_LENGTH * len(sources), "it does not have one region for each input")
        regions = [_flat_region(flat[start : start + _REGION_LENGTH]) for start in range(0, len(flat), _REGION_LENGTH)]
        if "format" in settings:
            layout = checked_layout({0: NCHW, 1: NHWC, 2: PACKED}.get(settings["format"].i, "UNKNOWN"))
    else:
        require(entry is not None and entry.blob is not None, "it has no shape")
        assert entry is not None
        shape = numbers(entry.blob.dims)
        if not sources:
            dtype = storage_type(entry.blob.dataType)
        regions = [(_view(r.src, numbers(r.size)), _view(r.dst, numbers(r.size))) for r in entry.regions or ()]
        require(len(regions) == len(sources), "it does not have one region for each input")
    canvas = Canvas(shape, dtype)
    for source, (taken, placed) in zip(sources, regions, strict=True):
        canvas.write(b, placed, taken.read(b, source))
    return Tagged(canvas.value(b), layout)


@reads("Loop", table="LoopParam", ignores="parallel tensorNumber")
def loop(
    b: Builder,
    *sources: Value,
    output_indexes: Ints,
    input_indexes: Ints,
    extra_tensor_infos: Sequence[Table] | None,
    loop_number: int,
    commands: Sequence[Table],
    init_command: Sequence[Table] | None,
    ctx: NodeContext,
) -> list[Tagged]:
    blobs = [entry.blob for entry in extra_tensor_infos or ()] or [ctx.stored_result()]
    fits = len(input_indexes) == len(sources) and len(output_indexes) <= len(blobs) and all(blobs)
    require(fits and loop_number >= 0, "its tensors are not all described")
    results = dict(zip(output_indexes, blobs, strict=False))
    canvases = {index: Canvas(numbers(blob.dims), storage_type(blob.dataType)) for index, blob in results.items()}
    run = _Run(b, dict(zip(input_indexes, sources, strict=True)), canvases)
    for command in init_command or ():
        if command.op is not None:  # without one it only clears its tensor
            run.command(command, range(1), is_initial=True)
    # One command that does not read its own results runs for all iterations at once.
    if len(commands) == 1 and len(set(numbers(commands[0].indexes))) == len(numbers(commands[0].indexes)):
        run.command(commands[0], range(loop_number))
    elif loop_number * len(commands) > _MOST_UNROLLED:
        raise UnsupportedError(f"more than {_MOST_UNROLLED} dependent steps")
    else:
        for iteration in range(loop_number):
            for command in commands:
                run.command(command, range(iteration, iteration + 1))
    return [Tagged(canvases[index].value(b), checked_layout(blob.dataFormat)) for index, blob in results.items()]


class _Run:
    def __init__(self, b: Builder, inputs: dict[int, Value], outputs: dict[int, Canvas]) -> None:
        self._b = b
        self._inputs = inputs
        self._outputs = outputs

    def _tensor(self, index: int) -> Value:
        require(index in self._inputs or index in self._outputs, f"it has no tensor {index}")
        return self._outputs[index].value(self._b) if index in self._outputs else self._inputs[index]

    def _views(self, command: Table, iterations: range, is_initial: bool) -> list[View]:
        """Each operand's view, with the iterations as a first axis."""
        count = len(numbers(command.indexes))
        sizes = numbers(command.size)
        steps = (0,) * count if is_initial else numbers(command.steps)
        pickers = (-1,) * count if is_initial else numbers(command.iterIndexes)
        require(1 < count <= min(len(steps), len(pickers), len(command.view or ())), "a command is incomplete")
        views = []
        for table, step, picker in zip(command.view[:count], steps, pickers, strict=False):
            view = _view(table, sizes)
            offset = view.offset + iterations.start * step
            stride = step
            starts = None
            if picker >= 0:
                indices = self._b.flatten(self._tensor(picker))
                picked = slice_axis(self._b, indices, 0, iterations.start, iterations.stop)
                offset = view.offset
                stride = 0
                starts = self._b.mul(picked, step)
            views.append(View(offset, (len(iterations), *sizes), (stride, *view.strides), starts))
        return views

    def command(self, command: Table, iterations: range, is_initial: bool = False) -> None:
        b = self._b
        op = command.op
        indexes = numbers(command.indexes)
        placed, *taken = self._views(command, iterations, is_initial)
        require(op is not None and indexes[0] in self._outputs, "a command has no operation or no result")
        tensors = [self._tensor(index) for index in indexes[1:]]
        if op.type == "MatMul" and len(taken) in (2, 3):  # the sizes are rows, depth and columns
            left = taken[0].without(3).read(b, tensors[0])
            right = taken[1].without(1).read(b, tensors[1])
            result = b.matmul(left, right)
            placed = placed.without(2)
            if len(taken) == 3:
                result = b.add(result, b.unsqueeze(taken[2].without(2).without(1).read(b, tensors[2]), axes=[1]))
        else:
            operands = [view.read(b, tensor) for view, tensor in zip(taken, tensors, strict=True)]
            result = self._elementwise(op, operands)
        if command.fuse >= 0 and command.fuse not in _FUSED:
            raise UnsupportedError(f"results that are combined by operation {command.fuse}")
        self._outputs[indexes[0]].write(b, placed, result, _FUSED.get(command.fuse))

    def _elementwise(self, op: Table, operands: list[Value]) -> Value:
        if op.type == "UnaryOp" and op.main is None:
            return operands[0]
        if op.type == op.main_type == "UnaryOp":
            return unary(self._b, operands[0], op_type=op.main.opType)
        if op.type == op.main_type == "BinaryOp" and op.main is not None and len(operands) == 2:
            return combine(self._b, op.main.opType, *operands)
        raise UnsupportedError(f"a command of type {op.type}")
