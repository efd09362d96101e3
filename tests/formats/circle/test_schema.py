import importlib
import pkgutil

import numpy as np
import onert
from circle_schema.v0_10 import circle as official
from formats.flat_bindings import check_enums, check_repacking, check_tables, dense_model

from nnferry.formats.circle.schema import SCHEMA
from nnferry.wire.flat_writer import encode


def module_of(name):
    return importlib.import_module(f"{official.__name__}.{name}")


def test_enums_match_the_official_bindings():
    check_enums(SCHEMA, module_of)


def test_tables_match_the_official_bindings():
    check_tables(SCHEMA, module_of, retired={"SubGraph.deprecated_data_format"})


def test_only_stablehlo_types_are_left_out():
    names = {module.name for module in pkgutil.iter_modules(official.__path__)} - {"RngAlgorithm"}
    declared = {*SCHEMA.tables, *SCHEMA.enums, *SCHEMA.unions}
    assert {name for name in names if not name.startswith("Stablehlo")} == declared


def test_files_pass_through_the_official_bindings():
    check_repacking(SCHEMA, module_of("Model").ModelT)


def test_onert_runs_a_written_file(tmp_path):
    model, x, expected = dense_model()
    path = tmp_path / "dense.circle"
    path.write_bytes(encode(SCHEMA, model).to_bytes())
    (y,) = onert.infer.session(str(path)).infer([x])
    np.testing.assert_allclose(y, expected, atol=1e-5)
