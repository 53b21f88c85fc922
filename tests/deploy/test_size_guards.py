"""A file takes only the sizes for which its program was traced rightly."""

import concurrent.futures
import itertools
import re

import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.export._patches import register_gru_while_loop_decomposition, register_lstm_while_loop_decomposition

import torch_npu

AUTO = {0: Dim.AUTO(max=64)}


class Branches(nn.Module):
    def __init__(self, condition):
        super().__init__()
        self.condition, self.layer = condition, nn.Linear(8, 8)

    def forward(self, x, y):
        return self.layer(x).sum(0) if self.condition(x.shape[0], y.shape[0]) else self.layer(y).sum(0)


def rows(*counts):
    return tuple(torch.randn(count, 8) for count in counts)


def traced(model, **options):
    return torch.export.export(model, rows(8, 3), dynamic_shapes=[AUTO, AUTO], **options)


def loaded_from(program, path):
    torch_npu.export(program, path)
    return torch_npu.load(path)


def assert_takes_only(loaded, model, condition, tolerance=1e-4):
    for a, b in itertools.product((2, 4, 5, 8, 12, 21), (2, 3, 6, 13)):
        inputs = rows(a, b)
        if condition(a, b):
            torch.testing.assert_close(loaded(*inputs), model(*inputs), rtol=tolerance, atol=tolerance)
        else:
            with pytest.raises(ValueError, match=r"shape\[0\]|must be at"):
                loaded(*inputs)


CONDITIONS = {
    "remainder": lambda a, b: a % 4 == 0,
    "comparison": lambda a, b: a > b,
    "product": lambda a, b: a * b <= 50 and a // 2 != b,
    "either": lambda a, b: (a < 10) | (b > 10),
    "greatest": lambda a, b: torch.sym_max(a, b) % 2 == 0,
}


@pytest.mark.parametrize("name", CONDITIONS)
def test_sizes_that_take_another_branch_are_refused(path, name):
    model = Branches(CONDITIONS[name])
    assert_takes_only(loaded_from(traced(model), path), model, model.condition)


@pytest.mark.parametrize("options", [{"strict": True}, {"prefer_deferred_runtime_asserts_over_guards": True}], ids=str)
def test_each_way_of_tracing_keeps_its_guards(path, options):
    model = Branches(CONDITIONS["remainder"])
    assert_takes_only(loaded_from(traced(model, **options), path), model, model.condition)


@pytest.mark.parametrize("has_example", [True, False])
def test_a_saved_program_keeps_its_guards(path, has_example):
    model = Branches(CONDITIONS["comparison"])
    program = traced(model)
    if not has_example:
        program.example_inputs = None
    torch.export.save(program, path.with_suffix(".pt2"))
    assert_takes_only(loaded_from(torch.export.load(path.with_suffix(".pt2")), path), model, model.condition)


def test_a_derived_size_of_one_is_refused_only_if_the_program_branches_on_it(deploy):
    def shifted(x, y):
        return x[1:].relu() + y

    count = Dim("count", max=9)
    example, shapes, least = rows(5, 4), [{0: count + 1}, {0: count}], rows(2, 1)
    torch.testing.assert_close(deploy(shifted, *example, shapes=shapes)(*least), shifted(*least))
    with pytest.raises(ValueError, match="no program"):
        deploy(lambda x, y: y if x.shape[0] - 1 == 1 else shifted(x, y), *example, shapes=shapes)(*least)


def test_the_condition_is_named_in_python_and_by_npu_run(path, npu_run):
    loaded = loaded_from(traced(Branches(CONDITIONS["remainder"])), path)
    message = "x.shape[0] = 6, y.shape[0] = 3; it needs x.shape[0] % 4 == 0"
    with pytest.raises(ValueError, match=re.escape(message) + "$"):
        loaded(*rows(6, 3))
    assert message in npu_run(*rows(6, 3))


def test_the_layout_of_an_example_that_is_a_view_restricts_no_size(deploy):
    loaded = deploy(lambda x: x.reshape(-1) * 2, torch.ones(9, 8)[1:, 2:6], shapes=[AUTO | {1: Dim.AUTO(max=9)}])
    for x in (torch.randn(3, 8), torch.randn(8, 4)):
        torch.testing.assert_close(loaded(x), x.flatten() * 2)


def test_guards_find_nested_and_variadic_inputs(deploy):
    def function(table, *rest):
        return table["a"].sum() if table["a"].shape[0] > rest[1].shape[0] else rest[0].sum()

    loaded = deploy(function, {"a": torch.ones(5)}, torch.ones(2), torch.ones(3), shapes=[{"a": AUTO}, (None, AUTO)])
    assert loaded({"a": torch.ones(9)}, torch.ones(2), torch.ones(8)) == 9
    with pytest.raises(ValueError, match="no program"):
        loaded({"a": torch.ones(4)}, torch.ones(2), torch.ones(8))


