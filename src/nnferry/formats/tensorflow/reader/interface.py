"""Which tensors are the converted model's inputs and outputs, and what they are called."""

from __future__ import annotations

import re

from nnferry.errors import Error, InvalidModelError, unknown_name
from nnferry.formats.tensorflow.reader.frames import structure_control_flow
from nnferry.formats.tensorflow.reader.model import Source
from nnferry.formats.tensorflow.reader.nodes import Function, SourceNode, Tensor, origin, reachable, tensor_name
from nnferry.options import ReadOptions
from nnferry.support.record import Record

PLACEHOLDERS = ("Placeholder", "PlaceholderV2")

_NO_OUTPUT = re.compile(
    r"NoOp|Assert|Print|Save|Restore|MergeV2Checkpoints|Placeholder|\w*Summary|(Ref)?(Switch|Enter|NextIteration)"
    r"|Tensor(Array|List)(?!Gather|Stack|Read|GetItem|Concat)|VarIsInit|IsVariableInit|InitializeTable|LookupTableImp"
)


class Interface(Record):
    """`function` takes `inputs` and gives `outputs`, in order. It may not need every input."""

    function: Function
    inputs: dict[str, Tensor]
    outputs: list[str]
    kept: frozenset[str]  # the inputs that stay even if nothing reads them


def choose_interface(source: Source, options: ReadOptions) -> Interface:
    program = source.program
    declared = {key: endpoint.tensor for key, endpoint in source.outputs.items()}
    if not declared and not options.outputs:
        declared = _ends(source)
    program.expand([node for node, _ in declared.values()] if source.signature else program.top_level)
    outputs = {
        short_name(name): declared.get(name) or find_tensor(source, name) for name in options.outputs
    } or declared
    program.expand(node for node, _ in outputs.values())

    signature = {key: endpoint.tensor for key, endpoint in source.inputs.items()}
    named = {short_name(name): find_tensor(source, name) for name in options.inputs}
    cuts = {name: tensor for name, tensor in named.items() if name not in signature}
    inputs = {key: tensor for key, tensor in signature.items() if tensor not in cuts.values()} | cuts
    taken = set(inputs.values())
    if len(taken) < len(inputs):
        raise Error(f"two of the inputs {', '.join(inputs)} are the same tensor")
    placeholders = [node for node in program.top_level if node.op in PLACEHOLDERS and (node, 0) not in taken]
    inputs |= {node.name: (node, 0) for node in placeholders if node.name not in inputs}
    if not source.signature:
        places = {node: place for place, node in enumerate(program.nodes.values())}
        inputs = dict(sorted(inputs.items(), key=lambda item: (places[item[1][0]], item[1][1])))

    fed = {node for node, _ in inputs.values()}
    parameters = {tensor: position for position, tensor in enumerate(inputs.values())}
    function = Function(parameters, list(outputs.values()), includes=lambda node: node not in fed)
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
    ending, colon, position = name.partition(":")
    top_level = set(program.top_level)
    matches = [full for full, node in program.nodes.items() if full.endswith(f"/{ending}") and node not in top_level]
    if len(matches) == 1 and (tensor := program.tensor(matches[0] + colon + position)) is not None:
        return tensor
    if len(matches) > 1:
        raise Error(f"{name} could be any of {', '.join(matches[:5])}; give the whole name")
    raise unknown_name(name, [*source.inputs, *source.outputs, *program.nodes])


def _ends(source: Source) -> dict[str, Tensor]:
    """A frozen graph names no outputs, so they are the results that depend on an input and that nothing reads."""
    nodes = source.program.top_level
    readers: dict[SourceNode, list[SourceNode]] = {node: [] for node in nodes}
    for node in nodes:
        for other, _ in node.inputs:
            readers[other].append(node)
    awaited = {other for node in nodes for other in node.after}
    _check_complete(source, readers)
    starts = [node for node in nodes if node.op.startswith("Placeholder")] or [
        node for node in nodes if not node.inputs
    ]
    fed = set(reachable(starts, readers.__getitem__))
    ends = [node for node in nodes if node in fed and not readers[node] and node not in awaited and _is_output(node)]
    ends = [node for node in ends if not _is_spare(node)] or ends[-1:]
    # TensorFlow 2 marks a function's results like this.
    marked = [node for node in nodes if re.fullmatch(r"Identity(_\d+)?", node.name) and not readers[node]]
    if source.graph_def.versions.producer > 100 and any(node in marked for node in ends):
        ends = marked
    if not ends:
        raise Error(f"{source.path} has no evident output: it is truncated, or its outputs need naming with --output")
    tensors = [(node, position) for node in ends for position in range(_result_count(node))]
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


def _is_output(node: SourceNode) -> bool:
    return not (_NO_OUTPUT.match(node.op) or node.assigns or origin((node, 0))[0].op in ("Switch", "RefSwitch"))


def _is_spare(node: SourceNode) -> bool:
    """TensorFlow gives every variable of a loop a way out, whether or not anything reads it."""
    source = origin((node, 0))[0]
    return node.op in ("Exit", "RefExit") or (node.op == "Identity" and node.name.startswith(f"{source.name}/Identity"))


def _result_count(node: SourceNode) -> int:
    if node.op in ("TopK", "TopKV2", "Unique", "UniqueV2"):
        return 2
    if node.op == "CombinedNonMaxSuppression":
        return 4
    for name in ("num_split", "num", "Tout", "T"):
        if name in node.attrs and (count := node.attrs[name].i or len(node.attrs[name].list.type)) > 0:
            return int(min(count, 1024))
    return 1
