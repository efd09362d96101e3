"""Which tensors are the converted model's inputs and outputs, and what they are called."""

from __future__ import annotations

import re
from typing import NamedTuple

from nnferry.errors import Error, InvalidModelError, unknown_name
from nnferry.formats.tensorflow.reader.frames import structure_control_flow
from nnferry.formats.tensorflow.reader.model import Source
from nnferry.formats.tensorflow.reader.nodes import Function, SourceNode, Tensor, origin, reachable, tensor_name
from nnferry.options import ReadOptions

PLACEHOLDERS = ("Placeholder", "PlaceholderV2")

_NO_OUTPUT = re.compile(
    r"NoOp|Assert|Print|Save|Restore|MergeV2Checkpoints|Placeholder|\w*Summary|(Ref)?(Switch|Enter|NextIteration)"
    r"|Tensor(Array|List)(?!Gather|Stack|Read|GetItem|Concat)|VarIsInit|IsVariableInit|InitializeTable|LookupTableImp"
)


class Interface(NamedTuple):
    """`routine` takes `inputs` and gives `outputs`, in order. It may not need every input."""

    function: Function
    inputs: dict[str, Tensor]
    outputs: list[str]
    kept: frozenset[str]  # the inputs that stay even if nothing reads them


def choose_interface(source: Source, options: ReadOptions) -> Interface:
    program = source.program
    declared = {key: endpoint.tensor for key, endpoint in source.outputs.items()}
    if not declared and not options.outputs:
        declared = _ends(source)
    program.expand([step for step, _ in declared.values()] if source.signature else program.top_level)
    outputs = {
        short_name(name): declared.get(name) or find_tensor(source, name) for name in options.outputs
    } or declared
    program.expand(step for step, _ in outputs.values())

    signature = {key: endpoint.tensor for key, endpoint in source.inputs.items()}
    named = {short_name(name): find_tensor(source, name) for name in options.inputs}
    cuts = {name: tensor for name, tensor in named.items() if name not in signature}
    inputs = {key: tensor for key, tensor in signature.items() if tensor not in cuts.values()} | cuts
    taken = set(inputs.values())
    if len(taken) < len(inputs):
        raise Error(f"two of the inputs {', '.join(inputs)} are the same tensor")
    placeholders = [step for step in program.top_level if step.op in PLACEHOLDERS and (step, 0) not in taken]
    inputs |= {step.name: (step, 0) for step in placeholders if step.name not in inputs}
    if not source.signature:
        places = {step: place for place, step in enumerate(program.steps.values())}
        inputs = dict(sorted(inputs.items(), key=lambda item: (places[item[1][0]], item[1][1])))

    fed = {step for step, _ in inputs.values()}
    parameters = {tensor: position for position, tensor in enumerate(inputs.values())}
    function = Function(parameters, list(outputs.values()), includes=lambda step: step not in fed)
    structure_control_flow(function)
    is_whole = not cuts and outputs == declared
    return Interface(function, inputs, list(outputs), frozenset([*named, *(signature if is_whole else ())]))


def short_name(name: str) -> str:
    return name.removesuffix(":0")


def find_tensor(source: Source, name: str) -> Tensor:
    """By signature key or by name. For a tensor inside a call, the end of its name will do if no other ends so."""
    if endpoint := source.inputs.get(name) or source.outputs.get(name):
        return endpoint.tensor
    program = source.program
    if (tensor := program.tensor(name)) is not None:
        return tensor
    node, colon, position = name.partition(":")
    top_level = set(program.top_level)
    matches = [full for full, step in program.steps.items() if full.endswith(f"/{node}") and step not in top_level]
    if len(matches) == 1 and (tensor := program.tensor(matches[0] + colon + position)) is not None:
        return tensor
    if len(matches) > 1:
        raise Error(f"{name} could be any of {', '.join(matches[:5])}; give the whole name")
    raise unknown_name(name, [*source.inputs, *source.outputs, *program.steps])


def _ends(source: Source) -> dict[str, Tensor]:
    """A frozen graph names no outputs, so they are the results that depend on an input and that nothing reads."""
    steps = source.program.top_level
    readers: dict[SourceNode, list[SourceNode]] = {step: [] for step in steps}
    for step in steps:
        for other, _ in step.inputs:
            readers[other].append(step)
    awaited = {other for step in steps for other in step.after}
    _check_complete(source, readers)
    starts = [step for step in steps if step.op.startswith("Placeholder")] or [s for s in steps if not s.inputs]
    fed = set(reachable(starts, readers.__getitem__))
    ends = [step for step in steps if step in fed and not readers[step] and step not in awaited and _is_output(step)]
    ends = [step for step in ends if not _is_spare(step)] or ends[-1:]
    # TensorFlow 2 marks a function's results like this.
    marked = [step for step in steps if re.fullmatch(r"Identity(_\d+)?", step.name) and not readers[step]]
    if source.graph_def.versions.producer > 100 and any(step in marked for step in ends):
        ends = marked
    if not ends:
        raise Error(f"{source.path} has no evident output: it is truncated, or its outputs need naming with --output")
    tensors = [(step, position) for step in ends for position in range(_result_count(step))]
    return {tensor_name(tensor): tensor for tensor in tensors}


def _check_complete(source: Source, readers: dict[SourceNode, list[SourceNode]]) -> None:
    """A file cut between two nodes still parses. Its writer would have put `library` or `versions` last."""
    last, graph_def = source.program.top_level[-1], source.graph_def
    is_closed = graph_def.HasField("library") or graph_def.HasField("versions")
    if not is_closed and not readers[last] and origin((last, 0))[0].op == "Const":
        raise InvalidModelError(
            f"{source.path} seems truncated: it ends in the constant {last.name}, which nothing reads. "
            "If it is whole, name its outputs with --output"
        )


def _is_output(step: SourceNode) -> bool:
    return not (_NO_OUTPUT.match(step.op) or step.assigns or origin((step, 0))[0].op in ("Switch", "RefSwitch"))


def _is_spare(step: SourceNode) -> bool:
    """TensorFlow gives every variable of a loop a way out, whether or not anything reads it."""
    source = origin((step, 0))[0]
    return step.op in ("Exit", "RefExit") or (step.op == "Identity" and step.name.startswith(f"{source.name}/Identity"))


def _result_count(step: SourceNode) -> int:
    if step.op in ("TopK", "TopKV2", "Unique", "UniqueV2"):
        return 2
    if step.op == "CombinedNonMaxSuppression":
        return 4
    for name in ("num_split", "num", "Tout", "T"):
        if name in step.attrs and (count := step.attrs[name].i or len(step.attrs[name].list.type)) > 0:
            return int(min(count, 1024))
    return 1
