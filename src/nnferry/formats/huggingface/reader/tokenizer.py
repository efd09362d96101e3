"""`tokenizer.json`, checked and in a compact form."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from nnferry.errors import InvalidModelError, LimitError
from nnferry.formats.huggingface.reader.config import Settings, read_json
from nnferry.ir.language import AddedToken, Tokenizer

MOST_TOKENS = 1 << 22
_STEPS = ("normalizer", "pre_tokenizer", "model", "post_processor", "decoder")


def read_tokenizer(path: Path) -> Tokenizer:
    content = Settings(read_json(path), path.name)
    steps = {name: content.object(name) for name in _STEPS}
    try:
        vocabulary = steps["model"].pop("vocab")
        if isinstance(vocabulary, list):  # of texts with their scores
            vocabulary = {text: index for index, (text, _) in enumerate(vocabulary)}
        pairs = (pair.split(" ") if isinstance(pair, str) else pair for pair in steps["model"].pop("merges", ()))
        merges = np.fromiter(((vocabulary[left], vocabulary[right]) for left, right in pairs), (np.uint32, 2))
        added = list(map(_added, content.values.get("added_tokens") or ()))
        tokens = _by_id({index: text for text, index in vocabulary.items()} | {token.id: token.text for token in added})
        bos = _first_token(steps["post_processor"])
        if bos is not None and not (type(bos) is int and 0 <= bos < len(tokens)):
            raise ValueError("its first token is not in its vocabulary")
    except (KeyError, TypeError, ValueError, AttributeError, IndexError, OverflowError, RecursionError) as error:
        raise InvalidModelError(f"{path.name} is not a valid tokenizer: {error!r:.80}") from None
    return Tokenizer(path, tokens, merges, added, steps, bos)


def _added(item: Any) -> AddedToken:
    return AddedToken(item["id"], item["content"], *(bool(item.get(key)) for key in ("special", "lstrip", "rstrip")))


def _by_id(texts: dict[int, str]) -> list[str]:
    if not all(type(index) is int and index >= 0 for index in texts):
        raise ValueError("an id is not a whole number")
    if (count := max(texts) + 1) > MOST_TOKENS:
        raise LimitError(f"a tokenizer may have at most {MOST_TOKENS:,} tokens")
    tokens = [texts.get(index, "") for index in range(count)]
    "".join(tokens).encode()  # refuses what is not text
    return tokens


def _first_token(step: Any) -> Any:
    if step.get("type") == "Sequence":
        return next((token for token in map(_first_token, step["processors"]) if token is not None), None)
    if step.get("type") == "TemplateProcessing" and (first := step["single"][0].get("SpecialToken")):
        return step["special_tokens"][first["id"]]["ids"][0]
    return None
