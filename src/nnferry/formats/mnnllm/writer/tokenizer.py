"""`tokenizer.mtok`: three lines of text, and then each step of the tokenizer behind a byte for its kind."""

from __future__ import annotations

import re
import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from nnferry.backend.chat_template import calls_besides, template_without_bos
from nnferry.backend.decoder import note_post_processor
from nnferry.errors import InvalidModelError, UnsupportedError
from nnferry.ir import Graph
from nnferry.ir.language import Language, Tokenizer

Step = Mapping[str, Any]

_MAGIC = "430 4"
_SPLIT_BEHAVIOURS = {"Isolated": 0, "Removed": 1, "MergedWithPrevious": 2}
_NOTHING = b"\0"
_JINJA = {
    *("tojson", "string", "capitalize", "length", "trim", "items", "lower", "upper", "map", "join"),
    *("defined", "undefined", "none", "boolean", "number", "sequence", "iterable", "mapping", "true", "false"),
    *("startswith", "endswith", "split", "lstrip", "rstrip", "strip", "replace"),
    *("list", "safe"),  # it skips these too, which does no harm
}


def encode_tokenizer(language: Language, tokenizer: Tokenizer, graph: Graph) -> bytes:
    """Added tokens are not listed as special in the first lines, since the engine would then ignore how they strip."""
    first = [] if tokenizer.bos is None else [tokenizer.bos]
    lines = [_MAGIC, f"0 {len(language.stops)} {len(first)}", " ".join(map(str, (*language.stops, *first))), ""]
    template, words = template_without_bos(language, tokenizer).encode(), language.template_words
    steps = _Steps(lambda text: graph.note(f"tokenizer: {text}"))
    note_post_processor(graph, tokenizer)
    if skipped := ", ".join(calls_besides(language.chat_template, _JINJA)):
        graph.note(f"the engine's Jinja skips {skipped}, so it misspells a chat that reaches that part of the template")
    try:
        parts = [
            "\n".join(lines).encode(),
            steps.normalizer(tokenizer.steps["normalizer"]),
            steps.pre_tokenizer(tokenizer.steps["pre_tokenizer"]),
            *steps.model(tokenizer),
            steps.decoder(tokenizer.steps["decoder"]),
            *_added(tokenizer),
            _count(template)
            + template
            + _text(words.get("eos_token", ""))
            + _NOTHING
            + _text(words.get("bos_token", "")),
        ]
    except (KeyError, TypeError, ValueError, AttributeError, RecursionError, struct.error) as error:
        raise InvalidModelError(f"tokenizer.json has a malformed step or an overlong token: {error!r:.80}") from None
    return b"".join(parts)


def _text(text: str) -> bytes:
    raw = text.encode()
    return struct.pack("<H", len(raw)) + raw


def _count(items: Sequence[object]) -> bytes:
    return struct.pack("<I", len(items))


def _sequence(kind: int, parts: Sequence[bytes]) -> bytes:
    return bytes([kind]) + _count(parts) + b"".join(parts)


def _split(pattern: str, behaviour: str = "Isolated", invert: bool = False) -> bytes:
    return b"\4" + _text(pattern) + bytes([invert, _SPLIT_BEHAVIOURS[behaviour]])


def _lacking(what: str, step: Step) -> UnsupportedError:
    return UnsupportedError(f"MNN's tokenizer lacks the {what} {step!r:.120}; write .litertlm, which has every step")


def _added(tokenizer: Tokenizer) -> Iterator[bytes]:
    yield _count(tokenizer.added)
    for token in sorted(tokenizer.added, key=lambda token: -len(token.text)):  # the longest must match first
        yield struct.pack("<I3?", token.id, token.is_special, token.strips_left, token.strips_right) + _text(token.text)


