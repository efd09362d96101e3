"""A progress bar on standard error. It appears only on a terminal, and only once the work has proved to be long."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress

from nnferry.support.terminal import printable

DELAY_SECONDS = 1.0
_REFRESH_SECONDS = 0.1


class Progress:
    """Use as a context manager. A thread draws the bar, so that the work itself only has to announce its steps."""

    def __init__(self, steps: int = 1, *, wanted: bool = False) -> None:
        self._steps = steps
        self._state: tuple[int, str, Callable[[], float] | None] = (-1, "", None)
        self._finished = threading.Event()
        is_shown = wanted and sys.stderr is not None and sys.stderr.isatty()
        self._thread = threading.Thread(target=self._draw, daemon=True) if is_shown else None

    def step(self, label: str, share_done: Callable[[], float] | None = None) -> None:
        self._state = (self._state[0] + 1, label, share_done)

    def within_step(self, label: str, share_done: float) -> None:
        self._state = (self._state[0], label, lambda: share_done)

    def __enter__(self) -> Progress:
        if self._thread:
            self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._finished.set()
        if self._thread:
            self._thread.join()

    def _draw(self) -> None:
        if self._finished.wait(DELAY_SECONDS):
            return
        from tqdm import tqdm

        layout = "{desc} {percentage:3.0f}%|{bar}| {elapsed}"
        with tqdm(total=self._steps, leave=False, file=sys.stderr, bar_format=layout, ncols=_width(), nrows=24) as bar:
            while True:
                index, label, share_done = self._state
                with suppress(OSError):  # a file that is being measured may just have been moved
                    bar.n = min(self._steps, max(0, index) + min(1.0, share_done() if share_done else 0.0))
                bar.set_description_str(printable(label))
                if self._finished.wait(_REFRESH_SECONDS):
                    return


def _width() -> int:
    """Some terminals report a size of zero, and tqdm would then draw nothing."""
    try:
        return (os.get_terminal_size(sys.stderr.fileno()).columns or 80) - 1
    except OSError:
        return 79
