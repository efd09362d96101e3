"""Run a model in a child process, so that a runtime's crash, hang or chatter is a result and not the end of us."""

from __future__ import annotations

import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from nnferry.formats import runtime
from nnferry.formats.runtime import Request, Runner
from nnferry.ir.types import Array, Tensors

Result = TypeVar("Result")

TIMEOUT_SECONDS = 600.0

_SHOWN_LINES = 4
_LONGEST_LINE = 400
_CHATTER = ("INFO:", "The device supports", "CPU Group", "I0000", "WARNING: All log messages")
_READY = b"nnferry's worker is ready\n"
_PR_SET_PDEATHSIG = 1
_STARTUP = "import sys; sys.path[:] = sys.argv[1:]; from nnferry.verification.worker import serve; serve()"


class RunError(Exception):
    """The runtime could not load or run the model."""

    def __init__(self, message: str, *, is_final: bool = False) -> None:
        super().__init__(message)
        self.is_final = is_final  # other inputs would fare no better


class Worker:
    """A process that keeps its last model loaded. It starts on first use, and again after a crash.

    Each file gets a fresh process, so that two runtimes neither take memory at once nor spoil each other.
    """

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._path: Path | None = None
        self._log = tempfile.TemporaryFile()  # noqa: SIM115  (closed by __exit__)

    def run(self, request: Request, feeds: Mapping[str, Array]) -> Tensors:
        return dict(self._ask(request, dict(feeds)))

    def tensor_names(self, request: Request) -> list[str]:
        return list(self._ask(request, runtime.tensor_names))

    def obstacle(self, request: Request) -> str:
        return str(self._ask(request, runtime.obstacle))

    def answer(self, request: Request, questions: runtime.Questions) -> runtime.Answers:
        return self.call(request, partial(runtime.answer, questions=questions))

    def call(self, request: Request, function: Callable[[Request], Result]) -> Result:
        result: Result = self._ask(request, function)
        return result

    def __enter__(self) -> Worker:
        return self

    def __exit__(self, *exception: object) -> None:
        self._stop()
        self._log.close()

    def _ask(self, request: Request, question: Tensors | Callable[[Request], object]) -> Any:
        if request.path != self._path:
            self._stop()
            self._path = request.path
        is_new = self._process is None
        process = self._process = self._process or self._start()
        assert process.stdin is not None and process.stdout is not None
        logged = os.fstat(self._log.fileno()).st_size
        expired = threading.Event()

        def expire() -> None:
            expired.set()
            process.kill()

        watchdog = threading.Timer(TIMEOUT_SECONDS, expire)
        watchdog.daemon = True
        watchdog.start()
        try:
            pickle.dump((request, question), process.stdin, pickle.HIGHEST_PROTOCOL)
            process.stdin.flush()
            while is_new and process.stdout.readline() not in (_READY, b""):
                pass  # Python's start-up files may print
            problem, is_final, answer = pickle.load(process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            status = process.wait()
            self._stop()
            problem = f"it gave no answer within {TIMEOUT_SECONDS:g} s" if expired.is_set() else _ending(status)
            is_final, answer = expired.is_set(), None
        finally:
            watchdog.cancel()
        if problem:
            raise RunError("\n".join([problem, *self._log_lines(logged)]), is_final=is_final)
        return answer

    def _start(self) -> subprocess.Popen[bytes]:
        command = [sys.executable, "-c", _STARTUP, *sys.path]
        return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._log)

    def _stop(self) -> None:
        process = self._process
        self._process = None
        if process is not None:
            process.kill()
            with suppress(OSError), process:  # leaving the block closes the pipes and waits
                pass

    def _log_lines(self, start: int) -> list[str]:
        self._log.seek(start)
        lines = self._log.read().decode(errors="replace").splitlines()
        telling = dict.fromkeys(line.strip() for line in lines if line.strip() and not line.startswith(_CHATTER))
        return [line[:_LONGEST_LINE] for line in list(telling)[-_SHOWN_LINES:]]


def _ending(status: int) -> str:
    if -status in signal.valid_signals():
        return f"it crashed ({signal.strsignal(-status)})"
    return f"it stopped with status {status}"


def serve() -> None:
    """The child's side: answer requests until standard input closes."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides when to stop
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # native code prints to standard output too
    answers.write(b"\n" + _READY)
    if sys.platform == "linux":  # even a parent that is killed outright leaves no model running
        _c_library().prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    loaded: dict[Request, Runner] = {}
    while True:
        try:
            request, question = pickle.load(sys.stdin.buffer)
        except EOFError:
            return
        answer: tuple[str, bool, object]
        try:
            if callable(question):
                answer = ("", False, question(request))
            else:
                if request not in loaded:
                    loaded.clear()
                    loaded[request] = runtime.load(request)
                answer = ("", False, loaded[request](question))
        except Exception as error:  # a runtime may raise anything, and all of it means "cannot"
            text = " ".join(str(error).split())[:_LONGEST_LINE]
            answer = (text or type(error).__name__, request not in loaded, None)
        _flush_native_output()
        pickle.dump(answer, answers, pickle.HIGHEST_PROTOCOL)
        answers.flush()


def _flush_native_output() -> None:
    """C's standard output is buffered when it is not a terminal, and MNN explains its failures there."""
    with suppress(OSError, TypeError, AttributeError):
        _c_library().fflush(None)


def _c_library() -> Any:
    import ctypes

    return ctypes.CDLL(None)
