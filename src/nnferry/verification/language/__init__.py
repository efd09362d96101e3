"""Verify a language model on its engine. As for any quantised file, faults are judged apart from the loss."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from nnferry.backend.half.limits import LARGEST
from nnferry.findings import LanguageMeasures, Verification
from nnferry.formats.base import Format
from nnferry.formats.runtime import Answers, Questions, Request
from nnferry.ir import Array, Graph, Model
from nnferry.ir.language import Language
from nnferry.report import TargetReport
from nnferry.samples.text import PASSAGE, Encoder, encoder, prompt_feeds, within_table
from nnferry.source import Source
from nnferry.verification.engines import EVALUATOR
from nnferry.verification.language import judge
from nnferry.verification.language.logits import divergence, evaluate
from nnferry.verification.language.questions import questions_on
from nnferry.verification.worker import RunError, Worker

_ASSUMED_MODE = "w4"  # of a file that we have not just written


@dataclass(frozen=True)
class EngineFile:
    path: Path
    format: Format
    report: TargetReport
    graph: Graph | None = None  # as it was quantised, if we have just written it

    @property
    def context(self) -> int | None:
        return self.format.load("info").read_context(self.path) if self.format.has_fixed_context else None

    @property
    def mode(self) -> str | None:
        return (
            _ASSUMED_MODE if self.graph is None else self.report.compression.mode if self.report.compression else None
        )


def verify_on_engine(
    source: Source, model: Model, file: EngineFile, text: str | None, tolerance: float | None
) -> Verification:
    runtime, language = file.format.runtime, model.language
    assert language is not None
    result = Verification("not verified", runtime.title)
    if not (runtime.is_installed and find_spec("tokenizers") and find_spec("jinja2")):
        result.reason = f"{runtime.title}, tokenizers and Jinja are not all installed: {runtime.install_command}"
        return result
    encode = encoder(language.tokenizer)
    questions = questions_on(text or PASSAGE, language, encode, file.context or language.context)
    ids = [*questions.prompt_ids, *questions.sequel_ids]
    if ids != within_table(model.graph, ids):
        result.reason = "its tokenizer gives tokens that its table of embeddings lacks"
        return result
    result.samples = [{model.graph.inputs[0].name or "": (1, len(ids))}]
    result.measured_on = f"{len(ids)} tokens of {'your' if text else 'a built-in'} text"
    with Worker() as worker:
        try:
            answers = worker.answer(Request(file.format.package, file.path, ()), questions)
        except RunError as error:
            result.status, result.reason = "failed", f"{runtime.title} cannot run it: {error}"
            return result
        framework, problem = _reference(source, model.graph, ids, worker)
    result.reference = EVALUATOR if framework is None else source.format.runtime.title

    as_read = evaluate(model.graph, ids)
    want = as_read.logits if framework is None else framework
    faults = [judge.reading_fault(as_read.logits, want), judge.scoring_fault(answers)]
    if file.graph:
        rounds = answers.exact_logits is None and file.mode not in (None, "fp16")
        faults.append(judge.computing_fault(answers, evaluate(file.graph, ids, with_rounding=rounds)))
    faults += _measure(result, file, language, encode, questions, answers, want)
    assert result.language is not None
    faults.append(judge.loss_fault(result.language.kl, file.mode, tolerance))
    result.reason = next(filter(None, faults), "")
    result.status = "failed" if result.reason else "not verified" if problem else "verified"
    if result.status == "not verified":
        result.reason = f"it matches {EVALUATOR}, but {problem}"
    (size, layer), half = as_read.loudest, file.format.half_precision
    if half and size > LARGEST:
        file.report.notes.append(half.warning(f"{layer} reaches {size:.3g}, beyond float16's 65504"))
    return result


def _reference(source: Source, graph: Graph, ids: Sequence[int], worker: Worker) -> tuple[Array | None, str]:
    """The logits of the source's framework, or why there are none."""
    runtime, feeds, name = source.format.runtime, prompt_feeds(graph, ids), graph.output_names[0]
    if not runtime.is_installed:
        return None, f"{runtime.title} is not installed; install it with: {runtime.install_command}"
    try:
        return worker.run(Request(source.format.package, source.path, tuple(feeds), (name,)), feeds)[name][0], ""
    except RunError as error:
        return None, f"{runtime.title} cannot run the source: {str(error).splitlines()[0]}"


def _measure(
    result: Verification,
    file: EngineFile,
    language: Language,
    encode: Encoder,
    questions: Questions,
    answers: Answers,
    want: Array,
) -> list[str]:
    """Gives the faults in wording. A difference that a note on the tokenizer has foretold is only a warning."""
    texts = judge.unmatched_texts(questions, answers, encode)
    chats = judge.unmatched_chats(questions, answers, language, encode)
    result.language = LanguageMeasures(
        kl=divergence(answers.logits, want),
        top1_agreement=float(np.mean(answers.logits.argmax(-1) == want[-len(answers.logits) :].argmax(-1))),
        prefill_rate=answers.prefill_rate,
        decode_rate=answers.decode_rate,
        texts=len(questions.texts),
        matched_texts=len(questions.texts) - len(texts),
        chats=len(questions.chats),
        matched_chats=len(questions.chats) - chats,
    )
    if language.chat_template and not questions.chats:
        result.warnings.append("Jinja cannot apply its chat template, so that was not checked")
    problems = [f"its tokenizer differs from the source's on {texts[0][:60]!r}"] if texts else []
    problems += ["it words a chat otherwise than the source's template does"] if chats else []
    if texts and any(note.startswith("tokenizer:") for note in file.report.notes):
        result.warnings += problems
        return []
    return problems
