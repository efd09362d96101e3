"""Integer LSTM and SVDF layers, against LiteRT's integer kernels."""

import numpy as np
import pytest
from formats.tflite.reader.lite_models import Lite, litert, quant, read, saved
from support import load_file

import nnferry

BATCH, STEPS, FEATURES, CELLS = 2, 6, 3, 6


class IntegerModel(Lite):
    def __init__(self):
        super().__init__()
        self.rng = np.random.default_rng(0)

    def draw(self, shape, dtype=np.int8, limit=127):
        return self.rng.integers(-limit, limit, shape).astype(dtype)

    def weights(self, shape, scale, dtype=np.int8, limit=127):
        return self.constant(self.draw(shape, dtype, limit), quantization=quant(scale))

    def bias(self, size, limit):
        return self.weights([size], 1.0, np.int32, limit)  # the kernels ignore this scale

    def scaled(self, type, scale, zero=0, shape=(), **fields):
        return self.tensor(shape, type, quantization=quant(scale, zero), **fields)


def lstm(
    code="UNIDIRECTIONAL_SEQUENCE_LSTM",
    coupled=False,
    peepholes=False,
    norms=False,
    width=None,
    product=(1 / 128, 0),
    cell_scale=2**-11,
    input_scale=0.02,
    **fields,
):
    m = IntegerModel()

    def gates(make, count=4):
        return [None if coupled and gate == 0 else make(1 + gate / 4) for gate in range(count)]

    lead = (BATCH,) if code == "LSTM" else (STEPS, BATCH) if fields.get("time_major") else (BATCH, STEPS)
    operands = [
        m.input(m.draw((*lead, FEATURES)), "x", quantization=quant(input_scale, 5)),
        *gates(lambda k: m.weights((CELLS, FEATURES), 0.005 * k)),
        *gates(lambda k: m.weights((CELLS, width or CELLS), 0.004 * k)),
        *gates(lambda k: m.weights([CELLS], 4e-5 * k, np.int16, 32767) if peepholes else None, 3),
        *gates(lambda k: m.bias(CELLS, 10**7 if norms else 5000)),
        *([m.weights((width, CELLS), 0.005), m.bias(width, 3000)] if width else [None] * 2),
        m.scaled("INT8", 0.007, -9, (BATCH, width or CELLS), name="h", is_variable=True),
        m.scaled("INT16", cell_scale, 0, (BATCH, CELLS), name="c", is_variable=True),
        *gates(lambda k: m.weights([CELLS], 3e-5 * k, np.int16, 32767) if norms else None),
    ]
    options = "LSTM" if code == "LSTM" else "UnidirectionalSequenceLSTM", {"fused_activation_function": "TANH"} | fields
    m.output(m.op(code, *operands, out=m.scaled("INT8", 0.008, 3, name="y"), options=options))
    inner = [*(m.scaled("INT16", 5e-5 * (1 + gate)) for gate in range(4)), m.scaled("INT8", *product)]
    m.operators[0]["intermediates"] = list(map(int, inner))
    return m


def svdf():
    m = IntegerModel()
    operands = (
        m.input(m.draw((BATCH, FEATURES)), "x", quantization=quant(0.02, 5)),
        m.weights((6, FEATURES), 0.01),
        m.weights((6, 3), 2e-5, np.int16, 15000),
        m.bias(3, 10**8),
        m.scaled("INT16", 5e-5, 0, (BATCH, 18), name="h", is_variable=True),  # narrow enough to saturate
    )
    options = "SVDF", {"rank": 2, "fused_activation_function": "RELU"}
    return m.output(m.op("SVDF", *operands, out=m.scaled("INT8", 0.02, 3, name="y"), options=options))


def assert_nearly_equal(ours, theirs):
    """LiteRT's fixed-point sigmoid and tanh tip a few roundings."""
    apart = np.abs(np.int32(ours) - theirs)
    assert len(np.unique(theirs)) > 8
    assert apart.max() <= 1
    assert apart.mean() < 0.15


@pytest.mark.parametrize(
    "settings",
    [
        {"fused_activation_function": "RELU", "cell_clip": 0.7},
        {"input_scale": 0.2, "cell_scale": 2**-15, "product": (0.003, 20)},
        {"coupled": True, "peepholes": True, "norms": True},
        {"width": 4, "product": (0.003, -100), "proj_clip": 0.3, "norms": True},
        {"width": 4, "peepholes": True},
        {"width": 4, "peepholes": True, "time_major": True},
    ],
    ids=str,
)
def test_sequence_lstm(settings, tmp_path):
    m, paths = lstm(**settings), [tmp_path / "out.mnn", tmp_path / "out.tflite"]
    with saved(m) as source:
        nnferry.convert(source, paths)
    for path in paths:
        assert_nearly_equal(load_file(path, ["x"], ["y"])(m.feeds)["y"], litert(m)(m.feeds)["y"])


@pytest.mark.parametrize("target", ["mnn", "tflite"])
@pytest.mark.parametrize("build", [svdf, lambda: lstm("LSTM", width=4, peepholes=True, norms=True)])
def test_state_fed_back_gives_litert_s_stream(build, target, tmp_path):
    m, path = build(), tmp_path / f"out.{target}"
    with saved(m) as source:
        report = nnferry.convert(source, path)
    zeros = {t["name"]: t["quantization"]["zero_point"][0] for t in m.tensors if t.get("is_variable")}
    state = {x.name: np.full(x.shape, zeros[x.name], x.dtype) for x in report.inputs if x.name != "x"}
    ours, theirs = load_file(path, ["x", *state], ["y", *(f"{name}_next" for name in state)]), litert(m)
    pairs = []
    for _ in range(STEPS):
        feed = {"x": m.draw((BATCH, FEATURES))}
        results = ours(feed | state)
        pairs.append((results["y"], theirs(feed)["y"]))
        state = {name: results[f"{name}_next"] for name in state}
    assert_nearly_equal(*zip(*pairs, strict=True))


def test_an_integer_lstm_verifies(tmp_path):
    with saved(lstm(width=4, peepholes=True, norms=True)) as source:
        assert nnferry.convert(source, tmp_path / "out.mnn", verify=True).verified


def test_a_cell_scale_without_a_tanh_in_litert_is_noted():
    assert any("no tanh for a cell scale of 2^-8" in note for note in read(lstm(cell_scale=2**-8)).notes)


def test_peepholes_that_litert_would_overrun_are_refused():
    with pytest.raises(nnferry.UnsupportedError, match="more outputs than cells"):
        read(lstm(width=CELLS + 1, peepholes=True))


@pytest.mark.parametrize(("count", "message"), [(0, "needs 5 intermediate tensors"), (12, "8-bit gates")])
def test_other_intermediates_are_refused(count, message):
    m = lstm()
    m.operators[0]["intermediates"] = m.operators[0]["intermediates"][:1] * count
    with pytest.raises(nnferry.Error, match=message):
        read(m)
