"""The inputs that weights are tuned on, if they are."""

from __future__ import annotations

from collections.abc import Sequence

from nnferry.ir import Graph
from nnferry.ir.language import Language
from nnferry.options import WEIGHT_MODES, QuantizeOptions
from nnferry.quantize.tuning import Probe
from nnferry.samples.dataset import Sample, evenly_spaced
from nnferry.samples.text import passage_ids, prompt_feeds, windows, within_table

_WINDOW, _MOST_WINDOWS = 256, 32  # tokens, and runs of them
_MOST_SAMPLES = 32
_MOST_ELEMENTS = 1 << 22  # of all the samples' inputs, since one layer's results are held for every sample


def text_probe(graph: Graph, language: Language, text: str | None) -> Probe:
    runs = [passage_ids(language)] if text is None else windows(text, language, _WINDOW, _MOST_WINDOWS)
    feeds = [prompt_feeds(graph, within_table(graph, ids)) for ids in runs]
    return Probe(feeds, is_typical=text is not None, is_language=True)


def sample_probe(graph: Graph, samples: Sequence[Sample], options: QuantizeOptions) -> Probe | None:
    """At 8 bits, tuning gains too little to be worth its time."""
    if options.mode not in WEIGHT_MODES:
        return None
    if not samples or options.bits == 8:
        return Probe() if options.ranges == "fitted" else None
    size = sum(array.size for array in samples[0].feeds(graph.inputs).values())
    count = min(_MOST_SAMPLES, max(1, _MOST_ELEMENTS // max(size, 1)))
    return Probe([sample.feeds(graph.inputs) for sample in evenly_spaced(samples, count)], is_typical=True)
