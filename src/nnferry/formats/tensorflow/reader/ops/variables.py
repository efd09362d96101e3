"""Reading and assigning variables, of TensorFlow 1's reference kind and of the resource kind."""

from __future__ import annotations

from collections.abc import Callable

from nnferry.formats.tensorflow.reader.ops.indexing import check_policy
from nnferry.formats.tensorflow.reader.ops.scattering import replace_slice
from nnferry.formats.tensorflow.reader.table import reads
from nnferry.formats.tensorflow.reader.values import Table, Variable
from nnferry.frontend.composites.tensorflow.indexing import SliceMasks, batched_gather
from nnferry.ir import BOOL, INT32, Builder, DType, Value, require

_HINTS = "dtype use_locking validate_shape validate_indices"


def _held(variable: Variable) -> Value:
    require(not isinstance(variable.value, Table), "it is given a lookup table where it needs a variable")
    assert isinstance(variable.value, Value), "the walk passes on a failed variable itself"
    return variable.value


def _store(variable: Variable, value: Value) -> Value:
    require(value.dtype == _held(variable).dtype, f"a variable of {_held(variable).type} cannot hold {value.type}")
    variable.value = value
    variable.is_assigned = True
    return value


@reads("ReadVariableOp", ignores=_HINTS)
def read_variable(b: Builder, variable: Variable) -> Value:
    return _held(variable)


@reads("VarIsInitializedOp", "IsVariableInitialized", ignores=_HINTS)
def is_initialized(b: Builder, variable: Variable) -> Value:
    return b.value(True, BOOL)


@reads("VariableShape")
def variable_shape(b: Builder, variable: Variable, *, out_type: DType = INT32) -> Value:
    return b.cast(b.shape(_held(variable)), dtype=out_type)


@reads("ResourceGather", ignores=_HINTS)
def gather(b: Builder, variable: Variable, indices: Value, *, batch_dims: int = 0) -> Value:
    if batch_dims < 0:
        batch_dims += indices.rank
    return batched_gather(b, _held(variable), indices, batch_dims, batch_dims)


@reads("ResourceGatherNd", ignores=_HINTS)
def gather_nd(b: Builder, variable: Variable, indices: Value) -> Value:
    return b.gather_nd(_held(variable), indices)


@reads("Assign", "AssignVariableOp", ignores=_HINTS)
def assign(b: Builder, variable: Variable, value: Value) -> Value:
    return _store(variable, value)


@reads("AssignAdd", "AssignAddVariableOp", ignores=_HINTS)
def assign_add(b: Builder, variable: Variable, value: Value) -> Value:
    return _store(variable, b.add(_held(variable), value))


@reads("AssignSub", "AssignSubVariableOp", ignores=_HINTS)
def assign_sub(b: Builder, variable: Variable, value: Value) -> Value:
    return _store(variable, b.sub(_held(variable), value))


@reads("StridedSliceAssign", "ResourceStridedSliceAssign")
def assign_slice(
    b: Builder,
    variable: Variable,
    begin: Value,
    end: Value,
    strides: Value,
    update: Value,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Value:
    masks = SliceMasks(begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask)
    return _store(variable, replace_slice(b, _held(variable), (begin, end, strides), masks, update))


def _scatter(name: str, by_rows: bool) -> Callable[..., Value]:
    def read(b: Builder, variable: Variable, indices: Value, updates: Value, *, bad_indices_policy: str = "") -> Value:
        check_policy(bad_indices_policy)
        held = _held(variable)
        reduction = {"Update": "none", "Sub": "add"}.get(name, name.lower())
        if by_rows:
            updates = b.broadcast_to(updates, [*indices.shape, *held.shape[1:]])
            indices = b.unsqueeze(indices, axes=[-1])
        updates = b.neg(updates) if name == "Sub" else updates
        return _store(variable, b.scatter_nd(held, indices, updates, reduction=reduction))

    return read


for _name in ("Update", "Add", "Sub", "Max", "Min"):
    reads(f"Scatter{_name}", f"ResourceScatter{_name}", ignores=_HINTS)(_scatter(_name, by_rows=True))
    reads(f"ScatterNd{_name}", f"ResourceScatterNd{_name}", ignores=_HINTS)(_scatter(_name, by_rows=False))
