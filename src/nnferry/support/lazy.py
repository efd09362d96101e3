"""Import a module on its first use."""

import importlib
from _thread import RLock  # `threading` would cost more to import than this saves
from types import ModuleType

from nnferry.support.gc import gc_paused

IMPORT_LOCK = RLock()


def load_module(name: str) -> ModuleType:
    """One thread at a time: two that enter a package at different modules could see it half registered."""
    with IMPORT_LOCK, gc_paused(long_lived=True):
        return importlib.import_module(name)
