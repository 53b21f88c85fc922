"""`npu replay` names the first wrong layer, and tells it from rounding."""

import copy
import json
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from PySide6.QtCore import Qt

import torch_npu
from torch_npu.debugger import Inspector, findings
from torch_npu.debugger.comparing import by_name
from torch_npu.debugger.comparing.by_name import Call

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "debugging.py"))


@pytest.fixture
def found_by(npu_command):
    def replay(*arguments):
        status, printed = npu_command("replay", *arguments, "--json")
        assert status in (0, 3)
        found = json.loads(printed)
        assert status == (3 if found["divergence"] or not found["same_bits"] else 0)
        return found

    return replay


@pytest.fixture
def found_everywhere(found_by, opened, qtbot):
    """The layer that `npu replay` names, which one click in the window must select too."""

    def find(path):
        found = found_by(path)["divergence"]
        assert found["is_jump"]
        window = opened(path)
        window.session.step(-1000)
        qtbot.mouseClick(window.summary.go, Qt.MouseButton.LeftButton)
        assert window.session.selection.event == (found["command"], found["instruction"])
        return found["layer"]

    return find


def test_a_wrong_weight_in_the_middle_of_resnet_50_is_found(tmp_path, found_everywhere):
    model = transformers.ResNetForImageClassification(transformers.ResNetConfig()).eval()
    EXAMPLE["record_a_wrong_weight"](model, torch.randn(1, 3, 64, 64), tmp_path / "resnet.npur", compiles=False)
    assert found_everywhere(tmp_path / "resnet.npur") == EXAMPLE["WRONG_BLOCK"] + ".convolution"


def test_a_ruinously_quantised_layer_of_minilm_is_found(tmp_path, found_everywhere):
    sizes = {"hidden_size": 384, "intermediate_size": 1536, "num_hidden_layers": 6, "vocab_size": 100}
    model = transformers.BertModel(transformers.BertConfig(**sizes, return_dict=False)).eval()
    EXAMPLE["record_a_ruined_layer"](model, torch.randint(100, (1, 12)), tmp_path / "minilm.npur")
    assert found_everywhere(tmp_path / "minilm.npur") == EXAMPLE["RUINED_LAYER"]


@pytest.mark.parametrize(
    ("name", "reference"),
    [
        ("bad", None),
        ("bad_eager", None),
        ("bad", "good.npur"),
        ("bad", "eager.npur"),
        ("bad_eager", "loaded.npur"),
        ("bad", "good.pt2"),
    ],
)
def test_every_kind_of_reference_finds_the_same_layer(packages, found_by, name, reference):
    found = found_by(getattr(packages, name), *["--reference", packages.folder / str(reference)] * bool(reference))
    assert found["same_bits"]
    # Of a fused reference, only the end of the block can be compared with an eager run.
    layer = "blocks.1" if reference == "loaded.npur" else "blocks.1.conv"
    assert (found["divergence"]["layer"], found["divergence"]["is_jump"]) == (layer, True)
    assert found["divergence"]["inherited_error"] < 1e-5 < 1e-2 < found["divergence"]["error"]


@pytest.mark.parametrize(
    ("name", "reference"), [("good", "cpu"), ("eager", "CPU"), ("loaded", "good.pt2"), ("nameless", "loaded.npur")]
)
def test_a_right_run_has_no_divergence(packages, found_by, name, reference):
    given = packages.folder / reference if "." in reference else reference
    assert found_by(getattr(packages, name), "--reference", given)["divergence"] is None


def test_the_text_names_the_layer_the_instruction_and_the_line(packages, npu_command):
    printed = npu_command("replay", packages.bad)[1]
    assert "First divergence from the CPU: a jump\n  blocks.1.conv (convolution+batch_norm+relu+add)" in printed
    assert "return x + torch.relu(self.norm(self.conv(x)))" in printed
    assert "instruction " in printed
    assert "The same instruction does work of blocks.1.norm, blocks.1." in printed


