"""Protobuf's text format (prototxt, pbtxt).

    document = parse_text(SCHEMA, "NetParameter", map_file(path), str(path), keep_unknown=True)
    for layer in document.root.layer:
        unknown_fields(layer)  # [] or ["pooling_param.my_option (line 40)", ...]

The result is the same kind of `Document` as `parse_binary` gives.
"""

from __future__ import annotations

import codecs
import re
from typing import Any

from google.protobuf import text_format

from nnferry.errors import InvalidModelError
from nnferry.wire.proto_read import MAX_DEPTH, Document, note_unknown_field
from nnferry.wire.proto_schema import Message, Schema

_MAX_COMPLAINT = 200


def parse_text(
    schema: Schema, name: str, data: bytes | memoryview, source: str, *, keep_unknown: bool = False
) -> Document:
    """Parse `data` as the message `name`. `source` says in errors what the data is, usually by its path.

    A field that the schema lacks is an error, unless `keep_unknown` leaves it for `unknown_fields` to list.
    """
    root = schema[name]()
    parser = _Parser(keep_unknown)
    try:
        parser.ParseLines(_lines(data, source), root)
    except (text_format.ParseError, ValueError, RecursionError) as error:
        line = (error.GetLine() if isinstance(error, text_format.ParseError) else None) or parser.line()
        raise InvalidModelError(f"{source}, line {line}: {_explain(error)}") from error
    return Document(root)


def _lines(data: bytes | memoryview, source: str) -> list[str]:
    wide = bytes(data[:2]) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    try:
        # A stray byte becomes protobuf's own escape for it: exact in a literal, and harmless in a comment.
        text = str(data, "utf-16") if wide else str(data, "utf-8-sig", "backslashreplace")
    except UnicodeDecodeError as error:
        raise InvalidModelError(f"{source} is damaged or truncated: it is not valid UTF-16") from error
    return re.split(r"\r*\n|\r", text)


def _explain(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return f"it nests more than {MAX_DEPTH} levels deep"
    # The library leads with the position and a copy of the line, which can hold a whole tensor.
    complaint = re.sub(r"^\d+(:\d+)? : ('.*?': (?=[A-Z'0-9]))?", "", str(error))
    if "codec can't" in complaint:
        return "the text is not UTF-8"
    return complaint if len(complaint) <= _MAX_COMPLAINT else complaint[:_MAX_COMPLAINT] + "..."


class _Parser(text_format._Parser):  # type: ignore[misc]
    """The library's public functions either stop at an unknown field or drop it without trace."""

    def __init__(self, keep_unknown: bool) -> None:
        super().__init__()
        self._keep_unknown = keep_unknown
        self._tokens: Any = None
        self._depth = 0

    def line(self) -> int:
        return 1 if self._tokens is None else int(self._tokens.ParseError("").GetLine())

    def _MergeField(self, tokenizer: Any, message: Message) -> None:
        self._tokens = tokenizer
        name = tokenizer.token
        if self._depth > MAX_DEPTH:
            raise RecursionError
        if self._keep_unknown and name not in message.DESCRIPTOR.fields_by_name:
            note_unknown_field(message, f"{'extension' if name == '[' else name} (line {self.line()})")
            self._SkipField(tokenizer, message.DESCRIPTOR.full_name)
            return
        self._depth += 1
        super()._MergeField(tokenizer, message)
        self._depth -= 1
