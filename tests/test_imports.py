"""Imports point one way, as docs/architecture.md says. Late imports inside functions count too."""

import ast
from pathlib import Path

import pytest

import nnferry

ROOT = Path(nnferry.__file__).parent

# A part may import only those before it.
LAYERS = ["wire", "ir", "ops", "passes", "formats", "verification", "quantize", "inspection", "pipeline", "cli"]
FORMATS = {path.parent.name for path in ROOT.glob("formats/*/__init__.py")}


def imports_of(part):
    """Each file of a package or a module, with the dotted path below nnferry of each thing that it imports."""
    for path in [*ROOT.glob(f"{part}/**/*.py"), *ROOT.glob(f"{part}.py")]:
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                assert not getattr(node, "level", 0), f"{path} has a relative import"
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                names = (prefix + alias.name for alias in node.names)
                yield from ((path, name.removeprefix("nnferry.")) for name in names if name.startswith("nnferry."))


def wrong_imports(part, forbidden):
    found = list(imports_of(part))
    assert found, f"{part} is gone"
    starts = tuple(f"{other}." for other in forbidden)
    return [f"{path.relative_to(ROOT)}: {name}" for path, name in found if f"{name}.".startswith(starts)]


@pytest.mark.parametrize("layer", LAYERS[:-1])
def test_a_layer_imports_none_above_it(layer):
    assert wrong_imports(layer, LAYERS[LAYERS.index(layer) + 1 :]) == []


@pytest.mark.parametrize("name", sorted(FORMATS))
def test_a_format_imports_no_other(name):
    allowed = {name, "tflite"} if name == "circle" else {name}
    assert wrong_imports(f"formats/{name}", [f"formats.{other}" for other in FORMATS - allowed]) == []


def test_a_wrong_import_is_found():
    assert wrong_imports("formats/circle", ["formats.tflite"])
