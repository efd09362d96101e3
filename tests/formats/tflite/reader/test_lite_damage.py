"""A damaged file ends in our own error."""

import copy

import numpy as np
import pytest
from formats.tflite.reader.lite_models import Lite, read, saved, single
from formats.tflite.reader.test_lite_control import accumulator, network
from formats.tflite.reader.test_lite_custom import DETECTOR, detector
from formats.tflite.reader.test_lite_operators import CASES
from formats.tflite.reader.test_lite_recurrent import lstm, svdf
from formats.tflite.reader.test_lite_weights import quantized_conv, sparse
from support import noise

import nnferry
from nnferry.errors import Error, InvalidModelError, UnsupportedError

ODD_NUMBERS = [0, 1, -1, 2, 3, -7, 64, 2**31 - 1]
TYPES = ["FLOAT32", "INT32", "INT8", "BOOL", "INT64", "FLOAT16", "STRING", "INT4", "COMPLEX64", "UINT8"]


def chain():
    m = Lite()
    return m.output(m.op("NEG", m.op("ADD", m.input(noise(2, 3)), noise(3), options=("Add", {}))))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda m: m.operators[0].update(inputs=[0, 9]), "tensor 9, which does not exist"),
        (lambda m: m.operators[0].update(inputs=[0, 3]), "cycle"),
        (lambda m: m.operators[0].update(inputs=[0]), "input 1 is missing"),
        (lambda m: m.operators[0].update(opcode_index=7), "has code 7"),
        (lambda m: m.operators[1].update(outputs=[2]), "defined twice"),
        (lambda m: m.operators[0].update(builtin_options=("SoftmaxOptions", {"beta": 1.0})), "SoftmaxOptions"),
        (lambda m: m.operators[0]["builtin_options"][1].update(fused_activation_function=9), "does not exist"),
        (lambda m: m.tensors[1].update(shape=[2, 3]), "takes 24 bytes, but its buffer holds 12"),
        (lambda m: m.tensors[1].update(buffer=0), "has no data"),
        (lambda m: m.tensors[1].update(buffer=5), "no buffer 5"),
        (lambda m: m.tensors[0].update(shape=[2**31 - 1] * 3), "no tensor can have the shape"),
        (lambda m: m.tensors[0].update(shape=[2, 4]), "do not broadcast"),
    ],
)
def test_the_fault_is_named(damage, message):
    m = chain()
    damage(m)
    with pytest.raises(InvalidModelError, match=message):
        read(m)


def test_an_option_that_is_not_acted_on_is_refused():
    options = ("FakeQuant", {"min": -1.0, "max": 1.0, "num_bits": 8, "narrow_range": True})
    with pytest.raises(UnsupportedError, match="narrow_range"):
        read(single("FAKE_QUANT", noise(3), options=options))


def models():
    m, y = quantized_conv()
    composed = [
        network(),
        accumulator(True),
        lstm(norms=True),
        lstm(),
        svdf(),
        sparse(),
        detector(DETECTOR),
        m.output(y),
    ]
    return composed + [single(code, *inputs, **settings) for code, inputs, settings in CASES.values()]


def mutated(model, rng):
    """Change one thing that the tables say, and keep them well-formed."""
    m = copy.copy(model)
    m.subgraphs, m.buffers = copy.deepcopy((model.subgraphs, model.buffers), {id(model.schema): model.schema})
    graph = m.subgraphs[rng.integers(len(m.subgraphs))]
    tensor, operator = (items[rng.integers(len(items))] for items in (graph.tensors, graph.operators))
    odd, choice = int(rng.choice(ODD_NUMBERS)), rng.integers(6)
    if choice == 0:
        tensor["type"] = str(rng.choice(TYPES))
    elif choice == 1:
        tensor["shape"] = [int(rng.choice([odd, size, size])) for size in [1, *tensor["shape"]]][rng.integers(3) :]
    elif choice == 2:
        side = operator[rng.choice(["inputs", "inputs", "outputs"])]
        place = rng.integers(len(side) + 1)
        side[place : place + 1] = [int(rng.integers(-1, len(graph.tensors)))] * rng.integers(3)
    elif choice == 3 and (fields := operator.get("builtin_options", (None, {}))[1]):
        name = rng.choice(list(fields))
        fields[name] = type(fields[name])(odd) if isinstance(fields[name], int | float) else fields[name]
    elif choice == 4 and tensor["type"] == "INT32" and "buffer" in tensor:
        numbers = np.frombuffer(m.buffers[tensor["buffer"]]["data"], np.int32).copy()
        numbers[rng.integers(len(numbers))] = odd
        m.buffers[tensor["buffer"]]["data"] = numbers.tobytes()
    else:
        tensor["shape_signature"] = [int(rng.choice([-1, size])) for size in tensor["shape"]]
    return m


def test_mutated_tables_are_read_or_refused():
    rng, refused = np.random.default_rng(0), 0
    for model in models() * 3:
        try:
            read(mutated(model, rng))
        except Error:
            refused += 1
    assert refused > 75


def test_mutated_bytes_are_converted_or_refused(tmp_path):
    rng, refused = np.random.default_rng(0), 0
    for model in models()[:8] * 12:
        data = bytearray(model.to_bytes())
        for place in rng.integers(8, len(data), 3):
            data[place] = rng.integers(256)
        try:
            with saved(bytes(data)) as source:
                nnferry.convert(source, tmp_path / "out.mnn")
        except Error:
            refused += 1
    assert refused > 30
