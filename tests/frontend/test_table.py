"""The operator table that every reader uses."""

from __future__ import annotations

import numpy as np
import pytest

from nnferry import InvalidModelError, UnsupportedError, custom_operator
from nnferry.formats.onnx.reader.table import OnnxOperator
from nnferry.formats.torch.reader.overloads import Overload, Table
from nnferry.frontend.table import Operator, OpTable
from nnferry.ir import Value, constant

X = constant(np.ones(2, np.float32))


def scaled(b, x: Value, bias: Value | None, *, factor: float, offset: float = 0.5, ctx):
    return [x, bias, factor, offset, ctx]


def other(b, x: Value):
    return x


def test_absent_inputs_defaults_and_the_context_are_filled_in():
    assert Operator(scaled).call(None, [X], {"factor": 2.0}, "context") == [X, None, 2.0, 0.5, "context"]
    assert Operator(other).call(None, [X], {}, "context") == [X]


@pytest.mark.parametrize(
    ("inputs", "attributes", "error", "message"),
    [
        ([X], {"factor": 1, "mode": 1}, UnsupportedError, "the attribute mode is not supported"),
        ([X], {"factor": 1, "ctx": 1}, UnsupportedError, "the attribute ctx is not supported"),
        ([X], {}, InvalidModelError, "its attribute factor is missing"),
        ([], {"factor": 1}, InvalidModelError, "its input 0 is missing"),
        ([X, X, X], {"factor": 1}, InvalidModelError, "it takes at most 2 inputs, but has 3"),
        ([X, "text"], {"factor": 1}, InvalidModelError, "its input 1 must be a Value"),
    ],
)
def test_a_node_that_does_not_fit_the_signature_is_refused(inputs, attributes, error, message):
    with pytest.raises(error, match=message):
        Operator(scaled).call(None, inputs, attributes)


def test_a_second_registration_is_an_error():
    table = OpTable()
    table.registers(["Scale"], Operator)(scaled)
    with pytest.raises(ValueError, match=r"Scale is read twice: by .*scaled and by .*other"):
        table.registers(["Scale"], Operator)(other)
    assert table.find("Scale").function is scaled


def test_an_opset_has_one_reader():
    table = OpTable()
    table.add("Scale", OnnxOperator(scaled, since=1, inputs_since=0))
    table.add("Scale", OnnxOperator(other, since=7, inputs_since=0))
    with pytest.raises(ValueError, match="Scale is read twice"):
        table.add("Scale", OnnxOperator(scaled, since=7, inputs_since=0))


def test_overloads_must_share_a_module_since_their_order_matters():
    table = Table()
    table("scale")(scaled)
    table("scale")(other)
    assert [overload.function for overload in table.versions("scale")] == [scaled, other]
    for function in (other, custom_operator):
        with pytest.raises(ValueError, match="scale is read twice"):
            table.add("scale", Overload(function, None))


def test_a_dialect_overrides_and_sees_what_its_base_gains_later():
    base = OpTable()
    dialect = OpTable(base=base)
    dialect.add("A", Operator(other))
    base.registers(["A", "B"], Operator)(scaled)
    assert [dialect[name].function for name in dialect.names()] == [other, scaled]
    assert base["A"].function is scaled


def test_a_miss_asks_the_plugins():
    custom_operator("caffe", "OnlyInThisTest")(other)
    assert OpTable(plugins="caffe").find("OnlyInThisTest").function is other
    assert OpTable(plugins="onnx").find("OnlyInThisTest") is None
    assert OpTable().find("OnlyInThisTest") is None
