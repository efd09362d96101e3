"""Write the file: settings, the tokenizer, and one model whose two signatures share their weights."""

from __future__ import annotations

from pathlib import Path

from nnferry.backend.decoder import language_of, note_post_processor
from nnferry.backend.naming import unique_names
from nnferry.backend.quant_support import Scheme, Weight
from nnferry.errors import UsageError
from nnferry.formats.base import FileFacts
from nnferry.formats.litertlm.writer.container import write_container
from nnferry.formats.litertlm.writer.graph import DEVICE, with_fixed_sizes
from nnferry.formats.tflite import writer as tflite
from nnferry.formats.tflite.schema import SCHEMA
from nnferry.formats.tflite.writer.emitter import Emitter
from nnferry.formats.tflite.writer.integer_operands import resolve_operands
from nnferry.formats.tflite.writer.quantized_tensors import QuantizedSerializer
from nnferry.ir import Graph, Model, Value
from nnferry.options import QuantizeOptions, WriteOptions

TARGET = DEVICE.target

_PREFILLED = 128  # tokens in one step
_USUAL_CONTEXT = 2048  # every step attends to the whole cache, so a longer one is slower


def _scheme_for(weight: Weight, bits: int, options: QuantizeOptions) -> Scheme:
    """Without blocks, 4 bits would run outside XNNPACK. A table is stored as the head is, which may share it."""
    scheme = tflite.QUANTIZATION.scheme_for(weight._replace(kind="dense"), bits, options)
    return scheme if scheme.block or options.block_size == 0 else Scheme(8)


QUANTIZATION = tflite.QUANTIZATION._replace(modes=("fp16", "w8", "w4"), scheme_for=_scheme_for, reads_tables=True)


def lower(graph: Graph, options: WriteOptions) -> None:
    """Each signature is lowered by itself, as it is written."""


def write(model: Model, path: Path, options: WriteOptions) -> FileFacts:
    graph = model.graph
    language, tokenizer = language_of(model)
    note_post_processor(graph, tokenizer)
    context = options.context or min(language.context, _USUAL_CONTEXT)
    if context > language.context:
        raise UsageError(f"--context may be at most {language.context:,}, which is the model's own")
    graph.note(f"a chat can hold {context:,} tokens; --context changes that")

    prefilled = min(_PREFILLED, context)
    places = context + prefilled  # a last, padded step of prefilling must not be pushed back over earlier tokens
    graphs = {
        f"prefill_{prefilled}": with_fixed_sizes(graph, prefilled, places, has_logits=False),
        "decode": with_fixed_sizes(graph, 1, places, has_logits=True),
    }
    mains = {}
    names: dict[Value, str] = {}
    for key, fixed in graphs.items():
        tflite.lower_for(DEVICE, fixed, options)
        mains[key] = Emitter(TARGET).subgraph(fixed)
        resolve_operands(mains[key], "all" if options.approximate else "none")
        names |= unique_names(fixed)
        for note in fixed.notes:
            graph.note(note)
    serializer = QuantizedSerializer(SCHEMA, names, lambda size: 1)
    write_container(path, language, tokenizer, context, lambda file: serializer.write_signatures(mains, file))
    return FileFacts(serializer.operator_count)
