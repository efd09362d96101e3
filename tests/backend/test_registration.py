"""What a target holds, and its order, follows from its `target.py` alone."""

import subprocess
import sys

import pytest
from support import build_graph, noise

from nnferry.backend.target import Kernels
from nnferry.ir import FLOAT32, INT32, OPS, op
from nnferry.ops import REDUCTIONS, RESHAPES, WEIGHTED
from nnferry.passes.rewrite import Rules

# Prints every target's rules and kernels in order, after several threads have imported all of the writers' modules.
LISTING = """
import random, sys, types
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
import nnferry
from nnferry.formats import TARGETS
from nnferry.support.lazy import load_module

root = Path(nnferry.__file__).parent
found = (path for format in TARGETS for path in root.glob(f"formats/{format.name}/writer/**/[a-z]*.py"))
paths = sorted(path.relative_to(root.parent) for path in found)
names = [".".join(path.with_suffix("").parts) for path in paths]
random.Random(sys.argv[1]).shuffle(names)
if sys.argv[1] != "usual":
    # The packages' own __init__.py would import everything in the usual order first.
    for format in TARGETS:
        name = f"{format.package}.writer"
        sys.modules[name] = types.ModuleType(name)
        sys.modules[name].__path__ = [str(root.parent.joinpath(*name.split(".")))]
    list(ThreadPoolExecutor(4).map(load_module, names))
for format in TARGETS:
    target = load_module(f"{format.package}.writer.target").TARGET
    print([(rule.__module__, rule.__name__, ops) for rule, ops in target.rules._entries.items()])
    print({op: [(emit.__module__, emit.__name__) for *_, emit in found] for op, found in target.kernels._by_op.items()})
"""


def listing(seed):
    return subprocess.run([sys.executable, "-c", LISTING, seed], capture_output=True, check=True, text=True).stdout


def test_the_order_of_imports_changes_no_target():
    usual = listing("usual")
    assert "fold_empty_results" in usual
    assert listing("one") == listing("another") == usual


def emit(out, node): ...


def emit_otherwise(out, node): ...


def rule(b, node): ...


def test_an_op_cannot_be_declared_twice():
    relu = OPS["relu"]
    with pytest.raises(ValueError, match="relu is declared twice"):
        op("relu")(relu.type_rule)
    assert OPS["relu"] is relu


def test_a_rule_cannot_be_registered_twice():
    rules = Rules()
    rules.on("relu")(rule)
    with pytest.raises(ValueError, match="registered twice"):
        rules.on("relu")(rule)
    with pytest.raises(ValueError, match="registered twice"):
        Rules(rules, Rules(rules))


@pytest.mark.parametrize(("first", "second"), [(None, None), (None, [INT32]), ([FLOAT32, INT32], [INT32])])
def test_a_kernel_cannot_hide_behind_an_unconditional_one(first, second):
    one, other = Kernels(), Kernels()
    one.emits("relu", types=first)(emit)
    other.emits("relu", types=second)(emit_otherwise)
    with pytest.raises(ValueError, match="relu is registered twice"):
        one.emits("relu", types=second)(emit_otherwise)
    with pytest.raises(ValueError, match="relu is registered twice"):
        Kernels(one, other)


def test_a_table_takes_nothing_more_once_another_includes_it():
    rules, kernels = Rules(), Kernels()
    Rules(rules)
    Kernels(kernels)
    with pytest.raises(ValueError, match="already in use"):
        rules.on("relu")(rule)
    with pytest.raises(ValueError, match="already in use"):
        kernels.emits("relu")(emit)


def test_the_first_kernel_that_takes_a_node_wins():
    one, other = Kernels(), Kernels()
    one.emits("relu", types=[FLOAT32], when=lambda node: node.output.rank == 1)(emit)
    other.emits("relu", types=[FLOAT32])(emit_otherwise)
    kernels = Kernels(one, other)
    feeds = [noise(2), noise(2, 3), noise(2, dtype=INT32)]
    nodes = [next(iter(build_graph(lambda b, x: b.relu(x), {"x": x}))) for x in feeds]
    assert list(map(kernels.find, nodes)) == [emit, emit_otherwise, None]


def test_ops_are_listed_by_their_traits():
    assert set(RESHAPES) == {"reshape", "squeeze", "unsqueeze"}
    assert set(WEIGHTED) == {"conv", "conv_transpose", "linear"}
    assert set(REDUCTIONS) == {name for name in OPS if name.startswith("reduce_")}
