"""Mutable things: tensors' memory with its views, lists and dicts, and a journal that can take changes back."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

from nnferry.errors import UnsupportedError
from nnferry.formats.torch.reader.values import Content, Poison, Storage, Tensor
from nnferry.formats.torch.reader.views import Derive, is_copied, offset_in, write_through
from nnferry.ir import Builder, Value

Thing = TypeVar("Thing")
MISSING = object()
_AMBIGUOUS_WRITE = (
    "this write may or may not reach another tensor that is used later; clone() the tensor before writing to it"
)


@dataclass(frozen=True)
class Cell:
    """One thing that can change: a storage's content, all of a list's items, or one entry of a dict."""

    identity: int
    key: Any
    owner: Any = field(compare=False)

    def get(self) -> Any:
        if isinstance(self.owner, dict):
            return self.owner.get(self.key, MISSING)
        return self.owner.content if isinstance(self.owner, Storage) else list(self.owner)

    def put(self, item: Any) -> None:
        if isinstance(self.owner, Storage):
            self.owner.content = item
        elif isinstance(self.owner, list):
            self.owner[:] = item if isinstance(item, list) else [item]
        elif item is MISSING:
            self.owner.pop(self.key, None)
        else:
            self.owner[self.key] = item


@dataclass(eq=False, repr=False)
class _Scope:
    before: dict[Cell, Any] = field(default_factory=dict)
    born: dict[int, Any] = field(default_factory=dict)


class Heap:
    def __init__(self) -> None:
        self._scopes: list[_Scope] = []
        self._clock = 0  # ticks whenever a tensor's content may have changed

    @property
    def in_scope(self) -> bool:
        return bool(self._scopes)

    @contextmanager
    def trial(self) -> Iterator[dict[Cell, Any]]:
        """Take back, on leaving, every change to what existed before. Gives the changed cells as they come."""
        self._scopes.append(scope := _Scope())
        try:
            yield scope.before
        finally:
            self._scopes.pop()
            for cell, item in scope.before.items():
                cell.put(item)
            self._clock += 1

    def new(self, thing: Thing) -> Thing:
        if self._scopes:
            self._scopes[-1].born[id(thing)] = thing
        return thing

    def is_new(self, thing: object) -> bool:
        return not self._scopes or id(thing) in self._scopes[-1].born

    def touch(self, owner: Any, key: Any = None) -> None:
        """Call before changing a list, a storage, or a dict's entry."""
        if not self.is_new(owner) and (cell := Cell(id(owner), key, owner)) not in self._scopes[-1].before:
            self._scopes[-1].before[cell] = cell.get()

    def put(self, owner: Any, key: Any, item: Any) -> None:
        self.touch(owner, key)
        Cell(id(owner), key, owner).put(item)
        self._clock += isinstance(owner, Storage)

    def tensor(self, content: Content, ordered: bool = True) -> Tensor:
        return self.new(Tensor(self.new(Storage(content, ordered))))

    def view(
        self, of: Storage, seen: Content, content: Content, derive: Derive, ordered: bool, copies_if: str | None
    ) -> Tensor:
        return self.new(Tensor(self.new(Storage(content, ordered, of, derive, seen, copies_if, self._clock))))

    def read(self, b: Builder, storage: Storage) -> Content:
        if storage.parent is None or storage.made_at == self._clock:
            return storage.content
        root, *views = _lineage(storage)
        content = root.content
        for view in views:
            assert view.derive is not None
            if content is view.seen or self._detaches(b, view, stale=True):
                content = view.content
            elif not isinstance(content, Poison):
                content = view.derive(b, content)
        return content

    def write(self, b: Builder, storage: Storage, content: Content) -> None:
        for view in _lineage(storage)[1:]:
            if view.copies_if and view.parent is not None:
                self._detaches(b, view, stale=self.read(b, view.parent) is not view.seen)
        while storage.parent is not None:
            assert storage.derive is not None
            old = self.read(b, storage.parent)
            if isinstance(old, Value) and isinstance(content, Value):
                content = write_through(b, old, storage.derive, content)
            elif not isinstance(content, Poison):
                if not isinstance(old, Poison):
                    raise UnsupportedError("writing through a view of a complex or quantised tensor is not supported")
                content = old
            storage = storage.parent
        for other in storage.possible_aliases or ():
            if other is not storage:
                self.put(other, None, Poison.because(_AMBIGUOUS_WRITE, b.source))
        self.put(storage, None, content)

    def memory_of(self, b: Builder, storage: Storage) -> tuple[Storage, Value]:
        """The owner of a view's memory, which must be contiguous, and where in it the view starts."""
        for view in _lineage(storage)[1:]:
            if view.copies_if and view.parent is not None:
                self._detaches(b, view, stale=self.read(b, view.parent) is not view.seen)
        owner, *views = _lineage(storage)
        if not owner.ordered or not isinstance(owner.content, Value):
            raise UnsupportedError("the order of this tensor's memory is not known; call contiguous() first")
        return owner, offset_in(b, owner.content, [view.derive for view in views if view.derive])

    def _detaches(self, b: Builder, view: Storage, stale: bool) -> bool:
        """Decide, now that it matters, whether a reshape or contiguous() made a copy."""
        if view.copies_if is None:
            return False
        assert view.parent is not None
        for ancestor in _lineage(view.parent)[1:]:
            if ancestor.copies_if and ancestor.parent is not None:
                self._detaches(b, ancestor, stale=self.read(b, ancestor.parent) is not ancestor.seen)
        root, *views = _lineage(view.parent)
        start = views[0].seen if views else view.seen
        copied = None
        if root.ordered and isinstance(start, Value) and isinstance(view.content, Value):
            path = [each.derive for each in views if each.derive]
            copied = is_copied(b, start, path, view.content.shape if view.copies_if == "unviewable" else None)
        view.copies_if = None
        if copied is False:
            return False
        view.parent = None
        view.ordered = copied or view.ordered
        if copied is None:
            self.may_alias(view, root)
            if stale:
                self.put(view, None, Poison.because(_AMBIGUOUS_WRITE, b.source))
        return True

    @staticmethod
    def may_alias(one: Storage, other: Storage) -> None:
        """Record that two tensors may share memory: after a write to one, the other cannot be read."""
        one, other = _lineage(one)[0], _lineage(other)[0]
        smaller, larger = sorted((one.possible_aliases or [one], other.possible_aliases or [other]), key=len)
        if smaller is not larger and one is not other:
            larger += smaller
            for storage in (*smaller, one, other):
                storage.possible_aliases = larger


def _lineage(storage: Storage) -> list[Storage]:
    """From the memory's owner down to this view."""
    chain = [storage]
    while (parent := chain[-1].parent) is not None:
        chain.append(parent)
    return chain[::-1]
