"""What is registered, and in what order, does not depend on what was imported first or on which thread asked."""

import json
import subprocess
import sys

import pytest

PROGRAM = """
import importlib, json, pathlib, random, sys
from concurrent.futures import ThreadPoolExecutor
import nnferry
from nnferry.formats import SOURCES, TARGETS

if sys.argv[1] == "threads":
    sys.setswitchinterval(1e-5)
    loads = [(format, "reader") for format in SOURCES] + [(format, "writer") for format in TARGETS]
    with ThreadPoolExecutor(len(loads)) as pool:
        list(pool.map(lambda pair: pair[0].load(pair[1]), loads))
        list(pool.map(lambda format: format.reader.operators(), SOURCES * 2))
elif sys.argv[1] != "usual":
    root = pathlib.Path(nnferry.__file__).parent
    paths = sorted(path for path in root.rglob("*.py") if not path.name.startswith("__"))
    random.Random(sys.argv[1]).shuffle(paths)
    for path in paths:
        if path.stem not in ("runtime", "live"):
            importlib.import_module(".".join(path.relative_to(root.parent).with_suffix("").parts))

def name(function):
    return f"{getattr(function, '__module__', '')}.{getattr(function, '__qualname__', '')}"

found = {f"read {format.name}": format.reader.operators() for format in SOURCES}
aten = importlib.import_module("nnferry.formats.torch.reader.table").aten
found["overloads"] = {op: [name(overload.function) for overload in aten.versions(op)] for op in aten.names()}
found["ops"] = sorted(op for op in nnferry.ir.OPS if "." not in op)
for format in TARGETS:
    target = format.writer.TARGET
    found[f"rules of {format.name}"] = [[name(rule), sorted(ops)] for rule, ops in target.rules._entries.items()]
    kernels = target.kernels._by_op
    found[f"kernels of {format.name}"] = {op: [name(entry[-1]) for entry in kernels[op]] for op in kernels}
print(json.dumps(found))
"""


def registered(order):
    return json.loads(subprocess.run([sys.executable, "-c", PROGRAM, order], check=True, stdout=subprocess.PIPE).stdout)


@pytest.fixture(scope="module")
def usual():
    return registered("usual")


@pytest.mark.parametrize("order", ["threads", "seed 1", "seed 2"])
def test_the_tables_are_the_same(usual, order):
    assert all(usual.values())
    assert registered(order) == usual