@pytest.mark.parametrize("scheme", ["int8", "int8-weights"])
def test_a_quantised_program_keeps_its_guards(path, scheme):
    model = Branches(lambda a, b: a % 4 == 0 and a > b)
    program = torch_npu.quantize(traced(model), scheme, [rows(64, 3)]).program
    assert_takes_only(loaded_from(program, path), model, model.condition, tolerance=0.5)
    with pytest.raises(RuntimeError, match=re.escape("x.shape[0] % 4 == 0")):
        program.module(check_guards=False)(*rows(6, 3))


def test_a_quantised_program_keeps_sizes_equal_that_no_op_ties(path):
    model = Branches(lambda a, b: a == b and a % 2 == 0)
    program = torch.export.export(model, rows(4, 4), dynamic_shapes=[AUTO, AUTO])
    loaded = loaded_from(torch_npu.quantize(program, "int8-weights").program, path)
    assert loaded(*rows(6, 6)).shape == (8,)
    with pytest.raises(ValueError, match=r"shape\[0\]|must be 6"):
        loaded(*rows(6, 4))


def test_a_quantised_program_keeps_a_derived_size_beside_a_guard(path):
    count, model = Dim("count", max=20), Branches(lambda a, b: a % 3 == 0)
    shapes = [{0: count}, {0: 2 * count + 1}]
    program = torch.export.export(
        model, rows(6, 13), dynamic_shapes=shapes, prefer_deferred_runtime_asserts_over_guards=True
    )
    loaded = loaded_from(torch_npu.quantize(program, "int8-weights").program, path)
    assert loaded(*rows(9, 19)).shape == (8,)
    for sizes in ((9, 17), (9, 20), (8, 17)):
        with pytest.raises(ValueError, match=r"no program|must be"):
            loaded(*rows(*sizes))


def test_a_sample_that_fails_a_guard_is_refused():
    with pytest.raises(ValueError, match=re.escape("does not fit the program, which needs x.shape[0] > y.shape[0]")):
        torch_npu.quantize(traced(Branches(CONDITIONS["comparison"])), "int8-weights", [rows(3, 6)])


def test_a_guard_that_cannot_be_expressed_is_refused(path):
    program = traced(Branches(lambda a, b: torch._sym_cos(torch.sym_float(a)) < 0))
    with pytest.raises(RuntimeError, match=r"right only if math.cos\(.*x.shape\[0\].* cannot check"):
        torch_npu.export(program, path)


@pytest.mark.parametrize(
    ("kind", "allowing_loops"),
    [(nn.LSTM, register_lstm_while_loop_decomposition), (nn.GRU, register_gru_while_loop_decomposition)],
)
@pytest.mark.filterwarnings("ignore:_check_is_size will be removed")
def test_a_recurrent_layer_does_not_fix_a_dynamic_length_without_a_word(path, kind, allowing_loops):
    with allowing_loops():
        program = torch.export.export(kind(2, 3), (torch.ones(3, 2),), dynamic_shapes=[{0: Dim("steps", max=20)}])
    torch_npu.export(program, path)
    assert torch_npu.load(path)(torch.ones(7, 2))[0].shape == (7, 3)
    with pytest.raises(RuntimeError, match=r"input.shape\[0\] was exported as dynamic.*example's 3"):
        torch_npu.quantize(program, "int8-weights")


def test_squeeze_drops_a_dynamic_batch_of_one_as_eager_mode_does(deploy, npu_run):
    layer = nn.Linear(8, 1)
    model = nn.Sequential(layer)
    model.forward = lambda x: layer(x).squeeze().sigmoid()
    loaded = deploy(model, *rows(3), shapes=[{0: Dim("batch")}])
    for x in rows(1, 2, 7):
        torch.testing.assert_close([loaded(x), *npu_run(x)], [model(x)] * 2)


def test_exports_in_several_threads_leave_pytorch_its_own_guards(tmp_path):
    class Branches(nn.Module):
        def forward(self, x):
            return x + 1 if x.shape[0] % 4 == 0 else x - 1

    def traced():
        return torch.export.export(Branches(), (torch.zeros(8),), dynamic_shapes=[{0: torch.export.Dim.AUTO}])

    paths = [tmp_path / f"{number}.npu" for number in range(3)]
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        list(pool.map(torch_npu.export, [traced() for _ in paths], paths))
    assert [torch_npu.load(path)(torch.zeros(4)).tolist() for path in paths] == [[1] * 4] * 3
    with pytest.raises(AssertionError, match="Guard failed"):
        traced().module()(torch.zeros(5))
