"""Imports point one way, as docs/architecture.md says. Those inside functions or for the type checker count too."""

import ast
import functools
import graphlib
from pathlib import Path

import pytest

import nnferry
from nnferry.formats import known_formats

ROOT = Path(nnferry.__file__).parent

# A part may import only those of earlier layers.
LAYERS = [
    {"findings"},
    {"report"},
    {"errors"},
    {"support"},
    {"wire"},
    {"ir"},
    {"ops", "options"},
    {"passes"},
    {"frontend", "backend"},
    {"samples", "formats"},
    {"source", "targets", "plugins"},
    {"quantize", "verification", "inspection"},
    {"signatures", "bench"},
    {"pipeline"},
    {"cli"},
    {"__main__"},
]
LAYER_OF = {part: height for height, parts in enumerate(LAYERS) for part in parts}
FORMATS = {format.name for format in known_formats()}
BUILDS_ON = {"circle": "tflite", "litertlm": "tflite", "mnnllm": "mnn"}
MNNCONVERT = "cli.mnnconvert"  # the stand-in for MNN's own command, whose flags name formats


@functools.cache
def modules():
    """Each module's syntax tree, by its dotted path below nnferry. A package goes by its own name."""
    paths = {".".join(path.relative_to(ROOT).with_suffix("").parts): path for path in ROOT.rglob("*.py")}
    del paths["__init__"]  # the public names, which load on first use
    return {name.removesuffix(".__init__"): ast.parse(path.read_bytes()) for name, path in paths.items()}


def imported_by(tree):
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "imports are absolute"
            for alias in node.names:
                whole = f"{node.module}.{alias.name}"
                names.add(whole if whole.removeprefix("nnferry.") in modules() else node.module)
    return {name.removeprefix("nnferry.") for name in names if name.startswith("nnferry.")}


@functools.cache
def imports():
    return {name: imported_by(tree) for name, tree in modules().items()}


def part_of(module):
    return module.split(".")[0]


def format_of(module):
    part, name, *_ = [*module.split("."), None]
    return name if part == "formats" and name in FORMATS else None


def upward_imports(graph):
    pairs = ((module, other) for module, imported in graph.items() for other in imported)
    return [
        f"{module} imports {other}"
        for module, other in pairs
        if part_of(module) != part_of(other) and LAYER_OF[part_of(other)] >= LAYER_OF[part_of(module)]
    ]


def format_names_in(tree):
    """Text that is a format's name, title or suffix, or a module of one format."""
    words = {word.lower() for format in known_formats() for word in (format.name, format.title, format.suffix)}
    texts = [node.value for node in ast.walk(tree) if isinstance(node, ast.Constant) and isinstance(node.value, str)]
    return [text for text in texts if text.lower() in words] + sorted(filter(format_of, imported_by(tree)))


def test_every_part_has_a_layer():
    assert set(map(part_of, modules())) == set(LAYER_OF)


def test_imports_point_down():
    assert upward_imports(imports()) == []


def test_there_is_no_circle():
    graphlib.TopologicalSorter(imports()).prepare()  # its error lists the circle


def test_a_format_imports_no_other():
    for module, imported in imports().items():
        if own := format_of(module):
            assert set(map(format_of, imported)) <= {None, own, BUILDS_ON.get(own)}, module


def test_readers_and_writers_keep_to_their_own_side():
    for module, imported in imports().items():
        for side, forbidden in (("reader", {"writer", "backend"}), ("writer", {"reader", "frontend"})):
            if side in module.split("."):
                assert not [other for other in imported if forbidden & set(other.split("."))], module


def test_shared_code_names_no_format():
    shared = [name for name in modules() if name != "formats" and not format_of(name) and MNNCONVERT not in name]
    assert {name: found for name in shared if (found := format_names_in(modules()[name]))} == {}


def test_the_checks_find_planted_faults():
    tree = ast.parse("def late():\n    from nnferry.formats.mnn import schema\n    return name == 'TFLite'")
    assert format_names_in(tree) == ["TFLite", "formats.mnn.schema"]
    assert upward_imports({"passes.layout": imported_by(tree)}) == ["passes.layout imports formats.mnn.schema"]
    assert upward_imports({"frontend.cut": {"backend.target"}}) == ["frontend.cut imports backend.target"]
    with pytest.raises(graphlib.CycleError):
        graphlib.TopologicalSorter(imports() | {"ir.graph": {"ir.builder"}}).prepare()
