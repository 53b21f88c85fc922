import inspect

import pytest
import torch
from torch import nn

import torch_npu
from torch_npu.compiler.fx import nodes


class Block(nn.Module):
    def __init__(self, twist=lambda x: x):
        super().__init__()
        self.layers, self.twist = nn.Sequential(nn.Linear(4, 4), nn.Dropout(), nn.Linear(4, 4)), twist
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        self.calls += 1
        hidden = self.twist(self.layers(x).relu_() + self.calls)
        hidden = hidden.sin()
        return {"scores": (hidden * 2).softmax(1), "best": hidden.max(1).values}


def compare(model):
    torch.compiler.reset()
    return torch_npu.compare(model.npu(), (torch.randn(3, 4).npu(),))


def test_runs_that_agree_have_no_divergence_and_leave_the_model_alone():
    model = Block().eval()
    comparison = compare(model)
    assert (comparison.compiled, comparison.exported, model.calls.item()) == (None, None, 0)
    assert str(comparison).count("agrees") == 2


def test_compiled_dropout_draws_what_eager_mode_does_and_so_does_a_file():
    comparison = compare(Block())
    assert (comparison.compiled, comparison.exported) == (None, None)


def test_a_file_cannot_draw_the_cpus_numbers():
    comparison = torch_npu.compare(torch.nn.Dropout(), (torch.ones(64),))
    assert "cannot draw the CPU's random numbers" in comparison.exported.reason


def test_a_mask_and_a_branch_are_compared():
    def function(x):
        return torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x.cos(), (x,))[x > 0]

    assert torch_npu.compare(function, (torch.randn(9, device="npu"),)).exported is None


@pytest.mark.filterwarnings("ignore:.*falls back to the CPU")
@pytest.mark.parametrize(
    ("function", "op"),
    [(lambda x: (x > 0).long().bincount(), "aten.bincount.default"), (lambda x: x.mode()[0], "aten.mode.default")],
)
def test_an_op_that_export_refuses_is_named_at_its_line(function, op):
    exported = torch_npu.compare(function, (torch.randn(5).npu(),)).exported
    assert (exported.op, exported.filename) == (op, __file__)
    assert "refuses" in exported.reason


def test_a_program_that_export_refuses_as_a_whole_does_not_agree():
    exported = torch_npu.compare(lambda x: x.sum() + x.shape[0] / 2, (torch.ones(2, dtype=torch.cfloat),)).exported
    assert "torch_npu.export" in exported.reason


def test_a_branch_that_only_export_takes_is_named():
    def twist(x):
        if torch.compiler.is_exporting():
            x = x + 1
        return x

    comparison = compare(Block(twist))
    assert comparison.compiled is None
    assert (comparison.exported.op, comparison.exported.source) == ("aten.add.Tensor", "x = x + 1")


def test_a_value_that_tracing_sees_differently_is_named():
    comparison = compare(Block(lambda x: x * (3 if torch.compiler.is_compiling() else 2)))
    for divergence in (comparison.compiled, comparison.exported):
        assert (divergence.op, divergence.filename) == ("aten.mul.Tensor", __file__)
        assert "as traced" in divergence.reason


def test_a_wrong_lowering_is_named(monkeypatch):
    name_of = nodes.table_name
    monkeypatch.setattr(nodes, "table_name", lambda *op: "cos" if name_of(*op) == "sin" else name_of(*op))
    comparison = compare(Block())
    for divergence in (comparison.compiled, comparison.exported):
        assert (divergence.node, divergence.source) == ("sin", "hidden = hidden.sin()")
        assert divergence.lineno == inspect.getsourcelines(Block.forward)[1] + 3
    assert "The compiled run diverges at sin (aten.sin.default)" in str(comparison)


def test_a_function_with_keyword_arguments_is_compared():
    x = torch.randn(3).npu()
    assert torch_npu.compare(lambda x, y: x.add_(y), (x,), {"y": x + 1}).exported is None
    with pytest.raises(TypeError, match="tuple"):
        torch_npu.compare(torch.sin, x)


def test_many_comparisons_do_not_exhaust_dynamo():
    def twist(x):
        return x + 1 if torch.compiler.is_compiling() else x

    with torch._dynamo.config.patch(recompile_limit=1):
        assert all(torch_npu.compare(twist, (torch.ones((2,) * rank).npu(),)).compiled for rank in range(3))


def test_a_builtin_takes_an_argument_that_has_a_history():
    comparison = torch_npu.compare(torch.relu, (torch.randn(3, requires_grad=True).npu() * 2,))
    assert (comparison.compiled, comparison.exported) == (None, None)


def test_a_failure_to_export_is_given_at_its_line():
    comparison = compare(Block(lambda x: x if x.sum() > 0 else -x))
    assert comparison.compiled is None
    assert "torch.export raised" in comparison.exported.reason
    assert "x.sum() > 0" in comparison.exported.source
