"""One self-contained HTML page: the drawing, the summary, and each layer's cost and error.

Everything from the model travels as JSON and is inserted as text, so no name can become markup.
"""

from __future__ import annotations

import base64
import hashlib
import json
import math
from collections.abc import Callable, Mapping, Sequence
from importlib import resources
from typing import Any

from nnferry.findings import Layer, Verification
from nnferry.inspection.drawing import lay_out
from nnferry.inspection.facts import Inspection
from nnferry.inspection.wording import format_type
from nnferry.report import Report, Tensor

_Checks = Mapping[str, Verification | None]  # by the targets' paths

_SKELETON = """<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; style-src 'unsafe-inline'; script-src '{digest}'">
<title>nnferry</title><style>{style}</style></head>
<body>
<aside>
<pre id="summary"></pre>
<select id="graphs" aria-label="The graph to list and show"></select>
<input id="search" type="search" placeholder="Find a layer, type or tensor" aria-label="Find a layer">
<div id="layers"><table><thead><tr></tr></thead><tbody></tbody></table></div>
</aside>
<main>
<div id="panes"></div>
<pre id="details">Scroll or drag to move, Ctrl and scroll to zoom. Click a layer for its details.</pre>
</main>
<template id="pane"><section>
<svg role="img" aria-label="A model's graph"><g></g></svg><h2></h2>
<nav><button>+</button><button>&minus;</button><button>Fit</button></nav>
</section></template>
<script id="data" type="application/json">{data}</script>
<script>{script}</script>
</body></html>
"""


def render_page(
    found: Inspection, summary: Sequence[str], report: Report | None = None, written: Sequence[Inspection] = ()
) -> str:
    """`written` are the report's targets that could be read back."""
    checks = {target.path: target.verification for target in report.targets} if report else {}
    graphs = [_graph(found, checks, lambda layer: layer.name)]
    graphs += (_graph(each, {each.source: checks[each.source]}, lambda layer: layer.target_name) for each in written)
    data = {"summary": summary, "graphs": graphs}

    style, script = (resources.files(__package__).joinpath(name).read_text("utf-8") for name in ("page.css", "page.js"))
    digest = "sha256-" + base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return _SKELETON.format(digest=digest, style=style, script=script, data=json.dumps(data).replace("<", "\\u003c"))


def _graph(found: Inspection, checks: _Checks, name_of: Callable[[Layer], str | None]) -> dict[str, Any]:
    boxes = [_terminal_box("input", tensor) for tensor in found.inputs] + _layer_boxes(found, checks, name_of)
    first_layer = len(found.inputs)
    edges = [
        (first_layer + source if source >= 0 else -1 - source, first_layer + position)
        for position, layer in enumerate(found.layers)
        for source in layer.reads
    ]
    for tensor, maker in zip(found.outputs, found.output_layers, strict=True):
        edges += [] if maker is None else [(first_layer + maker if maker >= 0 else -1 - maker, len(boxes))]
        boxes.append(_terminal_box("output", tensor))
    drawing = lay_out(len(boxes), edges)
    for box, center in zip(boxes, drawing.centers, strict=True):
        box["at"] = center
    return {"title": found.source, "targets": list(checks), "boxes": boxes, "edges": drawing.edges}


def _terminal_box(side: str, tensor: Tensor) -> dict[str, Any]:
    return {"type": side, "name": tensor.name, "tensors": [(tensor.name, format_type(tensor))], "terminal": True}


def _layer_boxes(found: Inspection, checks: _Checks, name_of: Callable[[Layer], str | None]) -> list[dict[str, Any]]:
    errors = [
        {name_of(layer): layer for layer in check.layers if layer.target_name} if check else {}
        for check in checks.values()
    ]
    culprits = {name_of(check.divergence.layer) for check in checks.values() if check and check.divergence}

    def worst(measured: dict[str | None, Layer], tensors: Sequence[Tensor]) -> float | str | None:
        found = [measured[tensor.name].error for tensor in tensors if tensor.name in measured]
        error = max((math.inf if error is None else error for error in found), default=None)
        return error if error is None or math.isfinite(error) else "inf"

    return [
        {
            "type": layer.type,
            "name": layer.name,
            "tensors": [(tensor.name, format_type(tensor)) for tensor in layer.outputs],
            "precision": layer.precision,
            "parameters": layer.parameters,
            "products": layer.multiply_accumulates,
            "errors": [worst(measured, layer.outputs) for measured in errors],
            "diverges": any(tensor.name in culprits for tensor in layer.outputs),
        }
        for layer in found.layers
    ]
