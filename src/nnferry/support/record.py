"""Records that cost nothing to define.

Start-up is most of a small model's conversion time. A frozen dataclass takes a millisecond to define and a named tuple
a quarter of that, since both compile code. The type checker treats a `Record` as a frozen dataclass.
"""

from __future__ import annotations

from collections.abc import Callable
from operator import attrgetter
from typing import Any, ClassVar, Self, dataclass_transform


@dataclass_transform(frozen_default=True)
class Record:
    _fields: ClassVar[tuple[str, ...]]
    _defaults: ClassVar[dict[str, Any]]
    _key: ClassVar[Callable[[Any], object]]

    def __init_subclass__(cls, *, eq: bool = True, frozen: bool = True) -> None:
        """With `eq=False`, a record equals only itself. Only the type checker enforces `frozen`."""
        cls._fields = tuple(cls.__annotations__)
        cls.__match_args__ = cls._fields  # type: ignore[attr-defined, misc]
        cls._defaults = {name: vars(cls)[name] for name in cls._fields if name in vars(cls)}
        cls._key = attrgetter("__class__", *cls._fields) if eq else id

    def __init__(self, *values: Any, **named: Any) -> None:
        fields = self.__dict__ = {**self._defaults, **named}
        fields.update(zip(self._fields, values))  # noqa: B905  (a keyword would double the time; the check follows)
        if len(fields) != len(self._fields) or len(values) > len(fields):
            raise TypeError(f"{type(self).__name__} takes {', '.join(self._fields)}")

    def _asdict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._fields}

    def _replace(self, **changes: Any) -> Self:
        return type(self)(**(self._asdict() | changes))

    def __eq__(self, other: object) -> bool:
        key = type(self)._key
        return type(other) is type(self) and key(self) == key(other)

    def __hash__(self) -> int:
        return hash(type(self)._key(self))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in self._asdict().items())})"
