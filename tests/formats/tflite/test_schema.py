import numpy as np
from ai_edge_litert import schema_py_generated as official
from ai_edge_litert.interpreter import Interpreter
from formats.flat_bindings import check_enums, check_repacking, check_tables, dense_model

from nnferry.formats.tflite.schema import SCHEMA
from nnferry.wire.flat_writer import encode


def run(data, x):
    return Interpreter(model_content=data).get_signature_runner("main")(x=x)["y"]


def signed(model):
    inputs, outputs = [{"name": "x", "tensor_index": 0}], [{"name": "y", "tensor_index": 3}]
    return model | {"signature_defs": [{"signature_key": "main", "inputs": inputs, "outputs": outputs}]}


def test_enums_match_the_official_bindings():
    check_enums(SCHEMA, lambda name: official)


def test_tables_match_the_official_bindings():
    check_tables(SCHEMA, lambda name: official)


def test_only_stablehlo_tables_are_left_out():
    tables = {name for name, value in vars(official).items() if hasattr(value, "GetRootAs")}
    assert {name for name in tables if not name.startswith("Stablehlo")} == set(SCHEMA.tables)


def test_files_pass_through_the_official_bindings():
    check_repacking(SCHEMA, official.ModelT)


def test_litert_runs_a_written_file():
    model, x, expected = dense_model()
    np.testing.assert_allclose(run(encode(SCHEMA, signed(model)).to_bytes(), x), expected, atol=1e-5)


def test_litert_runs_a_file_with_an_appended_buffer():
    model, x, expected = dense_model()
    weight = model["buffers"][1]["data"]
    buffer = model["buffers"][1] = {"offset": 0, "size": len(weight)}
    buffer["offset"] = -(-encode(SCHEMA, signed(model)).nbytes // 16) * 16
    data = encode(SCHEMA, signed(model)).to_bytes().ljust(buffer["offset"], b"\0") + weight
    np.testing.assert_allclose(run(data, x), expected, atol=1e-5)
