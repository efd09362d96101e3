"""LiteRT-LM, on one thread of the CPU. It shows no logits, so LiteRT runs the file's model for those."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nnferry.formats.litertlm.info import section
from nnferry.formats.runtime import Answers, Questions, Request
from nnferry.ir.types import Array

_MASKED = -1e4
_SCORED = 16  # tokens
_FLAT = 0.05  # a spread of log-probabilities, below which their rounding would count


def answer(request: Request, questions: Questions) -> Answers:
    import litert_lm
    from ai_edge_litert.interpreter import Interpreter

    net = Interpreter(model_content=section(request.path, "TFLITE_MODEL"), num_threads=1)
    prompt, sequel = list(questions.prompt_ids), questions.sequel_ids
    logits = _logits(net, prompt, sequel)
    engine = litert_lm.Engine(str(request.path), backend=litert_lm.Backend.CPU(thread_count=1), cache_dir=":nocache")
    with engine.create_session(apply_prompt_template=False) as session:
        start = time.perf_counter()
        session.run_prefill([questions.prompt])
        middle = time.perf_counter()
        (scores,) = session.run_text_scoring([questions.sequel], True).token_scores
        end = time.perf_counter()
    rates = len(questions.prompt_ids) / (middle - start), len(scores) / (end - middle)
    first = [] if engine.bos_token_id is None else [engine.bos_token_id]
    encodings = [first + engine.tokenize(text) for text in questions.texts]
    chats = [first + engine.tokenize(_rendered(engine, chat)) for chat in questions.chats]
    # To score, though not to chat, release 0.18 writes the prompt's last token over the one before.
    readings = logits, _logits(net, prompt[:-2] + prompt[-1:], sequel[:_SCORED])
    error = min(_score_error(scores, rows, sequel[:_SCORED]) for rows in readings)
    return Answers(logits, None, *rates, encodings, chats, error)


def _score_error(scores: Sequence[float], logits: Array, tokens: Sequence[int]) -> float:
    want = np.array(
        [np.logaddexp.reduce(row, dtype=float) - row[token] for row, token in zip(logits, tokens, strict=False)]
    )
    return float(np.sqrt(np.mean(np.square(np.abs(scores[: len(want)]) - want))) / (want.std() + _FLAT))


def _rendered(engine: Any, chat: Sequence[Mapping[str, str]]) -> str:
    with engine.create_conversation(messages=list(chat[:-1])) as conversation:
        return str(conversation.render_message_to_string(chat[-1]["content"]))


def _logits(net: Any, prompt: Sequence[int], sequel: Sequence[int]) -> Array:
    """As the engine does: all of the prompt but its last token is prefilled, which gives no logits."""
    prefill = net.get_signature_runner(next(key for key in net.get_signature_list() if key.startswith("prefill")))
    decode, slots = net.get_signature_runner("decode"), prefill.get_input_details()
    cache = {
        name: np.zeros(slot["shape"], slot["dtype"]) for name, slot in slots.items() if name.startswith("kv_cache")
    }
    *_, chunk, places = slots["mask"]["shape"]

    def step(runner: Any, ids: Sequence[int], start: int, length: int) -> Any:
        positions = np.arange(start, start + length, dtype=np.int32)
        mask = np.where(np.arange(places) <= positions[:, None], 0, _MASKED).astype(np.float32)[None, None]
        tokens = np.pad(np.array(ids, np.int32), (0, length - len(ids)))[None]
        results = runner(tokens=tokens, input_pos=positions, mask=mask, **cache)
        cache.update((name, results[name]) for name in cache)
        return results.get("logits")

    for start in range(0, len(prompt) - 1, chunk):
        step(prefill, prompt[:-1][start : start + chunk], start, chunk)
    rest = enumerate([prompt[-1], *sequel], len(prompt) - 1)
    return np.concatenate([step(decode, [token], position, 1)[0] for position, token in rest])
