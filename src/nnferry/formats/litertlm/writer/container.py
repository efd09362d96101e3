"""The sections of a file, and the header that lists them."""

from __future__ import annotations

import json
import re
import struct
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

from nnferry.backend.chat_template import template_without_bos, with_code
from nnferry.formats.litertlm.schema import HEADER, MAGIC, METADATA, PREFIX, SECTION_ALIGNMENT, VERSION
from nnferry.ir.language import Language, Tokenizer
from nnferry.wire.flat_writer import encode
from nnferry.wire.mapped import map_file

# A checkpoint's template expects text and none. The engine gives a list of parts, and an empty list of tools.
_AS_TRANSFORMERS = """\
{%- set tools = tools or none -%}
{%- set plain = namespace(messages=[]) -%}
{%- for message in messages -%}
  {%- if message.content is defined and message.content is not none and message.content is not string -%}
    {%- set text = message.content | selectattr('type', 'eq', 'text') | map(attribute='text') | join('') -%}
    {%- set plain.messages = plain.messages + [dict(message, content=text)] -%}
  {%- else -%}
    {%- set plain.messages = plain.messages + [message] -%}
  {%- endif -%}
{%- endfor -%}
{%- set messages = plain.messages %}"""
_IS_NONE = re.compile(r"\b(is\s+(?:not\s+)?)none\b")  # which the engine would turn into "is undefined"
_NO_TEMPLATE = "{% for message in messages %}{{ message.content }}{% endfor %}"


def write_container(
    path: Path, language: Language, tokenizer: Tokenizer, context: int, write_model: Callable[[BinaryIO], object]
) -> None:
    writers: dict[str, Callable[[BinaryIO], object]] = {
        "METADATA": lambda file: file.write(_metadata(language, tokenizer, context)),
        "TOKENIZER_JSON": lambda file: file.write(_compressed(tokenizer)),
        "TFLITE_MODEL": write_model,
    }
    sections = []
    with path.open("wb") as file:
        for kind, write in writers.items():
            file.write(bytes(SECTION_ALIGNMENT - file.tell() % SECTION_ALIGNMENT))
            begin = file.tell()
            write(file)
            items = [_pair("model_type", "tf_lite_prefill_decode")] if write is write_model else []
            sections.append({"items": items, "begin": begin, "end": file.tell(), "type": kind})
        tree = {"system": {"entries": [_pair("producer", "nnferry")]}, "sections": {"objects": sections}}
        header = encode(HEADER, tree).to_bytes()
        file.seek(0)
        file.write(PREFIX.pack(MAGIC, *VERSION, PREFIX.size + len(header)) + header)


def _pair(key: str, text: str) -> dict[str, object]:
    return {"key": key, "value": ("Text", {"value": text})}


def _compressed(tokenizer: Tokenizer) -> bytes:
    text = bytes(map_file(tokenizer.path)).removeprefix(b"\xef\xbb\xbf")
    return struct.pack("<Q", len(text)) + zlib.compress(text)


def _metadata(language: Language, tokenizer: Tokenizer, context: int) -> bytes:
    words = "".join(
        f"{{%- set {name} = {json.dumps(text, ensure_ascii=False)} -%}}\n"
        for name, text in language.template_words.items()
    )
    own = with_code(template_without_bos(language, tokenizer), lambda code: _IS_NONE.sub(r"\1eq(none)", code))
    template = words + _AS_TRANSFORMERS + "{{ '' }}" + (own or _NO_TEMPLATE)
    metadata = METADATA["Metadata"](max_num_tokens=context, jinja_prompt_template=template)
    metadata.llm_model_type.generic_model.SetInParent()
    if tokenizer.bos is not None:
        metadata.start_token.token_ids.ids.append(tokenizer.bos)
    for stop in language.stops:
        metadata.stop_tokens.add().token_ids.ids.append(stop)
    return bytes(metadata.SerializeToString(deterministic=True))
