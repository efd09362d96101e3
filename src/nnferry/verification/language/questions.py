"""What an engine is asked, and the words that its chat template should give."""

from __future__ import annotations

import json
import time
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NoReturn

from nnferry.errors import Error
from nnferry.formats.runtime import Questions
from nnferry.ir.language import Language
from nnferry.samples.text import Encoder

_PROMPT_TOKENS, _SEQUEL_TOKENS = 160, 64
_MOST_TEXTS, _LONGEST_TEXT = 50, 2000

_TEXTS = (
    "They'd said it's Anna's boat; WE'LL SEE.",
    "It cost 1234567.89 in 2031, or ½ of ٣٤ m².",
    "a  b   3\r\n\tc  \n\n",
    " if (x[0] >= y_2) { return -1; }",
    "Grüße, добрый день, 早上好。おはよう 🙂",
    "well... really?! ——— ###",
)
_TURNS = (("system", "Be brief."), ("user", "Which ferry is next?"), ("assistant", "The 7:45."), ("user", "Thanks!"))


def questions_on(text: str, language: Language, encode: Encoder, context: int) -> Questions:
    """The text is cut between words, so that the two parts have the tokens that the whole has."""
    share = min(1, (context - 4) / (_PROMPT_TOKENS + _SEQUEL_TOKENS))
    prompt = _start_of(text, encode, share * _PROMPT_TOKENS, most_share=0.7)
    sequel = _start_of(text[len(prompt) :], encode, share * _SEQUEL_TOKENS, most_share=1)
    if not (encode(prompt, False) and encode(sequel, False)):
        raise Error("the text to verify on is too short; give a few sentences")
    assert language.tokenizer is not None
    added = [f"a {token.text}b{token.text} c" for token in language.tokenizer.added[:3]]
    paragraphs = [part[:_LONGEST_TEXT] for part in text.split("\n\n") if part][:_MOST_TEXTS]
    messages = [{"role": role, "content": content} for role, content in _TURNS]
    chats = (messages[1:2], messages[1:], messages) if language.chat_template else ()
    wordable = [chat for chat in chats if chat_prompt(language, chat) is not None]
    texts = [*_TEXTS, *added, *paragraphs]
    return Questions(prompt, sequel, encode(prompt, True), encode(sequel, False), texts, wordable)


def _start_of(text: str, encode: Encoder, tokens: float, most_share: float) -> str:
    part = text[: int(min(tokens * 6, len(text) * most_share))]
    while len(part) > 1 and len(encode(part, False)) > tokens:
        part = part[: len(part) * 19 // 20]
    return part.rpartition(" ")[0].rstrip() or part


def chat_prompt(language: Language, chat: Sequence[Mapping[str, str]]) -> str | None:
    """As transformers words it, in Jinja's sandbox. None if the template refuses the chat, as some do a system turn."""
    from jinja2 import TemplateError
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    def refuse(message: str) -> NoReturn:
        raise TemplateError(message)

    jinja = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"])
    jinja.filters["tojson"] = partial(json.dumps, ensure_ascii=False)
    jinja.globals.update(raise_exception=refuse, strftime_now=time.strftime, **language.template_words)
    try:
        template = jinja.from_string(language.chat_template)
        return template.render(messages=chat, tools=None, documents=None, add_generation_prompt=True)
    except (TemplateError, TypeError, ValueError, LookupError, ArithmeticError):
        return None
