"""Pause Python's cyclic garbage collector."""

import gc
from _thread import allocate_lock  # `threading` would slow every start-up
from collections.abc import Iterator
from contextlib import contextmanager

_LOCK = allocate_lock()
_pauses: list[bool] = []  # for each one in force, in any thread, whether the collector was on before it
_caller_freezes = False


@contextmanager
def gc_paused(*, long_lived: bool = False) -> Iterator[None]:
    """Imports and graphs make many live, linked objects, which the collector would only scan again and again.

    `long_lived` objects join the oldest generation unscanned, unless a graph that is being built would go with them.
    """
    with _LOCK:
        _pauses.append(gc.isenabled())
        gc.disable()
    try:
        yield
    finally:
        with _LOCK:
            if long_lived and len(_pauses) == 1 and not _may_hold_frozen_objects():
                gc.freeze()
                gc.unfreeze()
            if _pauses.pop():
                gc.enable()


def _may_hold_frozen_objects() -> bool:
    """What the caller froze must stay so. Counting walks every frozen object, so one "yes" is remembered."""
    global _caller_freezes
    _caller_freezes = _caller_freezes or gc.get_freeze_count() > 0
    return _caller_freezes
