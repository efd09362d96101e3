"""MNN's engine for language models, on one thread of the CPU."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from nnferry.formats.runtime import Answers, Questions, Request
from nnferry.ir.types import Array


def answer(request: Request, questions: Questions) -> Answers:
    exact = _logits(_engine(request, memory="high", precision="high"), questions)[0]
    engine = _engine(request)
    logits, prefill_rate, decode_rate = _logits(engine, questions)
    encodings = [engine.tokenizer_encode(text) for text in questions.texts]
    chats = [engine.tokenizer_encode(engine.apply_chat_template(list(chat))) for chat in questions.chats]
    return Answers(logits, exact, prefill_rate, decode_rate, encodings, chats)


def _engine(request: Request, **settings: str) -> Any:
    from MNN.llm import LlmStatus, create

    engine = create(str(request.path / "config.json"))
    engine.set_config({"backend_type": "cpu", "thread_num": 1, "reuse_kv": False, **settings})
    engine.load()
    if engine.context.status != LlmStatus.RUNNING:
        raise RuntimeError("the engine cannot load it")
    return engine


def _logits(engine: Any, questions: Questions) -> tuple[Array, float, float]:
    """It gives a row for every token only in a first step, and only if asked. So the prompt is run twice."""

    def forward(ids: Sequence[int]) -> Array:
        result = engine.forward(list(ids))
        return np.array(result.read()).reshape(-1, result.shape[-1])

    def prefill(all_logits: bool) -> Array:
        engine.set_config({"all_logits": all_logits})
        engine.reset()
        return forward(questions.prompt_ids)

    rows = [prefill(all_logits=True)]
    start = time.perf_counter()
    prefill(all_logits=False)
    middle = time.perf_counter()
    rows += [forward([token]) for token in questions.sequel_ids]
    end = time.perf_counter()
    return (
        np.concatenate(rows),
        len(questions.prompt_ids) / (middle - start),
        len(questions.sequel_ids) / (end - middle),
    )
