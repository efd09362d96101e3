import operator
import random

import pytest

from nnferry.ir import dims

N, M = dims.symbol("N"), dims.symbol("M")


def test_equal_sizes_have_one_form():
    assert (N + 1) * (M + 2) - N * M == 2 * N + M + 2
    assert (4 * N * M) // (2 * M) == 2 * N
    assert ((N + 1) // 2 + 1) // 2 == (N + 3) // 4
    assert N - N == 0
    assert dims.broadcast(dims.minimum(N, 512), N) == N


def test_unknown_is_neither_equal_nor_different():
    assert N != M
    assert not dims.surely_different(N, M)
    assert dims.surely_different(N + 1, 0)
    assert not dims.surely_le(1, N), "a dynamic size may be 0"


@pytest.mark.parametrize("seed", range(200))
def test_random_expressions_agree_with_integers(seed):
    pick = random.Random(seed)
    values = {N: pick.randrange(9), M: pick.randrange(9)}
    pool = [*values.items(), *((k, k) for k in (-3, 1, 2, 4, 6))]
    operations = [(f, f) for f in (operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod)]
    for _ in range(8):
        symbolic, concrete = pick.choice([*operations, (dims.minimum, min), (dims.maximum, max)])
        (a, a_value), (b, b_value) = pick.choice(pool[-3:] + pool[:2]), pick.choice(pool)
        if b_value == 0 and concrete in (operator.floordiv, operator.mod):
            continue
        size, value = symbolic(a, b), concrete(a_value, b_value)
        assert dims.substitute(size, values.__getitem__) == value
        assert dims.bounds(size)[0] <= value <= dims.bounds(size)[1]
        pool.append((size, value))


def test_a_remainder_is_known_to_be_below_its_divisor():
    size = dims.symbol("n")
    assert dims.surely_le(0, -size % 8) and dims.surely_le(-size % 8, 7)
    assert not dims.surely_le(-size % 8, 6) and not dims.surely_le(1, size % 8)
