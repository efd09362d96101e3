"""The table of operators. A function's signature is its operator's inputs and attributes:

@reads("LeakyRelu")
def leaky_relu(b: Builder, x: Value, *, alpha: float = 0.2) -> Value: ...

The annotations say what kind each must be (see `attributes`), and the defaults are TensorFlow's, which strips
attributes that have them. An attribute that the function does not take is refused.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

from nnferry.errors import InvalidModelError, UnsupportedError
from nnferry.formats.tensorflow.reader.attributes import decode
from nnferry.formats.tensorflow.reader.nodes import SourceNode
from nnferry.formats.tensorflow.reader.values import SourceValue, TensorList, Variable
from nnferry.frontend.composites.complex_numbers import Complex
from nnferry.ir import Builder, Value

Function = TypeVar("Function", bound=Callable[..., Any])

# These only repeat the types and the number of the inputs.
_IMPLIED = {
    *("T", "U", "N", "Ta", "Tb", "TI", "Tk", "SrcT", "Index", "Tidx", "Tindices", "Tparams", "Taxis", "Tshape"),
    *("Tperm", "Tdim", "Tlen", "Tpaddings", "Tcrops", "Tblock_shape", "Tmultiples", "Tshift", "Tnumsegments"),
    *("Tsegmentids", "Tlabels", "T_threshold", "Tseed", "TArgs"),
}
_KINDS: dict[str, type | tuple[type, ...]] = {
    "Value": Value,
    "Value | Complex": (Value, Complex),
    "TensorList": TensorList,
    "Variable": Variable,
    "SourceValue": object,
}
_HAS_VARIADIC = 0x04


@dataclass(frozen=True)
class Operator:
    function: Callable[..., Any]
    results: tuple[str, ...]
    ignores: frozenset[str]
    is_linear: bool

    @cached_property
    def _parameters(self) -> tuple[list[str], str | None, dict[str, str]]:
        """The kinds of the fixed inputs, of any further ones, and of the attributes by name."""
        code, notes = self.function.__code__, self.function.__annotations__
        kinds = [notes[name].removesuffix(" | None") for name in code.co_varnames[: len(notes) - 1]]
        end = code.co_argcount + code.co_kwonlyargcount
        attributes = dict(zip(code.co_varnames[code.co_argcount : end], kinds[code.co_argcount : end], strict=True))
        return kinds[1 : code.co_argcount], kinds[end] if code.co_flags & _HAS_VARIADIC else None, attributes

    def apply(self, b: Builder, step: SourceNode, operands: Sequence[SourceValue]) -> Sequence[SourceValue]:
        attrs = self._attributes(step)
        if self.is_linear and any(isinstance(operand, Complex) for operand in operands):
            real, imag = (
                self._call(b, [getattr(x, part) if isinstance(x, Complex) else x for x in operands], attrs)
                for part in ("real", "imag")
            )
            return list(map(Complex, real, imag))
        return self._call(b, operands, attrs)

    def _call(self, b: Builder, operands: Sequence[SourceValue], attrs: dict[str, Any]) -> Sequence[Any]:
        fixed, further, _ = self._parameters
        fewest = len(fixed) - len(self.function.__defaults__ or ())
        if len(operands) < fewest or (further is None and len(operands) > len(fixed)):
            raise InvalidModelError(f"it cannot take {len(operands)} input(s)")
        kinds = [*fixed, *[further or ""] * len(operands)]
        results = self.function(b, *map(checked_operand, operands, kinds), **attrs)
        return results if isinstance(results, list | tuple) else [results]

    def _attributes(self, step: SourceNode) -> dict[str, Any]:
        kinds, attrs = self._parameters[2], {}
        for name in sorted(step.attrs):
            if name in kinds:
                attrs[name] = decode(name, step.attrs[name], kinds[name])
            elif not (name.startswith("_") or name in _IMPLIED or name in self.ignores):
                raise UnsupportedError(f"{step.op} with the attribute {name}")
        if missing := kinds.keys() - attrs.keys() - (self.function.__kwdefaults__ or {}).keys():
            raise InvalidModelError(f"it lacks the attribute {min(missing)}")
        return attrs


def checked_operand(operand: SourceValue, kind: str) -> SourceValue:
    if isinstance(operand, Variable) and operand.is_reference and kind != "Variable":
        operand = operand.value
    if not isinstance(operand, _KINDS[kind]):
        what = {Complex: "complex numbers", TensorList: "a tensor list", Variable: "a variable's handle"}
        if type(operand) not in what:
            raise InvalidModelError(f"it is given a tensor where it needs a {kind}")
        raise UnsupportedError(f"this operator on {what[type(operand)]}")
    return operand


OPERATORS: dict[str, Operator] = {}


def reads(*names: str, results: str = "", ignores: str = "", linear: bool = False) -> Callable[[Function], Function]:
    """Register a function for these operators.

    `results` names them where there are several. `ignores` lists attributes that cannot change a result. `linear`
    says that complex inputs may be taken part by part.
    """

    def register(function: Function) -> Function:
        for name in names:
            assert name not in OPERATORS, f"{name} is read twice"
            OPERATORS[name] = Operator(function, tuple(results.split()), frozenset(ignores.split()), linear)
        return function

    return register
