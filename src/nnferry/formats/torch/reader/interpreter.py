"""Apply PyTorch's operators to a program's values: what the two file formats have in common."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from nnferry.errors import LimitError, UnsupportedError
from nnferry.formats.torch.reader.heap import Heap
from nnferry.formats.torch.reader.overloads import Overload, no_overload
from nnferry.formats.torch.reader.promotion import Copy, assignable
from nnferry.formats.torch.reader.quantized import ALIASES, on_real_numbers, real_numbers, takes_quantized
from nnferry.formats.torch.reader.scalars import SCALAR_OPS, apply_scalar
from nnferry.formats.torch.reader.table import aten
from nnferry.formats.torch.reader.tensors import BFLOAT16, WIDENED_NOTE, StoredTensor
from nnferry.formats.torch.reader.values import (
    SCALARS,
    DynamicList,
    HaltError,
    Number,
    Poison,
    Quantized,
    Storage,
    Tensor,
    leaves,
    number,
    poison_in,
)
from nnferry.frontend.composites.complex_numbers import Complex
from nnferry.frontend.cut import declared_input
from nnferry.frontend.operands import require_at
from nnferry.ir import Builder, Graph, Value
from nnferry.options import ReadOptions
from nnferry.support.refusals import Cause

MAX_STEPS = 200_000  # beyond one for each statement in the file
_PLACEMENT = ("device", "layout", "pin_memory", "non_blocking", "memory_format", "requires_grad", "generator")
_VIEWS = ("view", "permuted", "unviewable", "strided")
_ADVICE = {
    "_nested_tensor": " (build nn.TransformerEncoder with enable_nested_tensor=False, or use torch.export)",
    "quantize": " (keep this layer in floats when quantising, or convert the float model with --quantize)",
}
_RETURN_NOTHING = ("_assert", "sym_constrain_range", "warn", "set_grad_enabled", "prim::Print", "profiler::")


class Interpreter:
    def __init__(self, options: ReadOptions, cuts: Sequence[str] = ()) -> None:
        self.graph = Graph()
        self.b = Builder(self.graph)
        self.heap = Heap()
        self.options = options
        self.cuts = cuts  # inner tensors that become inputs
        self.named: dict[str, Any] = {}
        self.unknown: set[Cause] = set()
        self.stored: dict[StoredTensor, Tensor] = {}
        self.operator_count = 0
        self.steps_left = MAX_STEPS
        self._storages: dict[tuple[object, str], Tensor] = {}

    def step(self) -> None:
        self.steps_left -= 1
        if self.steps_left < 0:
            raise LimitError(f"unrolling the model's loops and calls passes the limit of {MAX_STEPS} statements").at(
                self.b.source
            )

    def load(self, record: StoredTensor) -> Tensor:
        if record not in self.stored:
            try:
                content = record.content()
            except UnsupportedError as error:
                content = Poison.because(str(error), record.member)
            if record.code == BFLOAT16:
                self.b.note(WIDENED_NOTE)
            self.stored[record] = tensor = Tensor(Storage(content, record.is_contiguous))
            if 0 not in record.shape:
                self.heap.may_alias(
                    tensor.storage, self._storages.setdefault((record.archive, record.member), tensor).storage
                )
        return self.stored[record]

    def read(self, item: Any) -> Any:
        """The item with each tensor replaced by its present content."""
        if isinstance(item, Tensor):
            return self.heap.read(self.b, item.storage)
        return [self.read(child) for child in item] if isinstance(item, list | tuple) else item

    def known(self, item: Any) -> Any:
        """The item, which reading cannot go on without."""
        if isinstance(item, Poison):
            raise HaltError(Poison(item.causes | self.unknown).refusal())
        return item

    def refuse(self, reason: str) -> Poison:
        return Poison.because(reason, self.b.source)

    def name(self, item: Any, name: str) -> Any:
        """Give a result its source name, by which the graph can be cut."""
        if self.heap.in_scope or not isinstance(item, Tensor | Poison):
            return item
        content = self.read(item)
        if name in self.cuts:
            real = real_numbers(self.b, content)
            dtype, shape = (real.dtype, real.shape) if isinstance(real, Value) else (None, None)
            given = self.graph.add_input(declared_input(self.options, name, dtype, shape), name)
            content = content.rounding(self.b, given) if isinstance(content, Quantized) else given
            if isinstance(item, Tensor):
                item.storage = Storage(content)
            else:
                item = self.heap.tensor(content)
        elif isinstance(content, Value) and content.name is None and not content.is_constant:
            content.name = name
        self.named[name] = content
        return item

    def call(self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any] | None = None) -> Any:
        """The operator's result, which is poison if the operator is not supported."""
        kwargs = dict(kwargs or {})
        if name.startswith(_RETURN_NOTHING):
            return None
        base, in_place = _functional_name(ALIASES.get(name, name))
        if name == "quantized::relu6":  # an argument chooses the in-place form
            base, in_place, args = "relu6", kwargs.pop("inplace", True in args[1:]), args[:1]
        target = kwargs.pop("out", args[0] if in_place and args else None)
        try:
            known = base in aten or base in SCALAR_OPS
            result = self._apply(base, args, kwargs) if known else self._apply_custom(name, args, kwargs)
            return result if target is None else self._assign(base, target, result, resizes=not in_place)
        except LimitError:
            raise
        except UnsupportedError as error:
            refused = self.refuse(f"{qualified(name)}: {error}")
        if base not in aten:
            self.unknown |= refused.causes
        if isinstance(target, Tensor):
            self.heap.write(self.b, target.storage, refused)
        return poison_in([refused, self.read(args)])

    def _apply_custom(self, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        custom = aten.find_custom(qualified(name))
        if custom is None:
            advice = next((text for start, text in _ADVICE.items() if name.startswith(start)), "")
            raise UnsupportedError(f"this operator is not supported{advice}")
        contents, named = self.read(args), {key: self.read(item) for key, item in kwargs.items()}
        if (poison := poison_in([contents, named])) is not None:
            return poison
        results = custom.call(self.b, [item.value if isinstance(item, Number) else item for item in contents], named)
        self.operator_count += 1
        return self._wrap(results[0] if len(results) == 1 else tuple(results), ordered=False)

    def _apply(self, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if name in SCALAR_OPS and args and not kwargs and all(isinstance(item, SCALARS) for item in args):
            return apply_scalar(self.b, name, args)
        placement = {key: kwargs.pop(key) for key in _PLACEMENT if key in kwargs}
        if placement.get("layout") not in (None, 0):
            raise UnsupportedError("sparse and MKL-DNN tensors are not supported")
        if BFLOAT16 in (kwargs.get("dtype"), *(args[1:3] if name == "to" else ())):
            self.b.note(WIDENED_NOTE)
        require_at(self.b, args or not kwargs, "it has no operands")
        operands = [leaf.storage for leaf in leaves(args) if isinstance(leaf, Tensor)]
        contents, named = self.read(args), {key: self.read(item) for key, item in kwargs.items()}
        if (poison := poison_in([contents, named])) is not None:
            return poison
        found = aten.match(name, contents, named)
        overload, compute = self._select(name, contents, named) if found is None else (found[0], _bound(*found))
        if name == "as_strided" and found and (args[0].storage.parent is not None or not args[0].storage.ordered):
            owner, start = self.heap.memory_of(self.b, args[0].storage)
            _, size, stride, *offset = (*args, *kwargs.values())
            return self._apply(
                name, [Tensor(owner), size, stride, number(start) if offset in ([], [None]) else offset[0]], {}
            )
        result = compute(self.b, contents[0] if contents else None)
        self.operator_count += any(isinstance(leaf, Value | Complex | Quantized | Copy) for leaf in leaves(result))
        reordered = placement.get("memory_format") in (2, 3)  # channels last
        if overload.memory == "same" and result is contents[0] and not reordered:
            return args[0]
        if overload.memory in _VIEWS:
            return self._views(overload.memory, args[0].storage, contents[0], result, compute, reordered)
        dense = overload.memory == "dense" or placement.get("memory_format") == 0 or all(x.ordered for x in operands)
        dense |= overload.memory == "suggested" and isinstance(result, Value) and result.rank not in (4, 5)
        reordered |= isinstance(result, Quantized) and result.integers.rank > 2  # as most quantised kernels leave it
        result = self._wrap(result, dense and not reordered)
        if overload.memory == "shared" or (overload.memory == "same" and reordered):
            for tensor, storage in zip(leaves(result), operands, strict=False):
                self.heap.may_alias(tensor.storage, storage)
        return result

    def _select(self, name: str, contents: list[Any], named: dict[str, Any]) -> tuple[Overload, Callable[..., Any]]:
        """A view of a complex tensor is the same view of its two parts. A quantised tensor stands for real numbers."""
        if any(isinstance(leaf, Quantized) for leaf in leaves(contents)):
            found = aten.match(name, real_numbers(self.b, contents), named)
            if found is not None and (found[0].memory in _VIEWS or takes_quantized(name)):
                return found[0], partial(on_real_numbers, name, _bound(*found))
        if contents and isinstance(contents[0], Complex):
            found = aten.match(name, [contents[0].real, *contents[1:]], named)
            if found is not None and (found[0].memory in _VIEWS or name in ("clone", "index", "index_select", "flip")):
                return found[0], partial(_on_both_parts, _bound(*found))
        raise no_overload(contents, named)

    def _views(self, memory: str, of: Storage, seen: Any, result: Any, derive: Callable[..., Any], mixed: bool) -> Any:
        if isinstance(result, DynamicList):
            return self.heap.new([result])
        if isinstance(result, list):
            parts = [partial(lambda index, b, x: derive(b, x)[index], index) for index in range(len(result))]
            return self.heap.new(
                [self._views(memory, of, seen, *pair, mixed) for pair in zip(result, parts, strict=True)]
            )
        if mixed:
            tensor = self.heap.tensor(result, ordered=False)
            self.heap.may_alias(tensor.storage, of)
            return tensor
        ordered = memory == "strided" or (of.ordered and memory != "permuted")
        return self.heap.view(of, seen, result, derive, ordered, memory if memory in _VIEWS[2:] else None)

    def _wrap(self, result: Any, ordered: bool) -> Any:
        if isinstance(result, Value | Complex | Quantized | Copy):
            return self.heap.tensor(result.value if isinstance(result, Copy) else result, ordered)
        if isinstance(result, list | tuple):
            return self.heap.new(type(result)(self._wrap(item, ordered) for item in result))
        return result

    def _assign(self, name: str, target: Any, result: Any, resizes: bool) -> Any:
        """Finish an in-place operator, whose result goes into its first argument."""
        if not isinstance(target, Tensor) or result is target:
            return result
        if isinstance(result, Tensor) and not resizes and aten.versions(name)[-1].memory in _VIEWS:
            if name != "detach" and not self.heap.is_new(target):
                self.known(self.refuse("a tensor's shape cannot change in place under run-time control"))
            target.storage = target.storage if name == "detach" else result.storage
            return target
        old, new = self.read(target), self.read(result)
        require_at(self.b, isinstance(new, Value | Complex | Quantized | Poison), "it gives no tensor to store")
        if isinstance(old, Value) and isinstance(new, Value):
            if resizes and old.size == 0 and self.heap.is_new(target):
                target.storage = self.heap.new(Storage(self.b.cast(new, dtype=old.dtype)))
                return target
            new = assignable(self.b, new, old)
        self.heap.write(self.b, target.storage, new)
        return target


def _bound(overload: Overload, arguments: dict[str, Any]) -> Callable[..., Any]:
    """The call as a function of its first argument, so that a view can be taken again after a write."""
    name = next(iter(overload.parameters), None)
    if name is not None and isinstance(arguments.get(name), Value | Complex):
        return lambda b, first: overload.function(b, **{**arguments, name: first})
    return lambda b, first: overload.function(b, **arguments)


def _on_both_parts(compute: Callable[..., Any], b: Builder, x: Complex) -> Any:
    real, imag = compute(b, x.real), compute(b, x.imag)
    return list(map(Complex, real, imag)) if isinstance(real, list) else Complex(real, imag)


def _functional_name(name: str) -> tuple[str, bool]:
    if name in ("__iand__", "__ior__", "__ixor__", "__ilshift__", "__irshift__"):
        return f"__{name[3:]}", True
    if name.endswith("_") and not name.endswith("__"):
        return name[:-1], True
    return name, False


def qualified(name: str) -> str:
    return name if "::" in name else f"aten::{name}"
