"""Fit a checkpoint's chat template to an engine's Jinja, which is never quite the one in transformers."""

from __future__ import annotations

import re
from collections.abc import Callable, Container

from nnferry.ir.language import Language, Tokenizer

_STRING = r"""'(?:[^'\\]|\\.)*+'?|"(?:[^"\\]|\\.)*+"?"""
_TAG = re.compile(r"\{#.*?(?:#}|\Z)|(\{[{%](?:" + _STRING + r"|(?![%}]}).)*+)", re.DOTALL)  # or a comment
_PIECE = re.compile(rf"""{_STRING}|([^'"]+)""", re.DOTALL)
_CALLED = re.compile(r"(?:\|\s*|\bis\s+(?:not\s+)?|\.(?=\w+\())(\w+)")


def template_without_bos(language: Language, tokenizer: Tokenizer) -> str:
    """Both engines start every prompt with the tokenizer's first token, so the template must not write it too."""
    template = language.chat_template
    if tokenizer.bos is None:
        return template
    spellings = rf"\bbos_token\b(?! is )(?! -?%)|{re.escape(tokenizer.tokens[tokenizer.bos])}"
    return re.sub(spellings, lambda found: "''" if found[0] == "bos_token" else "", template, count=1)


def with_code(template: str, change: Callable[[str], str]) -> str:
    """Change what is inside its tags, and outside their strings."""

    def in_tag(piece: re.Match[str]) -> str:
        return change(piece[1]) if piece[1] else piece[0]

    return _TAG.sub(lambda tag: _PIECE.sub(in_tag, tag[1]) if tag[1] else tag[0], template)


def calls_besides(template: str, known: Container[str]) -> list[str]:
    """Its filters, tests and methods that are not among those."""
    pieces = (piece for tag in _TAG.findall(template) for piece in _PIECE.findall(tag))
    return sorted({name for piece in pieces for name in _CALLED.findall(piece) if name not in known})
