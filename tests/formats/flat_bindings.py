"""Compares a schema with the Python bindings that a format's makers publish."""

import flatbuffers
import numpy as np

from nnferry.wire.flat_reader import read_root, to_tree
from nnferry.wire.flat_writer import encode

BUILDER_TYPES = {
    "?": "Bool", "b": "Int8", "B": "Uint8", "h": "Int16", "H": "Uint16", "i": "Int32", "I": "Uint32", "q": "Int64",
    "Q": "Uint64", "f": "Float32", "d": "Float64",
}  # fmt: skip


class Recorder:
    """Stands in for a builder: a generated function reveals its slot, type and default by what it calls."""

    def __getattr__(self, method):
        return lambda *arguments: setattr(self, "call", (method, *arguments))


def call_made_by(function, *arguments):
    recorder = Recorder()
    function(recorder, *arguments)
    return recorder.call


def camel(name):
    return "".join(word.capitalize() for word in name.split("_"))


def check_enums(schema, module_of):
    for name in [*schema.enums, *schema.unions]:
        official = vars(getattr(module_of(name), name))
        assert schema.enum(name).numbers == {key: value for key, value in official.items() if key[0] != "_"}, name


def check_tables(schema, module_of, retired=()):
    for name in schema.tables:
        module, table = module_of(name), schema.table(name)
        assert call_made_by(getattr(module, f"{name}Start")) == ("StartObject", table.slot_count), name
        adders = {key.removeprefix(f"{name}Add"): f for key, f in vars(module).items() if key.startswith(f"{name}Add")}
        fields = {camel(field.name): field for field in table.fields.values() if field.label not in retired}
        assert fields.keys() == adders.keys(), name
        for key, field in fields.items():
            if field.kind == "scalar":
                stored, default = BUILDER_TYPES[field.code], field.default
                default = field.enum.numbers[default] if field.enum else default
            else:
                stored, default = "UOffsetTRelative", 0
            assert call_made_by(adders[key], 1) == (f"Prepend{stored}Slot", field.slot, 1, default), field.label
            if field.kind == "numbers":
                data = encode(schema, {field.name: [1, 0, 1]}, root=name).to_bytes()
                vector = getattr(getattr(module, name).GetRootAs(data), f"{key}AsNumpy")()
                assert (vector.dtype, vector.tolist()) == (np.dtype(field.code), [1, 0, 1]), field.label


def dense_model():
    """A model in the tables that TFLite and Circle share, an input, and the answer."""
    generator = np.random.default_rng(0)
    x, weight, bias = (generator.standard_normal(shape, np.float32) for shape in ((2, 64), (8, 64), (8,)))
    operator = {
        "inputs": [0, 1, 2],
        "outputs": [3],
        "builtin_options": ("FullyConnectedOptions", {"fused_activation_function": "RELU"}),
    }
    tensors = [
        {"name": "x", "shape": x.shape},
        {"name": "weight", "shape": weight.shape, "buffer": 1},
        {"name": "bias", "shape": bias.shape, "buffer": 2},
        {"name": "y", "shape": (2, 8)},
    ]
    model = {
        "version": 3,
        "operator_codes": [{"deprecated_builtin_code": 9, "builtin_code": "FULLY_CONNECTED"}],
        "subgraphs": [{"tensors": tensors, "inputs": [0], "outputs": [3], "operators": [operator]}],
        "buffers": [{}, {"data": weight.tobytes()}, {"data": bias.tobytes()}],
    }
    return model, x, np.maximum(x @ weight.T + bias, 0)


def check_repacking(schema, model_class):
    """The official bindings read our file, and we read the file that they write back."""
    model, _, _ = dense_model()
    builder = flatbuffers.Builder()
    builder.Finish(model_class.InitFromPackedBuf(encode(schema, model).to_bytes(), 0).Pack(builder))
    repacked = to_tree(read_root(schema, bytes(builder.Output())), lists=True)
    assert repacked == to_tree(read_root(schema, encode(schema, model).to_bytes()), lists=True)