def test_rounding_that_accumulates_is_not_a_jump(tmp_path):
    def decay(x, factor):
        for _ in range(40):
            x = x * factor
        return x

    with torch_npu.record(tmp_path / "run.npur", reference=lambda: decay(torch.ones(8), 1.0)):
        decay(torch.ones(8, device="npu"), 1.00001)
    run = Inspector(tmp_path / "run.npur")
    found = run.compare().divergence
    assert (found.is_jump, found.error) == (False, pytest.approx(1e-4, rel=0.11))
    assert run.compare(tolerance=1e-3).divergence is None
    assert run.compare(tolerance=1e-6).divergence.is_jump


def compared(path, function, right, wrong, **options):
    """``function`` is given ``wrong`` on the NPU, and ``right`` on the CPU."""
    with torch_npu.record(path, reference=lambda: function(*right), **options):
        function(*(each.to("npu") if isinstance(each, torch.Tensor) else each for each in wrong))
    return Inspector(path)


@pytest.mark.parametrize("power", [2.5, 5.0], ids=["gently", "steeply"])
def test_a_small_jump_that_is_amplified_past_the_tolerance_is_named(tmp_path, power):
    x = torch.ones(8)
    run = compared(tmp_path / "run.npur", lambda x, scale: (x.abs() * scale).pow(power), (x, 1.0), (x, 1.00008))
    comparison = run.compare()
    assert (comparison.divergence.label.op, comparison.divergence.is_jump) == ("mul", True)
    assert "within the tolerance, but later" in findings.explanation(comparison)[1]
    assert run.compare(tolerance=1e-3).divergence is None


def test_an_error_that_dips_and_returns_is_not_a_jump(tmp_path):
    def run(x, factor):
        for _ in range(12):
            x = x * factor
        return (x + 9) - 9

    x = torch.ones(8)
    found = compared(tmp_path / "run.npur", run, (x, 1.0), (x, 1.00001)).compare().divergence
    assert (found.label.op, found.is_jump) == ("mul", False)


def test_a_first_layer_is_not_said_to_have_had_equal_inputs(tmp_path):
    run = compared(tmp_path / "run.npur", torch.exp, [torch.ones(8)], [torch.zeros(8)])
    said = " ".join(findings.explanation(run.compare()))
    assert "Its inputs were not compared" in said
    assert "from 0" not in said


def test_a_reference_that_runs_on_the_npu_is_refused(tmp_path):
    x = torch.ones(8, device="npu")
    with pytest.raises(ValueError, match="the reference ran on the NPU"):
        compared(tmp_path / "run.npur", torch.exp, [x], [x])
    assert Inspector(tmp_path / "run.npur").replay().is_same


def test_complex_results_are_compared(tmp_path):
    def spectrum(x, norm):
        return torch.fft.rfft(x.sin(), norm=norm).abs()

    x = torch.randn(4, 32)
    assert compared(tmp_path / "right.npur", spectrum, (x, None), (x, None)).compare().divergence is None
    found = compared(tmp_path / "wrong.npur", spectrum, (x, None), (x, "ortho")).compare().divergence
    assert (found.label.op, found.error) == ("_fft_r2c", pytest.approx(1 - 32**-0.5))


def test_a_reference_may_run_a_backward_pass(tmp_path):
    def step(x, seed):
        x = x.detach().requires_grad_()
        torch.nn.functional.scaled_dot_product_attention(x.sin(), x.cos(), x.exp()).backward(seed)

    x, seed = torch.randn(2, 1, 2, 16, 8)
    assert compared(tmp_path / "right.npur", step, (x, seed), (x, seed)).compare().divergence is None
    run = compared(tmp_path / "wrong.npur", step, (x, seed), (x, 2 * seed))
    found = run.compare().divergence
    assert "attention_gradient" in [step.name for step in run.package.program_of(found.event.command).instructions]
    assert found.error == pytest.approx(1, rel=1e-4)