class _Steps:
    def __init__(self, note: Callable[[str], None]) -> None:
        self._note = note
        self._is_byte_level = False

    def normalizer(self, step: Step) -> bytes:
        match step:
            case {"type": "Sequence", "normalizers": parts}:
                return _sequence(4, [part for part in map(self.normalizer, parts) if part != _NOTHING])
            case {"type": "Prepend", "prepend": text}:
                return b"\2" + _text(text)
            case {"type": "Replace", "pattern": {"String": old}, "content": new}:
                return b"\3" + _text(old) + _text(new)
            case {"type": "Strip", "strip_left": left, "strip_right": right}:
                return bytes([8, left, right])
            case {"type": "NFC"}:
                self._note("the engine lacks its NFC step, so give it text whose accents are already composed")
            case _ if step:
                raise _lacking("normalizer", step)
        return _NOTHING

    def pre_tokenizer(self, step: Step) -> bytes:
        match step:
            case {"type": "Sequence", "pretokenizers": parts}:
                return _sequence(6, [part for part in map(self.pre_tokenizer, parts) if part != _NOTHING])
            case {"type": "ByteLevel", "add_prefix_space": False}:
                self._is_byte_level = True
                return bytes([1, step.get("use_regex", True)])
            case {"type": "Digits", "individual_digits": singly}:  # its own step knows only ASCII's digits
                return _split(r"\p{N}" if singly else r"\p{N}+")
            case {"type": "Metaspace", "replacement": mark}:
                return self._metaspace(step, mark)
            case {"type": "Split", "pattern": pattern, "behavior": behaviour} if behaviour in _SPLIT_BEHAVIOURS:
                return _split(pattern.get("Regex") or re.escape(pattern["String"]), behaviour, step["invert"])
            case _ if step:
                raise _lacking("pre_tokenizer", step)
        return _NOTHING

    def _metaspace(self, step: Step, mark: str) -> bytes:
        scheme = step.get("prepend_scheme", "always" if step.get("add_prefix_space", True) else "never")
        if scheme == "first":
            self._note("the engine's Metaspace step also puts a space after each special token")
        marking = b"\3" + _text(mark) + bytes([scheme != "never"])
        return _sequence(6, [marking, _split(f"{mark}[^{mark}]*")]) if step.get("split", True) else marking

    def model(self, tokenizer: Tokenizer) -> Iterator[bytes]:
        model, merges = tokenizer.steps["model"], tokenizer.merges
        if model.get("type", "BPE") != "BPE" or any(
            map(model.get, ("continuing_subword_prefix", "end_of_word_suffix"))
        ):
            raise _lacking("model", model)
        if model.get("ignore_merges"):
            self._note("the engine lacks ignore_merges, so it splits the few words that no merges lead to")
        if model.get("unk_token") and not (model.get("byte_fallback") or self._is_byte_level):
            self._note("the engine drops a character that is not in the vocabulary, where the source gives unk_token")
        yield (
            b"\0"
            + _count(tokenizer.tokens)
            + bytes([bool(model.get("byte_fallback")), 0])
            + struct.pack("<I", len(merges))
        )
        for raw, index in sorted((token.encode(), index) for index, token in enumerate(tokenizer.tokens)):
            yield struct.pack(f"<H{len(raw)}sI", len(raw), raw, index)
        ranks = np.lexsort((merges[:, 1], merges[:, 0]))
        yield np.column_stack([merges[ranks], ranks]).astype("<u4").tobytes()

    def decoder(self, step: Step) -> bytes:
        match step:
            case {"type": "Sequence", "decoders": parts}:
                return _sequence(7, list(map(self.decoder, parts)))
            case {"type": "ByteLevel"}:
                return b"\0"
            case {"type": "ByteFallback"}:
                return b"\1"
            case {"type": "Metaspace", "replacement": mark}:
                return b"\2" + _text(mark) + bytes([step.get("prepend_scheme") != "never"])
            case {"type": "Replace", "pattern": {"String": old}, "content": new}:
                return b"\5" + _text(old) + _text(new)
            case {"type": "Strip", "content": text, "start": start, "stop": stop}:
                return b"\6" + _text(text) + struct.pack("<2I", start, stop)
            case _ if step and step["type"] != "Fuse":
                raise _lacking("decoder", step)
        return b"\4"
