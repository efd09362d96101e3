"""MNN publishes no Python bindings, so its runtime is the reference."""

import MNN
import numpy as np
import pytest

from nnferry.formats.mnn.schema import SCHEMA
from nnferry.wire.flat_reader import read_root, to_tree
from nnferry.wire.flat_writer import encode


def op(kind, main, inputs, output):
    return {"type": kind, "main": main, "inputIndexes": inputs, "outputIndexes": [output]}


def input_op(shape):
    return op("Input", ("Input", {"dims": shape, "dformat": "NCHW"}), None, 0)


def run(tmp_path, net, x):
    path = tmp_path / "net.mnn"
    path.write_bytes(encode(SCHEMA, net).to_bytes())
    module = MNN.nn.load_module_from_file(str(path), ["x"], ["y"])
    (y,) = module.forward([MNN.expr.const(x, x.shape, MNN.expr.NCHW, MNN.expr.float)])
    return y.read().copy()


def filled(name, depth=0):
    """A table with every field set, to values whose sizes disturb the alignment of what follows."""
    tree = {}
    for field in SCHEMA.table(name).fields.values():
        if field.kind == "scalar" and field.type not in SCHEMA.unions:
            tree[field.name] = field.default
        elif field.kind in ("string", "strings"):
            tree[field.name] = field.name if field.kind == "string" else [field.name]
        elif field.kind == "numbers":
            tree[field.name] = [field.enum.names[1] if field.enum else 1] * 3
        elif field.kind in ("table", "tables") and depth < 3:
            child = filled(field.type, depth + 1)
            tree[field.name] = child if field.kind == "table" else [child]
    return tree


def test_net_reaches_every_declared_type():
    reached, pending = set(), ["Net"]
    while pending:
        name = pending.pop()
        if name not in reached and name in {*SCHEMA.tables, *SCHEMA.enums, *SCHEMA.unions}:
            reached.add(name)
            pending += SCHEMA.unions.get(name, "").split()
            pending += [field.type for field in SCHEMA.table(name).fields.values()] if name in SCHEMA.tables else []
    assert reached == {*SCHEMA.tables, *SCHEMA.enums, *SCHEMA.unions}
    assert set(SCHEMA.unions["OpParameter"].split()) <= set(SCHEMA.tables)


def test_mnn_runs_a_written_convolution(tmp_path):
    generator = np.random.default_rng(0)
    x, weight, bias = (generator.standard_normal(shape, np.float32) for shape in ((1, 32, 3, 3), (16, 32), (16,)))
    common = {"inputCount": 32, "outputCount": 16, "relu": True}
    ops = [
        input_op(x.shape),
        op("ConvertTensor", ("TensorConvertInfo", {"dest": "NC4HW4"}), [0], 1),
        op("Convolution", ("Convolution2D", {"common": common, "weight": weight, "bias": bias}), [1], 2),
        op("ConvertTensor", ("TensorConvertInfo", {"dest": "NCHW"}), [2], 3),
    ]
    y = run(tmp_path, {"oplists": ops, "tensorName": ["x", "packed", "convolved", "y"]}, x)
    expected = np.maximum(np.einsum("nchw,oc->nohw", x, weight) + bias[:, None, None], 0)
    np.testing.assert_allclose(y, expected, atol=1e-5)


def test_every_parameter_table_passes_the_runtime_verifier(tmp_path):
    # FusedLinearParam is newer than MNN 3.6.1, whose verifier refuses a union member that it does not know.
    names = [name for name in SCHEMA.unions["OpParameter"].split() if name != "FusedLinearParam"]
    ops = [{"main_type": name, "main": filled(name), "outputIndexes": [0]} for name in names]
    net = filled("Net") | {"oplists": ops}
    data = encode(SCHEMA, net).to_bytes()
    assert to_tree(read_root(SCHEMA, data), lists=True) == net

    # Creating an interpreter verifies the file without running it.
    path = tmp_path / "all.mnn"
    path.write_bytes(data)
    MNN.Interpreter(str(path))
    path.write_bytes(data[:-8])
    with pytest.raises(Exception, match="failed"):
        MNN.Interpreter(str(path))


def test_reads_a_file_that_mnn_wrote(tmp_path):
    path = tmp_path / "saved.mnn"
    x = MNN.expr.placeholder([1, 2, 4, 4], MNN.expr.NC4HW4)
    MNN.expr.save([MNN.expr.relu(MNN.expr.avg_pool(x, [2, 3], [1, 2]), 0.25)], str(path))
    source, pool, relu = to_tree(read_root(SCHEMA, path.read_bytes()), lists=True)["oplists"]
    assert (source["type"], source["main"]["dims"]) == ("Input", [1, 2, 4, 4])
    assert (pool["type"], pool["main"]["type"]) == ("Pooling", "AVEPOOL")
    assert [pool["main"][key] for key in ("kernelX", "kernelY", "strideX", "strideY")] == [2, 3, 1, 2]
    assert (relu["type"], relu["main_type"], relu["main"]) == ("ReLU", "Relu", {"slope": 0.25})
