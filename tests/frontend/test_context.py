"""Errors while reading hold their node and reason as data, and refusals are gathered."""

from pathlib import Path

import pytest

from nnferry import InvalidModelError, UnsupportedError
from nnferry.errors import LimitError
from nnferry.frontend.context import Walk, reading
from nnferry.ir import FLOAT32, Builder, Graph, ShapeError, TensorType
from nnferry.options import ReadOptions


def walk_over(b, actions):
    walk = Walk()
    for node, action in actions.items():
        with walk.at(b, node, "Op", [f"{node}:0"]):
            action()
    walk.finish()


def raises(error):
    def action():
        raise error

    return action


@pytest.fixture
def b():
    return Builder(Graph())


def test_a_conflict_of_sizes_is_data(b):
    x, y = (b.graph.add_input(TensorType(FLOAT32, (size,))) for size in (3, 5))
    b.source = "a: name with a colon"
    with pytest.raises(ShapeError) as caught:
        b.add(x, y)
    error = caught.value
    assert (error.node, list(error.sizes)) == ("a: name with a colon", [3, 5])
    assert str(error) == f"{error.node}: {error.reason}"


def test_one_message_names_every_refused_node_even_in_subgraphs(b):
    inner = {"inner": raises(UnsupportedError("odd mode"))}
    actions = {"first": raises(UnsupportedError("odd mode").at("first")), "loop": lambda: walk_over(b, inner)}
    actions |= {"fine": lambda: None, "last": raises(UnsupportedError("too wide"))}
    with pytest.raises(UnsupportedError) as caught, reading(Path("m"), "Tiny", ReadOptions()):
        walk_over(b, actions)
    assert str(caught.value).splitlines()[:3] == [
        "m has operators that cannot be converted:",
        "  Op: odd mode: at first, inner",
        "  Op: too wide: at last",
    ]


def test_an_invalid_node_is_named_once(b):
    inner = {"inner": raises(ShapeError("bad axis").at("inner"))}
    with pytest.raises(InvalidModelError) as caught, reading(Path("m"), "Tiny", ReadOptions()):
        walk_over(b, {"loop": lambda: walk_over(b, inner)})
    assert str(caught.value) == "m is not a valid Tiny model: inner: bad axis"


def test_a_limit_ends_the_reading_at_once(b):
    with pytest.raises(LimitError, match="too deep"):
        walk_over(b, {"first": raises(LimitError("too deep")), "second": pytest.fail})
