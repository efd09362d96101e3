"""The table of TFLite's operators. A reader's keywords are the fields of its operator's options.

Quantised inputs arrive as floats, and results are quantised afterwards. A fused activation is applied afterwards
too, unless the reader asks for it.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Protocol

from nnferry.errors import Error, InvalidModelError, UnsupportedError
from nnferry.formats.tflite import FORMAT
from nnferry.formats.tflite.reader import ops
from nnferry.formats.tflite.reader.flexbuffer import parse_map
from nnferry.formats.tflite.reader.model import ABSENT, CUSTOM, SourceModel, SourceNode, Subgraph
from nnferry.formats.tflite.reader.state import Variables
from nnferry.formats.tflite.reader.tensors import Tensor
from nnferry.formats.tflite.reader.values import Resource, SourceValue
from nnferry.formats.tflite.schema import SCHEMA
from nnferry.frontend.composites.complex_numbers import Complex, on_both_parts
from nnferry.frontend.table import Function, Operator, OpTable, Parameter
from nnferry.ir import Builder, DType, Value, require
from nnferry.support.record import Record
from nnferry.wire.flat_reader import require_known
from nnferry.wire.flat_schema import Schema, UnknownEnum

if TYPE_CHECKING:

    class Scope(Protocol):
        """The subgraph being read, as an operator's reader sees it."""

        model: SourceModel
        subgraph: Subgraph
        state: Variables
        resources: dict[str, Value]
        callers: tuple[int, ...]

        def call(
            self, b: Builder, index: int, arguments: Sequence[SourceValue], resources: dict[str, Value]
        ) -> list[SourceValue]: ...

        def look_up(self, index: int) -> SourceValue: ...


ACTIVATION = "fused_activation_function"

# What the operator does with quantised tensors:
#   real     computes on the numbers that they stand for
#   weights  the same, and has a hybrid kernel for float data with integer weights
#   copies   moves elements without looking at them
#   raw      sees the stored integers
Numbers = Literal["real", "weights", "copies", "raw"]

# These choose between integer kernels for the same real function.
_KERNEL_CHOICES = ("asymmetric_quantize_inputs", "quantized_bias_type", "pot_scale_int16")


class NodeContext(Record):
    scope: Scope
    node: SourceNode

    def input(self, position: int) -> Tensor:
        return self.scope.subgraph.tensor(self.node.inputs[position])

    def stored(self, position: int) -> Value | None:
        """An input as its tensor holds it, with no scale applied."""
        index = self.node.inputs[position]
        return None if index == ABSENT else as_value(self.scope.look_up(index), f"its input {position}")

    def intermediates(self) -> list[Tensor]:
        """Tensors without data, which give the scales inside an integer kernel."""
        indices = self.node.table.intermediates
        return [] if indices is None else [self.scope.subgraph.tensor(index) for index in indices.tolist()]

    def output(self, position: int = 0) -> Tensor:
        require(position < len(self.node.outputs), f"it has only {len(self.node.outputs)} outputs")
        return self.scope.subgraph.tensor(self.node.outputs[position])

    def dtype(self, position: int = 0) -> DType:
        return self.output(position).dtype

    def custom_options(self) -> bytes:
        table = self.node.table
        if table.large_custom_options_offset > 1:
            buffers = self.scope.model.buffers
            return buffers.span(table.large_custom_options_offset, table.large_custom_options_size).tobytes()
        return b"" if table.custom_options is None else bytes(table.custom_options.tobytes())


