import numpy as np
import pytest
from ops.against_numpy import check, expanded, integers
from support import noise

from nnferry.ops.sorting import sort, top_k_with_ties_restored, unique


def top_k(x, k, axis, largest):
    order = np.argsort(-x if largest else x, axis, stable=True).take(range(k), axis)
    return np.take_along_axis(x, order, axis), order


FORMS = {
    "op": lambda b, *operands, **attrs: b.emit("top_k", *operands, **attrs),
    "expansion": lambda b, *operands, **attrs: expanded(b, "top_k", *operands, **attrs),
    "restored": top_k_with_ties_restored,
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("shape", "k", "axis", "largest", "dtype"),
    [
        ((3, 37), 20, 1, True, np.float32),
        ((21, 2), 21, 0, False, np.int32),
        ((2, 16, 3), 5, 1, False, np.float32),
        ((50,), 1, 0, True, np.float32),
    ],
)
def test_the_earlier_of_equal_values_comes_first(form, shape, k, axis, largest, dtype):
    check(
        lambda b, x: FORMS[form](b, x, b.value(k), axis=axis, largest=largest),
        lambda x: top_k(x, k, axis, largest),
        [integers(4, *shape, dtype=dtype)],
    )


@pytest.mark.parametrize("form", FORMS)
def test_top_k_of_dynamic_sizes(form):
    check(
        lambda b, x, k: FORMS[form](b, x, k, axis=1, largest=True),
        lambda x, k: top_k(x, k, 1, True),
        *[(integers(5, 2, size, dtype=np.float32), np.int32(k)) for size, k in ((33, 9), (1, 1), (6, 6), (5, 0))],
        shapes=[(2, "N")],
    )


def test_a_sort_too_long_for_packed_keys():
    x = integers(40_000, 70_000, dtype=np.float32)
    check(lambda b, x: sort(b, x, 0, descending=True), lambda x: top_k(x, len(x), 0, True), [x])


def test_the_network_keeps_infinities_and_puts_nan_first():
    x = noise(11)
    x[[2, 5]] = np.nan, -np.inf
    order = [2, *np.argsort(-x)[:-1]]
    check(lambda b, x: expanded(b, "top_k", x, b.value(11), axis=0, largest=True)[1], lambda x: np.array(order), [x])


@pytest.mark.parametrize("ascending", [True, False])
@pytest.mark.parametrize("axis", [None, 0, 1])
def test_unique(axis, ascending):
    def reference(x):
        values, first, which, counts = np.unique(x, True, True, True, axis)
        order = np.arange(len(first)) if ascending else np.argsort(first)
        return values.take(order, axis), first[order], np.argsort(order)[which.ravel()], counts[order]

    cases = [[integers(2, *shape, dtype=np.float32)] for shape in ((9, 3), (2, 7), (1, 1))]
    check(lambda b, x: unique(b, x, axis, ascending=ascending), reference, *cases, shapes=[("N", "M")])