def test_no_divergence_says_how_much_was_not_compared(tmp_path, packages):
    x = torch.ones(8)
    with pytest.warns(UserWarning, match="Only 1 of the reference's 3 tensors fit"):
        run = compared(tmp_path / "run.npur", lambda x, by: x.exp().sin() * by, (x, 1), (x, 2), budget_bytes=40)
    comparison = run.compare()
    assert findings.headline(comparison) == "No divergence from the CPU, in the part that was compared"
    assert "would not show in 2 instructions" in findings.explanation(comparison)[-1]
    for whole in packages.good, packages.eager:
        assert findings.headline(Inspector(whole).compare()) == "No divergence from the CPU"


def test_a_branch_with_no_counterpart_is_counted_as_not_compared(tmp_path):
    x = torch.ones(8)
    run = compared(tmp_path / "run.npur", lambda x, op: (op(x.exp()), x.tanh()), (x, torch.sin), (x, torch.cos))
    assert run.compare().unchecked == 1


def test_a_replay_with_nothing_to_compare_does_not_claim_the_same_bits(tmp_path, npu_command):
    with torch_npu.record(tmp_path / "run.npur", checkpoints="none"):
        torch.ones(40000, device="npu").exp()
    assert "has no checkpoint and no result to compare" in npu_command("replay", tmp_path / "run.npur")[1]


class Projections(torch.nn.Module):
    """No memory holds the key in its own shape, and the value is known only by a view."""

    def __init__(self):
        super().__init__()
        self.query, self.key, self.value = (torch.nn.Linear(32, 32) for _ in range(3))

    def forward(self, x):
        return (self.query(x) @ self.key(x).T) @ self.value(x).view(1, 8, 32)


def test_of_merged_projections_the_wrong_one_is_named(tmp_path, found_everywhere, npu_command, window):
    good, x = Projections().requires_grad_(False), torch.randn(8, 32)

    def recorded(name):
        model = copy.deepcopy(good)
        if name != "good":
            model.get_submodule(name).weight[1, 2] += 1
        torch_npu.export(torch.export.export(model, (x,)), tmp_path / "model.npu")
        with torch_npu.record(tmp_path / f"{name}.npur", reference=lambda: good(x)):
            torch_npu.load(tmp_path / "model.npu")(x)
        return Inspector(tmp_path / f"{name}.npur")

    right, wrong = recorded("good"), {name: recorded(name) for name in ("query", "key", "value")}
    assert right.package.programs[-1].merged
    assert [run.compare(right).divergence.label.layer for run in wrong.values()] == list(wrong)
    assert wrong["key"].compare().divergence.unseen == 1
    assert found_everywhere(tmp_path / "value.npur") == "value"
    assert window.summary.details.text().startswith("value (addmm)")
    assert "a jump\n  value (addmm)" in npu_command("replay", tmp_path / "value.npur")[1]


def test_a_quantised_pooling_keeps_its_layer(tmp_path):
    layers = torch.nn.Conv2d(8, 8, 3, groups=8), torch.nn.AvgPool2d(2), torch.nn.Conv2d(8, 8, 1)
    model, x = torch.nn.Sequential(*layers).requires_grad_(False), torch.randn(1, 8, 10, 10)
    torch_npu.export(torch_npu.quantize(torch.export.export(model, (x,)), "int8", [x]).program, tmp_path / "int8.npu")
    with torch_npu.record(tmp_path / "run.npur", reference=lambda: model(x)):
        torch_npu.load(tmp_path / "int8.npu")(x)
    run = Inspector(tmp_path / "run.npur")
    assert run.replay().is_same
    assert "integer_depthwise" in [each.name for each in run.package.programs[-1].instructions]
    assert [(each.label.layer, each.error < 0.05) for each in run.compare().measurements] == [(n, True) for n in "012"]


