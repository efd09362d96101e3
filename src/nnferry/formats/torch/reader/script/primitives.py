"""What TorchScript's compiler puts in: exceptions, unwrapping, ranges and devices."""

from __future__ import annotations

from typing import Any

from nnferry.formats.torch.reader.interpreter import Interpreter
from nnferry.formats.torch.reader.script.table import builtin, raised
from nnferry.formats.torch.reader.values import Device, Tensor


@builtin("RaiseException")
def raise_exception(interpreter: Interpreter, message: Any = "", kind: Any = None) -> None:
    raise raised(interpreter, message if isinstance(message, str) else "an exception")


@builtin("wait", "unchecked_unwrap_optional", "_unwrap_optional", "awaitable_wait")
def itself(interpreter: Interpreter, x: Any) -> Any:
    return x


@builtin("__range_length")
def range_length(interpreter: Interpreter, start: Any, stop: Any, step: int) -> Any:
    span = interpreter.call("sub", [stop, start] if step > 0 else [start, stop])
    return interpreter.call(
        "max", [interpreter.call("floordiv", [interpreter.call("add", [span, abs(step) - 1]), abs(step)]), 0]
    )


@builtin("__derive_index")
def range_item(interpreter: Interpreter, index: Any, start: Any, step: Any) -> Any:
    return interpreter.call("add", [start, interpreter.call("mul", [index, step])])


@builtin("device")
def device(interpreter: Interpreter, of: Tensor | str | None = None, index: int | None = None) -> Device:
    return Device()


@builtin("type")
def device_type(interpreter: Interpreter, device: Device) -> str:
    return "cpu"
