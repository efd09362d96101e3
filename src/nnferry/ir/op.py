"""What the IR knows about an operator, and the registry of operators."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Final, TypeAlias, TypeVar, cast

from nnferry.ir.graph import Attributes, Node, Value
from nnferry.ir.op_names import OpName
from nnferry.ir.types import TensorType
from nnferry.support.record import Record

TypeRule: TypeAlias = "Callable[..., TensorType | Sequence[TensorType]]"
Results: TypeAlias = "Value | Sequence[Value]"
Function = TypeVar("Function", bound=Callable[..., Any])

OPS: dict[OpName, Op] = {}

# Any node may carry these besides its op's own attributes. Only a target's lowering sets them.
CHANNELS_LAST: Final = "channels_last"  # True: operand 0 and result 0 have their channels last, not second
ACTIVATION: Final = "activation"  # "relu" or "relu6", applied to the result


class AxisRule(Record):
    """How an op runs on permuted operands to give results permuted alike.

    Attributes named `axis` or `axes` always follow the permutation.
    """

    operands: tuple[int, ...] | None = (0,)  # those that are permuted; None means all, as they broadcast
    per_axis: tuple[int, ...] = ()  # vectors that hold whole runs of one entry for each axis
    when: Callable[[Node], bool] | None = None  # the nodes for which the rule holds; None means all


class Op(Record, eq=False, frozen=False):
    """Every hook takes the operands by position and the attributes by keyword, as the type rule declares them."""

    name: OpName
    type_rule: TypeRule
    axis_rule: AxisRule | None = None
    index_operands: tuple[int, ...] = ()  # Python numbers given here are int64, not the data's type
    foldable: bool = True  # False keeps the node even when its operands are constant
    random: bool = False
    moves_data: bool = False  # it only selects and rearranges elements, so its reference also runs on symbolic ones
    reshapes: bool = False  # its result is operand 0's elements, in the same order
    has_weights: bool = False  # operand 1 is weights, which may be stored compressed, and operand 2 an optional bias
    reduces: bool = False  # it combines the elements along `axes`, which stay with size 1
    inserts_axes: bool = False  # its `axes` count in its result, not in its operand
    evaluate: Callable[..., Any] | None = None
    expand: Callable[..., Results | None] | None = None
    track: Callable[..., Any] | None = None
    is_identity: Callable[..., bool] | None = None

    @cached_property
    def defaults(self) -> dict[str, Any]:
        return dict(self.type_rule.__kwdefaults__ or {})

    @cached_property
    def arity(self) -> int:
        return self.type_rule.__code__.co_argcount

    def changes_nothing(self, operands: Sequence[Any], attrs: Attributes, result: TensorType) -> bool:
        if self.is_identity is None or result.shape != operands[0].shape:
            return False
        return self.is_identity(*operands, **attrs)

    def reference(self, function: Function) -> Function:
        """Set the NumPy reference: arrays in, arrays out. An op without one is evaluated through its expansion."""
        self.evaluate = function
        return function

    def expansion(self, function: Function) -> Function:
        """Set the exact expansion: `(b, *operands, **attributes)` gives the results, or None if it has none."""
        self.expand = function
        return function

    def propagate_values(self, function: Function) -> Function:
        """Set the rule that gives a small result's elements (numbers, sizes or None) from the operand values."""
        self.track = function
        return function

    def identity_when(self, function: Function) -> Function:
        """Set the test for when the result is operand 0 itself, so that no node is needed."""
        self.is_identity = function
        return function


def op(name: str, **traits: Any) -> Callable[[TypeRule], Op]:
    """Declare an operator by its type rule, whose signature is the operator's operands and attributes.

    An op that only one target has is named `target.op`. The builder has no method for it: `b.apply(the_op.name, x)`.
    """
    key = cast(OpName, name)

    def register(type_rule: TypeRule) -> Op:
        if key in OPS:
            raise ValueError(f"the op {name} is declared twice")
        OPS[key] = Op(key, type_rule, **traits)
        return OPS[key]

    return register
