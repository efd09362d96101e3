"""Find the lists that only stack a loop's results, as those of tf.map_fn and of recurrent layers do.

Stacking fails unless all the elements have one shape, so such a list need not keep their sizes.
"""

from __future__ import annotations

from nnferry.formats.tensorflow.reader.attributes import attribute
from nnferry.formats.tensorflow.reader.nodes import Function, SourceNode, Tensor, origin


def only_stacks(function: Function, loop: SourceNode, position: int) -> bool:
    """Does each iteration write a new element of this variable, which nothing reads until it is stacked?"""
    condition, body = loop.functions
    write = origin(body.results[position], body.parameters)[0]
    if write.op != "TensorListSetItem" or len(write.inputs) != 3 or not _counts(body, write.inputs[1]):
        return False
    return (
        _parameter_readers(body, position) == [write]
        and not _parameter_readers(condition, position)
        and not body.readers((write, 0))
        and sum(origin(result, body.parameters)[0] is write for result in body.results) == 1
        and all(origin(result, function.parameters) != (loop, position) for result in function.results)
        and all(reader.op == "TensorListStack" for reader in function.readers((loop, position)))
    )


def _parameter_readers(function: Function, position: int) -> list[SourceNode]:
    return [node for tensor, at in function.parameters.items() if at == position for node in function.readers(tensor)]


def _counts(body: Function, index: Tensor) -> bool:
    """Is this a variable to which each iteration adds 1?"""
    index = origin(index, body.parameters)
    if index not in body.parameters:
        return False
    update = origin(body.results[body.parameters[index]], body.parameters)[0]
    if update.op not in ("Add", "AddV2") or len(update.inputs) != 2:
        return False
    counter, (step, _) = (origin(tensor, body.parameters) for tensor in update.inputs)
    return counter == index and step.op == "Const" and list(attribute(step, "value", "TensorProto").int_val) == [1]