class TfliteOperator(Operator):
    KINDS: ClassVar[Mapping[str, type | tuple[type, ...]]] = {
        "Value": Value,
        "Complex": Complex,
        "Resource": Resource,
        "SourceValue": object,
    }

    def __init__(
        self,
        function: Callable[..., Any],
        options: str = "",
        ignores: Sequence[str] = (),
        numbers: Numbers = "real",
        state: Sequence[int] = (),
        whole_sequence: bool = False,
    ) -> None:
        super().__init__(function)
        self.options = options  # the options table's name, in any case and without its suffix
        self.ignores = ignores
        self.numbers = numbers
        self.state = state  # the inputs that it overwrites; the reader gives their new values after the outputs
        self.whole_sequence = whole_sequence  # its state need not outlive a run

    def settings(self, schema: Schema, node: SourceNode) -> dict[str, Any]:
        """Every field that the reader must act on. The runtime takes a missing table for one of defaults."""
        expected = _table_name(schema, self.options)
        kind, table = node.options
        if table is not None and kind != expected:
            fields = schema.table(kind).fields.items()
            require(all(_is_default(getattr(table, name), field.default) for name, field in fields), f"it has {kind}")
            table = None
        if table is not None:
            require_known(table)
        settings = {}
        for name, field in schema.table(expected).fields.items() if expected else ():
            value = field.default if table is None else getattr(table, name)
            require(not isinstance(value, UnknownEnum), f"its {name} is {value}, which does not exist")
            if name in self.signature.attributes or name == ACTIVATION:
                settings[name] = value
            elif name not in self.ignores and name not in _KERNEL_CHOICES and not _is_default(value, field.default):
                raise UnsupportedError(f"the option {name}")
        return settings

    def call(self, b: Builder, inputs: Sequence[Any], attributes: Mapping[str, Any], ctx: object = None) -> list[Any]:
        call = functools.partial(super().call, b, attributes=attributes, ctx=ctx)
        return on_both_parts(call, inputs) if self.numbers == "copies" else call(inputs)

    def wrong_input(self, item: Any, parameter: Parameter, position: int) -> Error:
        if isinstance(item, Complex):
            return UnsupportedError("complex numbers")
        found = "a resource" if isinstance(item, Resource) else item.type
        return InvalidModelError(f"its input {position} cannot be {found}")


def _is_default(value: Any, default: Any) -> bool:
    return (value is None or len(value) == 0) if default is None else bool(value == default)


@functools.cache
def _table_names(schema: Schema) -> dict[str, str]:
    return {name.upper(): name for name in schema.tables}


def _table_name(schema: Schema, stem: str) -> str | None:
    return _table_names(schema).get(f"{stem.replace('_', '').upper()}OPTIONS")


class Dialect:
    """TFLite itself, or a format that extends it: its schema and its operators."""

    def __init__(self, title: str, schema: Schema, package: ModuleType, base: Dialect | None = None) -> None:
        self.title = title
        self.schema = schema
        self._table: OpTable[TfliteOperator] = OpTable(package, plugins=FORMAT.name, base=base._table if base else None)

    def reads(
        self,
        *codes: str,
        custom: bool = False,
        options: str | None = None,
        ignores: str = "",
        numbers: Numbers = "real",
        state: tuple[int, ...] = (),
        whole_sequence: bool = False,
    ) -> Callable[[Function], Function]:
        """`ignores` names the fields that only repeat what the tensors say, or that cannot change a result."""

        def register(function: Function) -> Function:
            for code in codes:
                name, table = (CUSTOM + code, "") if custom else (code, options or code)
                self._table.add(name, TfliteOperator(function, table, ignores.split(), numbers, state, whole_sequence))
            return function

        return register

    def find(self, code: str) -> TfliteOperator | None:
        """Ours, or else one that the user has defined."""
        if code in self._table:
            return self._table[code]
        custom = self._table.find_custom(code.removeprefix(CUSTOM)) if code.startswith(CUSTOM) else None
        if custom is None:
            return None

        def read(b: Builder, *inputs: Value | None, ctx: NodeContext) -> list[Value]:
            data = ctx.custom_options()
            try:
                attributes = parse_map(data)
            except InvalidModelError:  # the format allows any bytes, such as a C struct
                attributes = {"options": data}
            return custom.call(b, inputs, attributes)

        return TfliteOperator(read)

    def operators(self) -> list[str]:
        return sorted(code.removeprefix(CUSTOM) for code in self._table.names())


TFLITE = Dialect(FORMAT.title, SCHEMA, ops)
reads = TFLITE.reads


def why_unsupported(code: str) -> str:
    if code.startswith(f"{CUSTOM}Flex"):
        return f"{code} (a TensorFlow operator: convert the SavedModel or GraphDef instead)"
    return f"{code} (compiled for one accelerator)" if code.endswith(("edgetpu-custom-op", "ethos-u")) else code


def as_value(item: SourceValue, what: str) -> Value:
    if not isinstance(item, Value):
        raise UnsupportedError(f"{what} is {'complex' if isinstance(item, Complex) else 'a resource'}")
    return item
