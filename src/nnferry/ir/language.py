"""What a language model has besides its graph."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from nnferry.ir.types import Array
from nnferry.support.record import Record


class AddedToken(Record):
    """It is found in a text before any other step."""

    id: int
    text: str
    is_special: bool
    strips_left: bool
    strips_right: bool


class Tokenizer(Record, eq=False):
    path: Path  # of its `tokenizer.json`
    tokens: Sequence[str]  # by id, with the added ones. An id that has no token has ""
    merges: Array  # [count, 2] ids, the first to apply first
    added: Sequence[AddedToken]
    steps: Mapping[str, Any]  # the rest of the file: its normalizer, pre_tokenizer, model, post_processor and decoder
    bos: int | None  # the token that starts every encoding


class Language(Record, eq=False):
    """The graph takes the token ids and then the cache. It gives the logits and then the longer cache."""

    context: int  # the most tokens for which the graph is the model
    tokenizer: Tokenizer | None = None
    chat_template: str = ""  # in Jinja
    template_words: Mapping[str, str] = {}  # its variables, such as eos_token
    stops: Sequence[int] = ()  # the tokens that end an answer
