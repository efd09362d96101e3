"""Inputs for a language model, from the user's text or from a passage of our own."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nnferry.errors import Error, InvalidModelError, UsageError
from nnferry.ir import Graph
from nnferry.ir.language import Language, Tokenizer
from nnferry.ir.types import Tensors
from nnferry.support.text import read_text

# To tune on, and to verify on. They differ, or the loss would seem smaller than it is.
_SHORT_PASSAGE = """\
In 1969, after years of work, the first people landed on the Moon. "Can you believe it?" my mother asked.

To install the package, run `pip install -r list.txt` and then restart your computer. The results show that children \
who sleep well learn faster, which is not surprising.
"""
PASSAGE = """\
The ferry leaves the harbour at 7:45, and in calm weather it reaches the island twenty minutes later. Nobody on \
board seemed to be in a hurry. "Why did you move here?" she asked. He thought about it for a while, and said that \
he had never really decided to.

Water expands when it freezes, because the molecules form an open structure. As a result, ice is less dense than the \
liquid, so lakes freeze from the top and the fish below can survive the winter.

def mean(values):
    return sum(values) / len(values)

The government announced on Monday that prices had risen by 3.2% since 2019, although many economists believe that \
the figure does not include the cost of housing. If you have any questions about your order, please contact us and \
we will reply as soon as possible. First heat the oil in a large pan, then add the onions and cook them until they \
are soft. Paris is the capital of France, and it has been one of the largest cities in Europe for centuries.
"""

_MOST_CHARACTERS = 1 << 20
_LONGEST_TOKEN = 16  # characters, when they are only matched
_WHITESPACE = ({" ": "Ġ", "\n": "Ċ"}, {" ": "▁"})  # as vocabularies of bytes and of characters spell it

Encoder = Callable[[str, bool], list[int]]  # from a text, and whether it starts a prompt


def load_text(given: Any, what: str) -> str:
    if not isinstance(given, str | os.PathLike):
        raise UsageError(f"the {what} data of a language model is the path of a text file, not {type(given).__name__}")
    text = read_text(Path(given), _MOST_CHARACTERS)
    if not text.strip() or "\0" in text:
        raise Error(f"the {what} data {given} must be plain text for a language model, and is empty or binary")
    return text


def encoder(tokenizer: Tokenizer | None) -> Encoder:
    if tokenizer is None:
        raise Error("it has no tokenizer.json, so it cannot take text")
    try:
        import tokenizers
    except ImportError:
        raise Error('text needs the tokenizers library: pip install "nnferry[llm]"') from None
    try:
        own = tokenizers.Tokenizer.from_str(read_text(tokenizer.path))
    except Exception as error:  # the library raises nothing narrower
        raise InvalidModelError(f"{tokenizer.path.name} is not a valid tokenizer: {error}") from None
    own.no_truncation()
    own.no_padding()
    first = [] if tokenizer.bos is None else [tokenizer.bos]
    return lambda text, is_start: first * is_start + own.encode(text, add_special_tokens=False).ids


def windows(text: str, language: Language, length: int, most: int) -> list[list[int]]:
    """Up to `most` runs of tokens, spread over the text. Each starts as a prompt does."""
    encode = encoder(language.tokenizer)
    first, ids = encode("", True), encode(text, False)
    step = max(1, min(length, language.context) - len(first))
    starts = range(0, len(ids), step)
    return [first + ids[start : start + step] for start in starts[:: -(-len(starts) // most) or 1]]


def passage_ids(language: Language) -> list[int]:
    """The longest tokens that match, which is near enough to the tokenizer's own and needs no library."""
    tokenizer = language.tokenizer
    if tokenizer is None:
        return list(_SHORT_PASSAGE.encode()[: language.context])
    known = {token: index for index, token in enumerate(tokenizer.tokens) if token.isascii() or token[0] in "ĠĊ▁"}
    spelling = max(_WHITESPACE, key=lambda marks: sum(token.startswith(marks[" "]) for token in known))
    text = _SHORT_PASSAGE.translate(str.maketrans(spelling))
    ids, start = [] if tokenizer.bos is None else [tokenizer.bos], 0
    while start < len(text):
        pieces = (text[start : start + length] for length in range(_LONGEST_TOKEN, 0, -1))
        piece = next((piece for piece in pieces if piece in known), text[start])
        ids.append(known.get(piece, 0))
        start += len(piece)
    return ids[: language.context]


def prompt_feeds(graph: Graph, ids: Sequence[int]) -> Tensors:
    """With an empty cache. If the lengths are pinned, the tokens are repeated and the cache holds zeros."""
    tokens, *cache = graph.inputs
    count = tokens.shape[1] if isinstance(tokens.shape[1], int) else len(ids)
    feeds = {x.name or "": np.zeros([size if isinstance(size, int) else 0 for size in x.shape], x.dtype) for x in cache}
    return {tokens.name or "": np.resize(np.array(ids, tokens.dtype), (1, count)), **feeds}


def within_table(graph: Graph, ids: Sequence[int]) -> list[int]:
    """A tokenizer may know more tokens than a small model does."""
    rows = min(node.input(0).type.static_shape[0] for node in graph.inputs[0].users if node.op == "gather")
    return [index % rows for index in ids]
