"""What cannot be imported is refused with its reason, and never ignored."""

import re
from pathlib import Path

import pytest

from torch_npu._C import compiler
from torch_npu._C import onnx as native
from torch_npu.timing import targets

FLOAT = 1


def graph_of(*nodes, opset=21, inputs=(("x", FLOAT, [2, 3]),)):
    named = [(f"n{index}", op, "", reads, gives, given) for index, (op, reads, gives, given) in enumerate(nodes)]
    return native.Graph({"": opset}, inputs, [("y", 0, None)], [], [], named)


@pytest.mark.parametrize(
    ("node", "reason"),
    [
        (("Relu", ["x"], ["y"], {"slope": 1.0}), "its attribute 'slope' is not supported"),
        (("Relu", ["x", "x"], ["y"], {}), "its input 1, 'x', is not supported"),
        (("Relu", ["x"], ["y", "z"], {}), "its output 1, 'z', is not supported"),
        (("Relu", [], ["y"], {}), "it lacks input 0"),
        (("Relu", ["w"], ["y"], {}), "no input, initializer or earlier node gives the value 'w'"),
        (("Gelu", ["x"], ["y"], {"approximate": "cubic"}), "its approximate is 'cubic'"),
        (("Softmax", ["x"], ["y"], {"axis": 1.5}), "its attribute 'axis' is of the wrong kind"),
        (("Softmax", ["x"], ["y"], {"axis": 2}), "has no axis 2"),
        (("Cast", ["x"], ["y"], {"to": 13}), "the NPU has no uint64"),
        (("Reshape", ["x", "x"], ["y"], {}), "its input 'x' decides a shape or a setting, but depends on the data"),
        (("RandomNormalLike", ["x"], ["y"], {}), "it draws random numbers"),
        (("Loop", [], ["y"], {}), "it would never end"),
        (("Frobnicate", ["x"], ["y"], {}), "does not have this operator"),
    ],
)
def test_a_refusal_names_the_node_and_the_reason(node, reason):
    with pytest.raises(compiler.Refusal, match=rf"'n0' \({node[0]}\): .*{re.escape(reason)}"):
        native.import_graph(graph_of(node), {})


def test_an_opset_from_the_future_is_refused():
    with pytest.raises(compiler.Refusal, match="opset 99 is newer"):
        native.import_graph(graph_of(("Relu", ["x"], ["y"], {}), opset=99), {})


def test_every_refused_node_is_listed_and_no_other():
    nodes = [("Unique", ["x"], ["a"], {}), ("Relu", ["a"], ["b"], {}), ("Bernoulli", ["b"], ["y"], {})]
    with pytest.raises(compiler.Refusal) as refusal:
        native.import_graph(graph_of(*nodes), {})
    assert re.findall(r"\((\w+)\)", str(refusal.value)) == ["Unique", "Bernoulli"]


def test_a_dynamic_axis_needs_a_range():
    with pytest.raises(compiler.Refusal, match=re.escape("under the name 'x[0]'")):
        native.import_graph(graph_of(("Relu", ["x"], ["y"], {}), inputs=[("x", FLOAT, [None])]), {})


def test_a_constant_with_too_few_bytes_is_refused():
    value = native.Tensor("c", FLOAT, [1], lambda: bytes(8))
    with pytest.raises(compiler.Refusal, match="has 8 bytes, but its shape needs 4"):
        native.import_graph(graph_of(("Constant", [], ["c"], {"value": value}), ("Add", ["x", "c"], ["y"], {})), {})


REGION = """(float[n, 4] x, int64[1] count, int64[3] other) => (float[?, ?] y, float[?] z) {
    s = Shape(other) t = Concat<axis=0>(count, s) y = Reshape(x, t)
    m = ArgMax<keepdims=0>(other) r = Range(zero, m, one) z = Cast<to=1>(r) }"""


def test_a_survey_of_regions_reports_needs_where_an_export_refuses(make_file):
    file = make_file(REGION, zero=0, one=1)
    assert [bool(verdict.refusal) for verdict in file.survey()] == [False, False, True, False, True, False]
    verdicts = file.survey(binds=True)
    assert not any(verdict.refusal for verdict in verdicts)
    assert [verdict.needs for verdict in verdicts] == [[], [], ["t"], [], ["m"], []]


def test_an_input_is_needed_for_its_elements_and_not_for_its_shape(make_file):
    text = """(float[6] x, int64[1] count, int64[3] other) => (float[?, ?] y) { s = Shape(other)
        t = Concat<axis=0>(count, s) y = Reshape(x, t) }"""
    assert native.needed_inputs(make_file(text).graph) == [1]


def test_a_target_refuses_an_idiom_whole(make_file):
    text = "(float[4, 8] x, int8[4] k) => (float[4, 8] y, int8[4] z) { s = Sigmoid(x) y = Mul(x, s) z = Neg(k) }"
    verdicts = make_file(text).survey(targets.changed(targets.resolve(None), {"dtypes": ["int8"]}))
    assert ["float32" in verdict.refusal for verdict in verdicts] == [True, True, False]


def test_multiply_adds_are_counted(make_file):
    text = "(float[2, 3, 8, 8] x) => (float[2, 4, 6, 5] y) { c = Conv(x, w) y = MatMul(c, m) }"
    verdicts = make_file(text, w=(4, 3, 3, 3), m=(6, 5)).survey()
    assert [verdict.multiply_adds for verdict in verdicts] == [2 * 4 * 36 * 27, 2 * 4 * 6 * 6 * 5]


def test_the_manual_lists_every_operator():
    page = (Path(__file__).parents[3] / "docs/reference/onnx-operators.md").read_text()
    listed = set(re.findall(r"`(\w+)`", page.partition("## Refused")[0]))
    assert {name.removeprefix("com.microsoft.") for name in native.operator_names()} <= listed
