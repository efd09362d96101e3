"""The table of operators. A reader's positional parameters are the inputs, and its keywords the options' fields.

    @reads("LEAKY_RELU")
    def leaky_relu(b: Builder, x: Value, *, alpha: float) -> Value: ...

Quantised inputs arrive as floats, and results are quantised afterwards. A fused activation is applied afterwards
too, unless the reader asks for it. The keyword `ctx` gives the context.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from inspect import CO_VARARGS
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from nnferry.errors import InvalidModelError, UnsupportedError
from nnferry.formats.tflite.reader.flexbuffer import parse_map
from nnferry.formats.tflite.reader.model import CUSTOM, SourceNode
from nnferry.formats.tflite.reader.tensors import Tensor
from nnferry.formats.tflite.reader.values import Resource, SourceValue
from nnferry.frontend.composites.complex_numbers import Complex
from nnferry.frontend.custom import find_custom
from nnferry.ir import Builder, DType, Value, require
from nnferry.wire.flat_reader import require_known
from nnferry.wire.flat_schema import Schema, UnknownEnum

if TYPE_CHECKING:
    from nnferry.formats.tflite.reader.walk import Scope

Function = TypeVar("Function", bound=Callable[..., Any])
ACTIVATION = "fused_activation_function"

# What the operator does with quantised tensors:
#   real     computes on the numbers that they stand for
#   weights  the same, and has a hybrid kernel for float data with integer weights
#   copies   moves elements without looking at them
#   raw      sees the stored integers
Numbers = Literal["real", "weights", "copies", "raw"]

# These choose between integer kernels for the same real function.
_KERNEL_CHOICES = ("asymmetric_quantize_inputs", "quantized_bias_type", "pot_scale_int16")


@dataclass(frozen=True)
class NodeContext:
    scope: Scope
    step: SourceNode

    def input(self, position: int) -> Tensor:
        return self.scope.subgraph.tensor(self.step.inputs[position])

    def output(self, position: int = 0) -> Tensor:
        require(position < len(self.step.outputs), f"it has only {len(self.step.outputs)} outputs")
        return self.scope.subgraph.tensor(self.step.outputs[position])

    def dtype(self, position: int = 0) -> DType:
        return self.output(position).dtype

    def custom_options(self) -> bytes:
        table = self.step.table
        if table.large_custom_options_offset > 1:
            buffers = self.scope.model.buffers
            return buffers.span(table.large_custom_options_offset, table.large_custom_options_size).tobytes()
        return b"" if table.custom_options is None else bytes(table.custom_options.tobytes())


@dataclass(frozen=True)
class Operator:
    function: Callable[..., Any]
    options: str  # the options table's name, in any case and without its suffix
    ignores: tuple[str, ...]
    numbers: Numbers
    state: tuple[int, ...]  # the inputs that it overwrites; the reader gives their new values after the outputs
    whole_sequence: bool  # its state need not outlive a run

    @cached_property
    def _inputs(self) -> list[str]:
        """The annotation of each positional parameter, the starred one last."""
        code = self.function.__code__
        names = list(code.co_varnames[1 : code.co_argcount])
        names += [code.co_varnames[code.co_argcount + code.co_kwonlyargcount]] if self._is_variadic else []
        return [self.function.__annotations__[name] for name in names]

    @property
    def _is_variadic(self) -> bool:
        return bool(self.function.__code__.co_flags & CO_VARARGS)

    @cached_property
    def keywords(self) -> tuple[str, ...]:
        code = self.function.__code__
        return code.co_varnames[code.co_argcount : code.co_argcount + code.co_kwonlyargcount]

    def settings(self, schema: Schema, step: SourceNode) -> dict[str, Any]:
        """Every field that the reader must act on. The runtime takes a missing table for one of defaults."""
        expected = _table_name(schema, self.options)
        kind, table = step.options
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
            if name in self.keywords or name == ACTIVATION:
                settings[name] = value
            elif name not in self.ignores and name not in _KERNEL_CHOICES and not _is_default(value, field.default):
                raise UnsupportedError(f"the option {name}")
        return settings

    def __call__(
        self, b: Builder, ctx: NodeContext, inputs: Sequence[SourceValue | None], settings: dict[str, Any]
    ) -> list[SourceValue]:
        if self.numbers == "copies" and any(isinstance(item, Complex) for item in inputs):
            parts = ([getattr(x, part) if isinstance(x, Complex) else x for x in inputs] for part in ("real", "imag"))
            real, imag = (self._call(b, ctx, part, settings) for part in parts)
            return list(map(Complex, real, imag))
        return self._call(b, ctx, inputs, settings)

    def _call(
        self, b: Builder, ctx: NodeContext, inputs: Sequence[SourceValue | None], settings: dict[str, Any]
    ) -> list[Any]:
        keywords = {name: ctx if name == "ctx" else settings[name] for name in self.keywords}
        results = self.function(b, *self._checked(inputs), **keywords)
        return results if isinstance(results, list) else [results]

    def _checked(self, given: Sequence[SourceValue | None]) -> list[SourceValue | None]:
        fixed = len(self._inputs) - self._is_variadic
        require(self._is_variadic or len(given) <= fixed, f"it takes at most {fixed} inputs, but has {len(given)}")
        inputs = [*given, *[None] * (fixed - len(given))]
        for position, item in enumerate(inputs):
            accepted = self._inputs[min(position, fixed)].replace("SourceValue", "Value | Complex | Resource")
            if item is None and "None" not in accepted:
                raise InvalidModelError(f"its input {position} is missing")
            if item is not None and type(item).__name__ not in accepted:
                if isinstance(item, Complex):
                    raise UnsupportedError("complex numbers")
                found = "a resource" if isinstance(item, Resource) else item.type
                raise InvalidModelError(f"its input {position} cannot be {found}")
        return inputs


def _is_default(value: Any, default: Any) -> bool:
    return (value is None or len(value) == 0) if default is None else bool(value == default)


_TABLE_NAMES: dict[Schema, dict[str, str]] = {}


def _table_name(schema: Schema, stem: str) -> str | None:
    if schema not in _TABLE_NAMES:
        _TABLE_NAMES[schema] = {name.upper(): name for name in schema.tables}
    return _TABLE_NAMES[schema].get(f"{stem.replace('_', '').upper()}OPTIONS")


class Operators(dict[str, Operator]):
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
                table = "" if custom else options or code
                operator = Operator(function, table, tuple(ignores.split()), numbers, state, whole_sequence)
                self[CUSTOM * custom + code] = operator
            return function

        return register

    def find(self, code: str) -> Operator | None:
        """Ours, or else one that the user has defined."""
        if code in self or not code.startswith(CUSTOM):
            return self.get(code)
        if (custom := find_custom("tflite", code.removeprefix(CUSTOM))) is None:
            return None

        def read(b: Builder, *inputs: Value | None, ctx: NodeContext) -> list[Value]:
            data = ctx.custom_options()
            try:
                attributes = parse_map(data)
            except InvalidModelError:  # the format allows any bytes, such as a C struct
                attributes = {"options": data}
            return custom(b, inputs, attributes)

        return Operator(read, "", (), "real", (), whole_sequence=False)

    def names(self) -> list[str]:
        return sorted(code.removeprefix(CUSTOM) for code in self)


OPERATORS = Operators()
reads = OPERATORS.reads


def why_unsupported(code: str) -> str:
    if code.startswith(f"{CUSTOM}Flex"):
        return f"{code} (a TensorFlow operator: convert the SavedModel or GraphDef instead)"
    return f"{code} (compiled for one accelerator)" if code.endswith(("edgetpu-custom-op", "ethos-u")) else code


def as_value(item: SourceValue, what: str) -> Value:
    if not isinstance(item, Value):
        raise UnsupportedError(f"{what} is {'complex' if isinstance(item, Complex) else 'a resource'}")
    return item
