"""Which of eager mode's roundings to a half type compiled code keeps."""

import pytest
import torch
import torch.nn.functional as F

import torch_npu

pytestmark = pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)


def draw(dtype, *shapes):
    torch.manual_seed(0)
    return [torch.randn(shape).to(dtype).npu() for shape in shapes]


def compiled(function, *arguments, **options):
    return torch.compile(function, backend="npu", options=options)(*arguments)


def normalised(x, weight, bias, shortcut, groups=1):
    return F.batch_norm(F.conv2d(x, weight, groups=groups), bias, bias * 0 + 1, shortcut, bias)


MATRICES = (5, 9, 24), (16, 24), (16,), (5, 9, 16)
SKIPPED = {
    "activation": (lambda x, weight, bias, _: F.gelu(F.linear(x, weight, bias)), MATRICES),
    "shortcut": (lambda x, weight, bias, shortcut: shortcut + F.linear(x, weight, bias), MATRICES),
    "through views": (lambda x, weight, _, gate: (x @ weight.T).mT[1:] * gate.mT[1:], MATRICES),
    "two products": (lambda x, weight, bias, _: F.linear(x, weight, bias) - x @ weight.T.flip(0), MATRICES),
    "normalisation": (normalised, [(2, 8, 6, 6), (16, 8, 3, 3), (16,), (16,)]),
    "a run of ops": (
        lambda *tensors: F.hardswish(F.silu(normalised(*tensors))) * 3,
        [(2, 8, 6, 6), (16, 8, 1, 1), (16,), (16,)],
    ),
    "depthwise": (lambda *tensors: normalised(*tensors, groups=16), [(2, 16, 6, 6), (16, 1, 3, 3), (16,), (16,)]),
}


@pytest.mark.parametrize("case", SKIPPED)
def test_the_ops_after_a_product_take_its_sums_unrounded(case, dtype):
    function, shapes = SKIPPED[case]
    tensors = draw(dtype, *shapes)
    rounded_once = function(*(tensor.float() for tensor in tensors)).to(dtype)
    assert torch.equal(compiled(function, *tensors), rounded_once)
    # The third call finds the run of ops compiled.
    eager = [function(*tensors).cpu() for _ in range(3)]
    assert not torch.equal(eager[0], rounded_once.cpu())
    assert torch.equal(eager[0], eager[2])
    assert torch.equal(compiled(function, *tensors, disabled_passes=["skip_roundings"]).cpu(), eager[0])


KEPT = {
    "an output": lambda y, other: torch.stack([y, y * other]),
    "two readers": lambda y, other: y.sigmoid() * (y + other),
    "a reduction too": lambda y, _: y - y.amax(-1, keepdim=True),
    "a step": lambda y, other: y.floor() + other,
    "a quotient that is rounded": lambda y, other: torch.div(y, other.abs() + 0.01, rounding_mode="floor"),
    "a truncated quotient": lambda y, other: torch.div(y, other.abs() + 0.01, rounding_mode="trunc"),
    "decimals": lambda y, _: y.round(decimals=1),
    "a comparison": lambda y, other: torch.isclose(y, other.round(), rtol=0, atol=1),
    "a conversion": lambda y, other: y.float() * other,
    "a norm": lambda y, _: F.layer_norm(y, y.shape[-1:]),
    "ops after a step": lambda y, other: y.floor() * other + other,
}


@pytest.mark.parametrize("case", KEPT)
def test_other_roundings_stay(case, dtype):
    def function(x, weight, bias, other):
        return KEPT[case](F.linear(x, weight, bias), other)

    tensors = draw(dtype, *MATRICES)
    assert torch.equal(compiled(function, *tensors), function(*tensors))


def test_a_rounding_that_the_program_asks_for_stays(dtype):
    def function(x, weight, bias, other):
        return F.linear(x.float(), weight.float(), bias.float()).to(dtype) * other

    tensors = draw(dtype, *MATRICES)
    assert torch.equal(compiled(function, *tensors), function(*tensors))


def test_an_exported_file_has_the_compiled_bits(dtype, tmp_path):
    model = torch.nn.Sequential(torch.nn.Linear(24, 16), torch.nn.SiLU()).to(dtype)
    (x,) = draw(dtype, (9, 24))
    torch_npu.export(torch.export.export(model, (x.cpu(),)), tmp_path / "model.npu")
    with torch.no_grad():
        assert torch.equal(torch_npu.load(tmp_path / "model.npu")(x.cpu()), compiled(model.npu(), x).cpu())
