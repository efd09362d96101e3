"""Compare inner tensors on the target's real runtime, and find where a difference begins."""

from __future__ import annotations

import itertools
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress

import numpy as np

from nnferry.findings import Divergence, Layer
from nnferry.ir import Array, Graph, Value
from nnferry.ir.types import Tensors
from nnferry.samples.metrics import Expected, is_quantized
from nnferry.verification.engines import Evaluator, Subject
from nnferry.verification.tolerances import EXACT
from nnferry.verification.trials import Trial
from nnferry.verification.worker import RunError

# What converters append to the name of a tensor that they rearrange; the last is MNNConvert's.
_SUFFIX = re.compile(r"[@#][^@#]*$|___tr4.*$")
_FUSED_STEPS = 8
_MOST_PERMUTED_AXES = 5


def layer_errors(graph: Graph, source: Subject, file: Subject, trial: Trial) -> list[Layer]:
    """Every named tensor of the source, in order, with its error if the file has it. RunError if it cannot be run."""
    values = _named_values(graph)
    twins: dict[str, list[str]] = {}
    renamed = {own: name for name, own in file.outputs.items()}
    for own in file.engine.tensor_names():
        name = renamed.get(own) or _source_name(own, values)
        if name in values and name not in trial.random:
            twins.setdefault(name, []).append(own)
    if not twins:
        return []
    got = file.inner(trial.feeds(), [own for group in twins.values() for own in group])
    want = _source_tensors(graph, source, trial, values)
    return [_layer(name, value, want, {own: got[own] for own in twins.get(name, ())}) for name, value in values.items()]


def first_divergence(
    graph: Graph, layers: Sequence[Layer], outputs: Collection[str], tolerance: float
) -> Divergence | None:
    """The earliest differing tensor that leads to one of these outputs with no agreeing tensor on the way."""
    values = _named_values(graph)
    by_value = {values[layer.name]: layer for layer in layers}
    compared = {value for value, layer in by_value.items() if layer.target_name is not None}
    agreeing = {value for value in compared if (error := by_value[value].error) is not None and error <= tolerance}
    suspects = _upstream([values[name] for name in outputs if name in values], agreeing) & (compared - agreeing)
    first = next((value for value in by_value if value in suspects), None)
    if first is None:
        return None
    hidden = _upstream([first], compared - {first}) - {first}
    return Divergence(by_value[first], tuple(layer for value, layer in by_value.items() if value in hidden))


def _named_values(graph: Graph) -> dict[str, Value]:
    """Computed values in running order. An output goes by its public name as well as its own."""
    public: dict[Value, list[str]] = {}
    for value, name in zip(graph.outputs, graph.output_names, strict=True):
        public.setdefault(value, []).append(name)
    computed = (value for node in graph for value in node.outputs)
    return {name: value for value in computed for name in [value.name, *public.get(value, ())] if name}


def _source_name(name: str, known: Collection[str]) -> str:
    while name not in known and (shorter := _SUFFIX.sub("", name)) != name:
        name = shorter
    return name


def _source_tensors(graph: Graph, source: Subject, trial: Trial, names: Collection[str]) -> Tensors:
    expected = trial.expected()
    for engine in (source.engine, Evaluator(graph)):
        with suppress(RunError):
            if shown := [name for name in engine.tensor_names() if name in names and name not in expected]:
                return engine.run(trial.feeds(), list(dict.fromkeys(shown))) | expected
    return expected


def _upstream(starts: Sequence[Value], barriers: Collection[Value]) -> set[Value]:
    pending = [value for value in starts if value not in barriers]
    found = set(pending)
    while pending:
        if (node := pending.pop().producer) is not None:
            fresh = [
                value for value in node.inputs if value is not None and value not in found and value not in barriers
            ]
            found.update(fresh)
            pending += fresh
    return found


def _layer(name: str, value: Value, want: Mapping[str, Array], twins: Mapping[str, Array]) -> Layer:
    assert value.producer is not None
    node = value.producer.source
    if name not in want or not twins:
        return Layer(name, node, want[name].shape if name in want else None)
    # A fused operator may carry the name of its first step, or of its operand, though it holds its last result.
    errors: list[tuple[float, str]] = []
    for reference in (want[step] for step in [name, *_successors(value)] if step in want):
        alike = {own: array for own, array in twins.items() if array.size == reference.size}
        errors += [(_error(array, reference, is_quantized(value)), own) for own, array in alike.items()]
        if errors and min(errors)[0] <= EXACT:
            break
    if not errors and name not in twins:
        return Layer(name, node, want[name].shape)
    error, own = min(errors) if errors else (None, name)
    return Layer(name, node, want[name].shape, own, twins[own].shape, error)


def _successors(value: Value) -> list[str]:
    """The nearest values computed from this one alone, with constants."""
    found = [value]
    for known in found:
        for node in known.users:
            is_local = all(operand is None or operand.is_constant or operand in found for operand in node.inputs)
            if is_local and len(found) <= _FUSED_STEPS:
                found += [result for result in node.outputs if result not in found]
    return [step.name for step in found[1:] if step.name]


def _error(got: Array, want: Array, quantized: bool) -> float:
    """The smallest error over the layouts that could explain the file's shape."""
    errors = []
    for arranged in _arrangements(want, got.shape):
        numbers = _rescaled(got, arranged) if want.dtype.kind == "f" and got.dtype.kind in "iu" else got
        errors.append(Expected(arranged, quantized=quantized).error(numbers))
    return min(errors)


def _arrangements(array: Array, shape: tuple[int, ...]) -> Iterator[Array]:
    yield array.reshape(shape)
    array, sizes = array.squeeze(), tuple(size for size in shape if size != 1)
    if array.ndim <= _MOST_PERMUTED_AXES:
        views = [array.transpose(perm) for perm in itertools.permutations(range(array.ndim))][1:]
        matching = [view for view in views if view.shape == sizes]
        yield from (view.reshape(shape) for view in (matching if matching or array.shape == sizes else views))


def _rescaled(steps: Array, real: Array) -> Array:
    """A quantised tensor as real numbers, by the increasing straight line that fits them best."""
    x, y = steps.astype(np.float64), np.nan_to_num(real.astype(np.float64), posinf=0, neginf=0)
    slope = max(0.0, float(np.mean((x - x.mean()) * y) / x.var())) if x.size and x.var() else 0.0
    return np.asarray((x - x.mean()) * slope + y.mean()) if x.size else x