def test_int8_codes_are_compared_by_what_they_stand_for(tmp_path, packages, net):
    program = torch_npu.quantize(packages.program, "int8", [net.x]).program
    torch_npu.export(program, tmp_path / "int8.npu")
    with torch_npu.record(tmp_path / "run.npur", reference=lambda: net.good(net.x)):
        torch_npu.load(tmp_path / "int8.npu")(net.x)
    run = Inspector(tmp_path / "run.npur")
    comparison = run.compare()
    coded = [each for each in comparison.measurements if run.tensor(each.key).quantization]
    assert (comparison.precision, comparison.divergence) == ("quantised", None)
    assert coded
    assert all(1e-3 < each.error < 0.1 for each in coded)


def test_a_first_nan_is_a_jump(tmp_path):
    def run(x):
        return (x * 2).sqrt().exp()

    with torch_npu.record(tmp_path / "run.npur", reference=lambda: run(torch.tensor([1e-9, 4.0]))):
        run(torch.tensor([-1e-9, 4.0]).to("npu"))
    found = Inspector(tmp_path / "run.npur").compare().divergence
    assert (found.label.op, found.error, found.difference.where) == ("sqrt", np.inf, 0)


def test_a_host_that_computed_other_bits_is_caught_at_its_instruction(packages, rewritten, found_by, tmp_path):
    run = Inspector(packages.good)
    key = next(each.key for each in run.compare().measurements if each.label.layer == "blocks.2.conv")

    def flip_one_bit(parts):
        parts.checkpoints[key].view(np.uint32).flat[5] ^= 1

    found = found_by(rewritten(packages.good, flip_one_bit), "--reduce", tmp_path / "step.npur")
    assert (found["same_bits"], found["first_mismatch"]["layer"], found["divergence"]) == (False, "blocks.2.conv", None)
    assert found_by(tmp_path / "step.npur")["first_mismatch"]["layer"] == "blocks.2.conv"


def test_a_result_with_no_checkpoint_is_still_checked(packages, rewritten, npu_command):
    def spoil(parts):
        parts.tables[b"BIND"]["checksum"] += 1

    status, printed = npu_command("replay", rewritten(packages.loaded, spoil))
    assert status == 3
    assert "an earlier instruction may be the cause" in printed


@pytest.mark.parametrize("name", ["bad", "bad_eager"])
def test_a_reduced_package_has_one_instruction_and_the_same_divergence(packages, found_by, tmp_path, name):
    whole = found_by(getattr(packages, name), "--reduce", tmp_path / "step.npur")["divergence"]
    reduced = found_by(tmp_path / "step.npur")
    assert Inspector(tmp_path / "step.npur").index.event_count == 1
    assert reduced["same_bits"]
    assert all(reduced["divergence"][field] == whole[field] for field in ("layer", "op", "line", "error"))


def test_each_instruction_of_an_op_with_several_results_can_be_reduced(tmp_path):
    parts = [torch.randn(1, 2, 16, 8).to("npu").requires_grad_() for _ in range(3)]
    result = torch.nn.functional.scaled_dot_product_attention(*parts)
    with torch_npu.record(tmp_path / "run.npur"):
        gradients = torch.autograd.grad(result, parts, result.detach())
    run = Inspector(tmp_path / "run.npur")
    assert run.index.event_count > 1
    given = []
    for number in range(run.index.event_count):
        run.reduce(run.index.event_at(number), tmp_path / "step.npur")
        step = Inspector(tmp_path / "step.npur")
        assert step.replay().is_same
        given += [each.numpy() for each in step.results("*")]
    assert all(any(np.array_equal(gradient.cpu(), each) for each in given) for gradient in gradients)


def test_a_fault_is_reduced_to_its_instruction(packages, found_by, tmp_path):
    found_by(packages.faulted, "--reduce", tmp_path / "step.npur")
    (fault,) = found_by(tmp_path / "step.npur")["faults"]
    assert "9999" in fault["message"]


