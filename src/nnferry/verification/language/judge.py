"""The questions that an engine's answers settle. Each gives the fault that it finds, if any."""

from __future__ import annotations

from nnferry.formats.runtime import Answers, Questions
from nnferry.ir import Array
from nnferry.ir.language import Language
from nnferry.samples.text import Encoder
from nnferry.verification.language.logits import Evaluated, distance
from nnferry.verification.language.questions import chat_prompt

_TOLERANCE = 0.005  # of a distance that no rounding of activations explains
_ROUNDING_MARGIN = 3
_SCORE_TOLERANCE = 0.1  # of the scores' spread. Kernels that round activations drift apart
_MOST_KL = {None: 0.02, "fp16": 0.02, "w8": 0.1, "w7": 0.2, "w6": 0.3, "w5": 0.5, "w4": 1.0, "w3": 2.0, "w2": 4.0}


def reading_fault(as_read: Array, source: Array) -> str | None:
    if (error := distance(as_read, source)) > _TOLERANCE:
        return f"the graph that was read differs from the source: its logits are {error:.2g} off"
    return None


def computing_fault(answers: Answers, intended: Evaluated) -> str | None:
    got = answers.logits if answers.exact_logits is None else answers.exact_logits
    limit = _TOLERANCE + _ROUNDING_MARGIN * distance(intended.rounding_logits[-len(got) :], intended.logits)
    if (error := distance(got, intended.logits)) > limit:
        return f"the engine does not compute the written graph: its logits are {error:.2g} off (limit {limit:.2g})"
    return None


def scoring_fault(answers: Answers) -> str | None:
    if not answers.score_error <= _SCORE_TOLERANCE:
        return f"the engine's scores for a text are {answers.score_error:.2g} off those of the model in the file"
    return None


def loss_fault(kl: float, mode: str | None, tolerance: float | None) -> str | None:
    limit = _MOST_KL[mode] if tolerance is None else tolerance
    advice = "; try more bits, or --calibration with some text" if mode else ""
    return None if kl <= limit else f"it loses too much: the KL divergence is {kl:.2g}, and the limit {limit:g}{advice}"


def unmatched_texts(questions: Questions, answers: Answers, encode: Encoder) -> list[str]:
    pairs = zip(questions.texts, answers.encodings, strict=True)
    return [text for text, got in pairs if list(got) != encode(text, True)]


def unmatched_chats(questions: Questions, answers: Answers, language: Language, encode: Encoder) -> int:
    """An engine starts a prompt with the tokenizer's first token, even where the template would not."""
    first = encode("", True)
    prompts = (encode(chat_prompt(language, chat) or "", False) for chat in questions.chats)
    wanted = (ids if ids[: len(first)] == first else first + ids for ids in prompts)
    return sum(list(got) != want for got, want in zip(answers.chats, wanted, strict=True))
