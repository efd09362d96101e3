"""Fused recurrent layers and their state, against LiteRT."""

import itertools

import numpy as np
import pytest
from formats.tflite.reader.lite_models import Lite, check, litert, read, saved
from support import assert_close, load_file, noise, op_names

import nnferry

BATCH, FEATURES, CELLS = 2, 3, 4


def drawn():
    seeds = itertools.count()
    return lambda *shape: noise(*shape, seed=next(seeds))


def lstm_tensors(draw, *, coupled=False, peepholes=False, width=None, diagonal=False):
    def gates(*shape, count=4):
        return [None if coupled and gate == 0 else draw(*shape) for gate in range(count)]

    return [
        *gates(CELLS, FEATURES),
        *(gates(CELLS) if diagonal else gates(CELLS, width or CELLS)),
        *(gates(CELLS, count=3) if peepholes else [None] * 3),
        *gates(CELLS),
        *([draw(width, CELLS), draw(width)] if width else [None] * 2),
    ]


def lstm(code="UNIDIRECTIONAL_SEQUENCE_LSTM", steps=5, norms=False, variant=(), **fields):
    m, draw, variant = Lite(), drawn(), dict(variant)
    shape = (steps, BATCH) if fields.get("time_major") else (BATCH, steps)
    x = m.input(draw(*((BATCH,) if code == "LSTM" else shape), FEATURES), "x")
    states = m.variable(BATCH, variant.get("width", CELLS), name="h"), m.variable(BATCH, CELLS, name="c")
    scales = [draw(CELLS) if norms and (gate or not variant.get("coupled")) else None for gate in range(4)]
    options = (
        "LSTM" if code == "LSTM" else "UnidirectionalSequenceLSTM",
        {"fused_activation_function": "TANH"} | fields,
    )
    return m.output(m.op(code, x, *lstm_tensors(draw, **variant), *states, *scales, options=options))


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"time_major": True, "fused_activation_function": "RELU"},
        {"fused_activation_function": "RELU6"},
        {"variant": {"coupled": True, "peepholes": True}},
        {"variant": {"coupled": True, "peepholes": True, "width": 2}, "proj_clip": 0.5, "norms": True},
        {"variant": {"diagonal": True}, "diagonal_recurrent_tensors": True},
        {"norms": True},
        {"cell_clip": 0.4},
        {"cell_clip": 0.4, "steps": 1},
    ],
    ids=str,
)
def test_sequence_lstm(settings):
    check(lstm(**settings))


def test_a_cell_clip_that_cannot_be_reached_keeps_the_lstm_whole():
    assert "lstm" in op_names(read(lstm(cell_clip=10.0, steps=10)))
    assert "lstm" not in op_names(read(lstm(cell_clip=10.0, steps=11)))


# LiteRT's answer varies from run to run if merged outputs are batch-major.
@pytest.mark.parametrize(("merge", "time_major", "extra"), [(1, 1, None), (0, 1, "joined"), (0, 0, "backward")])
def test_bidirectional_lstm(merge, time_major, extra):
    m, draw = Lite(), drawn()
    shape = (5, BATCH, FEATURES) if time_major else (BATCH, 5, FEATURES)
    layers = [*lstm_tensors(draw), *lstm_tensors(draw, peepholes=True)]
    states = [m.variable(BATCH, CELLS) for _ in range(4)]
    weights = [draw(CELLS, FEATURES) if extra == "joined" else None for _ in range(8)]
    operands = m.input(draw(*shape)), *layers, *states, extra and m.input(draw(*shape)), *weights
    fields = {"fused_activation_function": "TANH", "merge_outputs": bool(merge), "time_major": bool(time_major)}
    options, out = ("BidirectionalSequenceLSTM", fields), ["FLOAT32"] * (2 - merge)
    check(m.output(*m.op("BIDIRECTIONAL_SEQUENCE_LSTM", *operands, out=out, options=options)))


def rnn_tensors(m, draw, name=None):
    return draw(CELLS, FEATURES), draw(CELLS, CELLS), draw(CELLS), m.variable(BATCH, CELLS, name=name)


@pytest.mark.parametrize("activation", ["NONE", "RELU", "RELU6", "RELU_N1_TO_1", "TANH", "SIGN_BIT"])
def test_sequence_rnn(activation):
    m, draw = Lite(), drawn()
    operands = m.input(draw(BATCH, 4, FEATURES)), *rnn_tensors(m, draw)
    options = ("SequenceRNN", {"fused_activation_function": activation})
    check(m.output(m.op("UNIDIRECTIONAL_SEQUENCE_RNN", *operands, options=options)))


@pytest.mark.parametrize(("merge", "has_extra"), [(True, False), (False, True)])
def test_bidirectional_rnn(merge, has_extra):
    m, draw = Lite(), drawn()
    extra = [m.input(draw(BATCH, 4, 2)), draw(CELLS, 2), draw(CELLS, 2)] if has_extra else [None] * 3
    operands = m.input(draw(BATCH, 4, FEATURES)), *rnn_tensors(m, draw), *rnn_tensors(m, draw), *extra
    options = ("BidirectionalSequenceRNN", {"fused_activation_function": "TANH", "merge_outputs": merge})
    check(m.output(*m.op("BIDIRECTIONAL_SEQUENCE_RNN", *operands, out=["FLOAT32"] * (2 - merge), options=options)))


def rnn_step():
    m, draw = Lite(), drawn()
    x = m.input(draw(BATCH, FEATURES), "x")
    return m.output(m.op("RNN", x, *rnn_tensors(m, draw, "h"), options=("RNN", {"fused_activation_function": "TANH"})))


def svdf():
    m, draw = Lite(), drawn()
    operands = (
        m.input(draw(BATCH, FEATURES), "x"),
        draw(6, FEATURES),
        draw(6, 3),
        draw(3),
        m.variable(BATCH, 18, name="h"),
    )
    return m.output(m.op("SVDF", *operands, options=("SVDF", {"rank": 2, "fused_activation_function": "RELU"})))


@pytest.mark.parametrize("target", ["mnn", "tflite", "onnx"])
@pytest.mark.parametrize(
    ("build", "pins"),
    [(rnn_step, {}), (svdf, {}), (lambda: lstm("LSTM"), {}), (lstm, {"h": (BATCH, CELLS), "c": (BATCH, CELLS)})],
)
def test_state_fed_back_gives_litert_s_stream(build, pins, target, tmp_path):
    m = build()
    with saved(m) as source:
        report = nnferry.convert(source, tmp_path / f"out.{target}", inputs=pins)
    state = {x.name: np.zeros(x.shape, np.float32) for x in report.inputs if x.name != "x"}
    outputs = [m.name(m.outputs[0]), *(f"{name}_next" for name in state)]
    assert state
    assert [y.name for y in report.outputs] == outputs
    ours, theirs = load_file(tmp_path / f"out.{target}", ["x", *state], outputs), litert(m)
    for seed in range(4):
        feed = {"x": noise(*m.feeds["x"].shape, seed=seed)}
        results = ours(feed | state)
        assert_close(results, theirs(feed))
        state = {name: results[f"{name}_next"] for name in state}


def test_a_sequence_layer_keeps_the_interface_and_says_that_it_starts_at_zero():
    graph = read(lstm())
    assert [x.name for x in graph.inputs] == ["x"]
    assert len(graph.outputs) == 1
    assert "starts at zero" in graph.notes[0]
