"""What the writers for language engines share: a decoder's graph in an engine's terms, and its tokenizer."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from nnferry.errors import UnsupportedError
from nnferry.ir import Builder, Graph, Model, Node, OpName, Value
from nnferry.ir.language import Language, Tokenizer

# Given a node and its new operands, the new results that there are. None leaves the node as it is.
Translation = Callable[[Node, list[Any]], Sequence[Value] | None]


def translate(b: Builder, graph: Graph, values: dict[Value, Value], own: Mapping[OpName, Translation]) -> None:
    """Build the graph's nodes again, and add their results to `values`.

    An engine keeps the cache and counts the positions itself. So an operand that comes from those inputs is None, and
    a node that has one is left out unless the engine has its `own` form of it.
    """
    for node in list(graph):
        b.source = node.source
        operands = [x if x is None or x.is_constant else values.get(x) for x in node.inputs]
        results = own[node.op](node, operands) if node.op in own else None
        if results is None and sum(x is not None for x in operands) == len(node.operands):
            results = b.apply(node.op, *operands, **node.attributes())
        values.update(zip(node.outputs, results or (), strict=False))


def language_of(model: Model) -> tuple[Language, Tokenizer]:
    language = model.language
    assert language is not None
    if language.tokenizer is None:
        raise UnsupportedError(
            "it has no tokenizer.json, which an engine needs. transformers writes one: "
            "AutoTokenizer.from_pretrained(folder).save_pretrained(folder)"
        )
    if not language.chat_template:
        model.graph.note("it has no chat template, so the engine continues a text as it is")
    if not language.stops:
        model.graph.note("it names no token that ends an answer, so the engine writes until its limit")
    return language, language.tokenizer


def note_post_processor(graph: Graph, tokenizer: Tokenizer) -> None:
    if _adds_more_than_bos(tokenizer.steps["post_processor"]):
        graph.note("tokenizer: its post_processor adds more than a first token, and the engine adds only that")


def _adds_more_than_bos(step: Mapping[str, Any]) -> bool:
    if step.get("type") == "Sequence":
        return any(map(_adds_more_than_bos, step["processors"]))
    if step.get("type") == "TemplateProcessing":
        return (
            any(not isinstance(piece, dict) or "SpecialToken" in piece for piece in step["single"][1:])
            or len(step["single"]) > 2
        )
    return step.get("type") not in (None, "ByteLevel")