def test_another_target_is_modelled_and_says_what_it_lacks(packages, npu_command, tmp_path):
    start, end = Inspector(packages.good).index.span("modelled")
    same = json.loads(npu_command("replay", packages.good, "--target", "default", "--json")[1])["target"]
    assert same["modelled_seconds"] == pytest.approx(end - start, rel=1e-4)
    (tmp_path / "chip.json").write_text(
        json.dumps({"name": "small", "base": "default", "unsupported_ops": ["convolution"]})
    )
    status, printed = npu_command("replay", packages.good, "--target", tmp_path / "chip.json")
    assert status == 3
    assert "Cannot run: the target small has no convolution\n  stem" in printed


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["good.npur", "--reference", "larger.npur"], "other shapes"),
        (["good.npur", "--reference", "unrelated.npur"], "different programs, and no layer"),
        (["nameless.npur", "--reference", "eager.npur"], "nameless.npur has no source map"),
        (["eager.npur", "--reference", "good.pt2"], "needs a recording of a compiled or loaded model"),
        (["larger.npur", "--reference", "good.pt2"], "0 inputs that could be 'x'"),
        (["loaded.npur", "--reference", "cpu"], "has no results from the CPU"),
        (["bad.npur", "--reduce", "bad.npur"], "cannot replace bad.npur"),
        (["bad.npur", "--tolerance", "much"], "not a relative error"),
        (["good.npu"], "is a model, and not a recording"),
        (["absent.npur"], "No such file"),
    ],
)
def test_what_cannot_be_done_is_refused_with_the_reason(packages, npu_command, monkeypatch, arguments, message):
    monkeypatch.chdir(packages.folder)
    assert message in npu_command("replay", *arguments)[0]


def test_a_model_that_is_wrapped_or_run_twice_is_still_paired(tmp_path, net):
    wrapped = torch.nn.Sequential(copy.deepcopy(net.bad)).to("npu")
    with torch_npu.record(tmp_path / "run.npur", reference=lambda: net.good(net.x)):
        for _ in range(2):
            wrapped(net.x.to("npu"))
    assert Inspector(tmp_path / "run.npur").compare().divergence.label.layer == "0.blocks.1.conv"


def test_calls_that_may_not_be_the_same_are_left_unpaired():
    sure = [Call("a", "relu", (2, 3), "a"), Call("b", "relu", (2, 3), "b")]
    ours = [*sure, Call("c", "mul", (4,), "ours"), Call("d", "attention", (1, 2, 5, 4), "ours")]
    theirs = [
        *sure,
        Call("c", "mul", (4,), "first"),
        Call("c", "mul", (4,), "second"),
        Call("d", "attention", (1, 5, 8), "theirs"),
    ]
    assert by_name.pair(ours, theirs) == [("a", "a"), ("b", "b")]


def test_inference_mode_pairs_as_many_tensors(tmp_path, net, packages):
    model = copy.deepcopy(net.good).to("npu")
    with torch.inference_mode(), torch_npu.record(tmp_path / "run.npur", reference=lambda: net.good(net.x)):
        model(net.x.to("npu"))
    assert len(Inspector(tmp_path / "run.npur").package.references) == len(Inspector(packages.eager).package.references)


@pytest.mark.parametrize("kind", [torch.nn.LSTMCell, torch.nn.GRUCell])
def test_a_wrong_bias_is_found_inside_a_recurrent_cell(kind, tmp_path):
    cell, x = kind(5, 8), torch.randn(3, 5)
    on_device, uploaded = copy.deepcopy(cell).npu(), x.npu()
    on_device.bias_ih.data[3] += 0.5
    with torch.no_grad(), torch_npu.record(tmp_path / "run.npur", reference=lambda: cell(x)):
        on_device(uploaded)
    assert "sigmoid" in Inspector(tmp_path / "run.npur").compare().divergence.label.op
