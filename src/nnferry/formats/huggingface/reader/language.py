"""What a chat needs besides the graph: the tokenizer, the chat template, and the tokens that end an answer."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from nnferry.errors import InvalidModelError
from nnferry.formats.huggingface.reader.config import Config, Settings, read_json
from nnferry.formats.huggingface.reader.description import Decoder
from nnferry.formats.huggingface.reader.tokenizer import read_tokenizer
from nnferry.ir.language import Language
from nnferry.support.text import read_text

_WORDS = ("bos_token", "eos_token", "unk_token", "pad_token")
_TURN_ENDS = (
    "<end_of_turn>",
    "<|im_end|>",
    "<|eot_id|>",
    "<|end|>",
)  # some checkpoints name theirs only in the template
_TRAINING_MARKS = re.compile(
    r"(\{%-?)\s*(?:end)?generation\s*(-?%\})"
)  # they write nothing, and only transformers has them


def read_language(folder: Path, config: Config, decoder: Decoder) -> Language:
    if not (folder / "tokenizer.json").exists():
        return Language(decoder.context)
    tokenizer = read_tokenizer(folder / "tokenizer.json")
    settings = _optional(folder / "special_tokens_map.json") | _optional(folder / "tokenizer_config.json")
    words = {key: text for key in _WORDS if (text := _word(settings.get(key)))}
    template = _TRAINING_MARKS.sub(r"\1 if false %}{% endif \2", _template(folder, settings))
    ends = {words.get("eos_token"), *(end for end in _TURN_ENDS if end in template)}
    stops = [
        *_ids(Settings(_optional(folder / "generation_config.json"), "generation_config.json")),
        *_ids(config),
        *(index for index, text in enumerate(tokenizer.tokens) if text in ends),
    ]
    try:
        "".join([template, *words.values()]).encode()
    except UnicodeEncodeError:
        raise InvalidModelError("its chat template or special tokens are not valid Unicode") from None
    return Language(decoder.context, tokenizer, template, words, list(dict.fromkeys(stops)))


def _optional(path: Path) -> dict[str, Any]:
    return read_json(path) if path.exists() else {}


def _word(token: Any) -> str:
    text = token.get("content") if isinstance(token, dict) else token
    return text if isinstance(text, str) else ""


def _ids(settings: Settings) -> list[int]:
    given = settings.values.get("eos_token_id")
    ids = given if isinstance(given, list) else [] if given is None else [given]
    return [Settings({"eos_token_id": item}, "the configuration").count("eos_token_id", least=0) for item in ids]


def _template(folder: Path, settings: dict[str, Any]) -> str:
    if (path := folder / "chat_template.jinja").exists():
        return read_text(path)
    given = settings.get("chat_template") or _optional(folder / "chat_template.json").get("chat_template") or ""
    if isinstance(given, list):  # of named ones
        named = (item.get("template") for item in given if isinstance(item, dict) and item.get("name") == "default")
        given = next(named, None)
    if not isinstance(given, str):
        raise InvalidModelError("its chat_template is not text, or has no default")
    return given
