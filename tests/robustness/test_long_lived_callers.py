"""A program that converts from many threads, or goes on running afterwards."""

import gc
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import noise, single_op

import nnferry
from nnferry.formats.onnx.schema import SCHEMA
from nnferry.wire import mapped


@pytest.fixture
def source(tmp_path):
    return single_op("MatMul", noise(1, 64), constants=[noise(64, 64)]).save(tmp_path / "m.onnx")


def test_eight_threads_write_the_same_file(source, tmp_path):
    paths, interval = [tmp_path / f"{index}.mnn" for index in range(48)], sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda path: nnferry.convert(source, path, quantize="w8"), paths))
    finally:
        sys.setswitchinterval(interval)
    assert len({path.read_bytes() for path in paths}) == 1 and gc.isenabled()


def test_the_classes_of_nested_messages_are_never_collected():
    kind = type(SCHEMA["ModelProto"]().graph.input.add().type)
    assert kind in SCHEMA._classes.values()


def test_mapped_files_are_closed_when_a_call_ends(source, tmp_path):
    def refused():
        with pytest.raises(nnferry.Error) as caught:
            nnferry.convert(source, tmp_path / "m.mnn", quantize="w8", keep_float="absent")
        return caught

    calls = [
        lambda: nnferry.convert(source, tmp_path / "m.mnn", quantize="w8", verify=True),
        lambda: nnferry.verify(source, tmp_path / "m.mnn"),
        lambda: nnferry.inspect(source),
        refused,
    ]
    earlier = set(mapped._OPEN_MAPS)
    for call in calls:
        result = call()
        assert result and set(mapped._OPEN_MAPS) <= earlier
