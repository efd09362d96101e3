"""The oracle is ONNX Runtime's own recurrent kernels."""

import numpy as np
import pytest
from ops.against_numpy import check, expanded
from support import Onnx, build_graph, load_file, noise

from nnferry.errors import Error
from nnferry.ir import OPS, constant

GATES, FEATURES, HIDDEN = {"lstm": 4, "gru": 3, "rnn": 1}, 3, 4
ONNX_NAMES = {"couple_gates": "input_forget"}


def weights(op):
    rows = GATES[op] * HIDDEN
    return noise(rows, FEATURES), noise(rows, HIDDEN) / 2, noise(rows), noise(rows, seed=1), noise(3 * HIDDEN, seed=2)


def layer(op, b, x, hidden, cell, lengths, *, expand, peepholes=False, **attrs):
    weight, recurrence, bias, other_bias, peeps = map(constant, weights(op))
    rest = {
        "lstm": [b.add(bias, other_bias), hidden, cell, lengths, peeps if peepholes else None],
        "gru": [bias, other_bias, hidden, lengths],
        "rnn": [b.add(bias, other_bias), hidden, lengths],
    }[op]
    if expand:
        return expanded(b, op, x, weight, recurrence, *rest, **OPS[op].defaults | attrs)
    return b.apply(op, x, weight, recurrence, *rest, **attrs)


def onnx_layer(folder, op, x, hidden, cell, lengths, *, peepholes=False, reverse=False, activations=(), **attrs):
    weight, recurrence, bias, other_bias, peeps = weights(op)
    attrs = {ONNX_NAMES.get(name, name): value for name, value in attrs.items()}
    if activations:
        attrs["activations"] = [name for name, _, _ in activations]
        attrs |= {"activation_alpha": [activations[-1][1]], "activation_beta": [activations[-1][2]]}
    m = Onnx()
    operands = [m.input("x", x), weight[None], recurrence[None], np.append(bias, other_bias)[None], lengths]
    operands += [state if state is None else state[None] for state in (hidden, cell)[: 1 + (op == "lstm")]]
    operands += [peeps[None]] * peepholes
    direction = "reverse" if reverse else "forward"
    names = m.node(op.upper(), *operands, outputs=2 + (op == "lstm"), hidden_size=HIDDEN, direction=direction, **attrs)
    results = load_file(m.output(*names).save(folder / "oracle.onnx"), m.feeds)(m.feeds)
    return [results[names[0]][:, 0], *(results[name][0] for name in names[1:])]


def case(steps, batch):
    lengths = (steps - np.arange(batch, dtype=np.int32)) % steps + 1
    return noise(steps, batch, FEATURES), noise(batch, HIDDEN), noise(batch, HIDDEN, seed=1), lengths


@pytest.mark.parametrize("expand", [False, True])
@pytest.mark.parametrize(
    ("op", "attrs"),
    [
        ("lstm", {}),
        ("lstm", {"reverse": True, "peepholes": True, "clip": 0.7}),
        ("lstm", {"couple_gates": True}),
        ("gru", {"clip": 0.7}),
        ("gru", {"reverse": True, "linear_before_reset": True}),
        ("rnn", {"reverse": True, "clip": 0.7}),
    ],
)
def test_states_and_lengths_at_every_size(tmp_path, op, attrs, expand):
    check(
        lambda b, *values: layer(op, b, *values, expand=expand, **attrs),
        lambda *arrays: onnx_layer(tmp_path, op, *arrays, **attrs),
        *[case(*sizes) for sizes in ((5, 3), (1, 1), (2, 4))],
        shapes=[("T", "N", FEATURES), ("N", HIDDEN), ("M", HIDDEN), ("N",)],
    )


@pytest.mark.parametrize("op", GATES)
@pytest.mark.parametrize("steps", [1, 6])
@pytest.mark.parametrize("reverse", [False, True])
def test_static_layers_start_from_zeros(tmp_path, op, steps, reverse):
    check(
        lambda b, x: layer(op, b, x, None, None, None, expand=False, reverse=reverse),
        lambda x: onnx_layer(tmp_path, op, x, None, None, None, reverse=reverse),
        [noise(steps, 2, FEATURES)],
    )


@pytest.mark.parametrize(
    "name",
    ["relu", "affine", "leakyrelu", "thresholdedrelu", "scaledtanh", "hardsigmoid", "elu", "softsign", "softplus"],
)
def test_activations(tmp_path, name):
    activations = (("sigmoid", 0.0, 0.0), (name, 0.4, 0.3))
    check(
        lambda b, x: layer("gru", b, x, None, None, None, expand=False, activations=activations),
        lambda x: onnx_layer(tmp_path, "gru", x, None, None, None, activations=activations),
        [noise(3, 2, FEATURES)],
    )


@pytest.mark.parametrize("op", GATES)
def test_an_empty_sequence_keeps_its_state(op):
    x, hidden, cell, _ = case(3, 2)
    check(
        lambda b, *values: layer(op, b, *values, expand=False),
        lambda *arrays: [np.zeros((3, 2, HIDDEN)), hidden, cell][: 2 + (op == "lstm")],
        (x, hidden, cell, np.zeros(2, np.int32)),
    )


@pytest.mark.parametrize("op", GATES)
def test_the_graph_does_not_grow_with_the_sequence(op):
    def ops(steps):
        feeds = {"x": noise(steps, 2, FEATURES)}
        graph = build_graph(lambda b, x: layer(op, b, x, None, None, None, expand=True), feeds)
        return [node.op for node in graph.all_nodes()]

    assert ops(3) == ops(3000)
    assert "while" not in ops(1)


def test_a_state_of_another_batch_size_is_refused():
    feeds = {"x": noise(3, 2, FEATURES), "hidden": noise(5, HIDDEN)}
    with pytest.raises(Error, match="initial state"):
        build_graph(lambda b, x, hidden: layer("gru", b, x, hidden, None, None, expand=False), feeds)
