import json

import pytest
from support import ALL_SUFFIXES, ALL_TARGETS, Onnx, noise

import nnferry
from nnferry.cli import main


@pytest.fixture
def files(tmp_path):
    m = Onnx()
    y = m.Conv(m.input("x", noise(1, 3, 8, 8), [1, 3, "H", "W"]), noise(8, 3, 3, 3), name="first")
    paths = [tmp_path / f"o{suffix}" for suffix in ALL_SUFFIXES]
    nnferry.convert(m.output(y).save(tmp_path / "m.onnx"), paths)
    return list(map(str, paths))


def test_every_format_is_timed_on_the_same_shape(files, capsys):
    assert main(["bench", *files, "--input", "x:1x3x20x24", "--threads", "2", "--seconds", "0", "--json"]) == 0
    found = {each["format"]: each for each in json.loads(capsys.readouterr().out)["files"]}
    assert list(found) == list(ALL_TARGETS)
    for each in found.values():
        assert each["inputs"] == {"x": [1, 3, 20, 24]}
        assert 0 < each["spread_ms"][0] <= each["latency_ms"] <= each["spread_ms"][1]
        assert each["runs"] >= 5 and each["peak_mb"] > 0
    assert "Convolution" in found["mnn"]["operator_types"] and "Conv" in found["onnx"]["operator_types"]


def test_the_table_and_an_unknown_input(files, capsys):
    assert main(["bench", files[0], "--seconds", "0"]) == 0
    heading, row, *_ = capsys.readouterr().out.splitlines()
    assert "peak memory" in heading and row.startswith(files[0])
    assert main(["bench", files[0], "--input", "y:1x3"]) == 1
