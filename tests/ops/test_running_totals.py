import numpy as np
import pytest
from ops.against_numpy import check, expanded, integers
from support import noise


def running(op, x, axis, exclusive, reverse):
    lines = np.moveaxis(x, axis, 0)
    result = np.empty_like(lines)
    for i in range(len(lines)):
        part = lines[i + exclusive :] if reverse else lines[: i + 1 - exclusive]
        result[i] = part.sum(0) if op == "cumsum" else part.prod(0)
    return np.moveaxis(result, 0, axis)


@pytest.mark.parametrize("op", ["cumsum", "cumprod"])
@pytest.mark.parametrize("exclusive", [False, True])
@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("sizes", [[11], [1, 4, 9]], ids=["static", "dynamic"])
def test_running_totals(op, exclusive, reverse, sizes):
    attrs = {"axis": 1, "exclusive": exclusive, "reverse": reverse}
    check(
        lambda b, x, n: [b.apply(op, x, **attrs)[0], expanded(b, op, n, **attrs)],
        lambda *arrays: [running(op, array, **attrs) for array in arrays],
        *[(noise(2, size, 3), integers(3, 2, size) + 1) for size in sizes],
        shapes=[(2, "N", 3), (2, "N")] if len(sizes) > 1 else (),
    )


def test_an_infinity_spoils_only_what_follows():
    x = np.array([1, 2, np.inf, 3], np.float32)
    check(lambda b, x: expanded(b, "cumsum", x, axis=0, exclusive=False, reverse=False), np.cumsum, [x])
