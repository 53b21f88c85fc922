"""Loops and branches in a file."""

import re
import sys

import pytest
import torch
from torch import nn
from torch._higher_order_ops import map as map_rows
from torch._higher_order_ops import scan, while_loop
from torch.export import Dim
from torch.export._patches import register_gru_while_loop_decomposition, register_lstm_while_loop_decomposition
from torch.testing import assert_close

import torch_npu
from torch_npu._cli import main
from torch_npu.deploy.inspection import inspect


def instructions(path):
    return re.findall(r"^\s*\d+\W+(\w+)\(", "\n".join(inspect(path)["programs"][0]["disassembly"]), re.MULTILINE)


class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(8, 8), nn.Linear(8, 8)

    def forward(self, x):
        a, b = torch.cond(
            x.sum() > 0, lambda x: (self.first(x).relu(), x.sum()), lambda x: (self.second(x), x.max()), (x,)
        )
        return a + b


def test_the_data_chooses_the_arm_at_any_size(deploy, npu_run):
    model = Gated()
    loaded = deploy(model, torch.randn(3, 8), shapes=[{0: Dim("rows")}])
    for x in (torch.rand(3, 8), -torch.rand(3, 8), torch.rand(1, 8), -torch.rand(40, 8)):
        assert_close(loaded(x), model(x))
    assert torch.equal(npu_run(x)[0], loaded(x))


def test_an_arm_that_is_not_taken_cannot_fault(deploy):
    def lookup(table, index):
        return torch.cond(index.max() < 4, lambda t, i: t[i], lambda t, i: torch.zeros(i.shape), (table, index))

    table = torch.randn(4)
    loaded = deploy(lookup, table, torch.tensor([1, 2]))
    assert_close(loaded(table, torch.tensor([3, 0])), table[[3, 0]])
    assert_close(loaded(table, torch.tensor([3, 9])), torch.zeros(2))


def test_an_assertion_holds_only_in_its_arm(deploy):
    def checked(x):
        torch._assert_async(x.max() < 5, "the input is small")
        return x + 1

    loaded = deploy(lambda x: torch.cond(x.min() > 0, checked, lambda x: x - 1, (x,)), torch.ones(2))
    assert_close(loaded(torch.tensor([-1.0, 9])), torch.tensor([-2.0, 8]))
    with pytest.raises(RuntimeError, match="the input is small"):
        loaded(torch.tensor([1.0, 9]))


def test_a_size_chooses_the_arm(deploy):
    def function(x):
        return torch.cond(x.shape[0] > 4, lambda x: x.sum(0) * 2, lambda x: x.amax(0), (x,))

    loaded = deploy(function, torch.randn(6, 3), shapes=[{0: Dim("rows")}])
    for rows in (1, 4, 5, 30):
        assert_close(loaded(x := torch.randn(rows, 3)), function(x))


def collatz(n):
    def step(n, steps):
        return torch.cond(n % 2 == 0, lambda n: n // 2, lambda n: 3 * n + 1, (n,)), steps + 1

    return while_loop(lambda n, steps: n != 1, step, (n, torch.zeros_like(n)))[1]


@pytest.mark.parametrize(("start", "steps"), [(1, 0), (6, 8), (27, 111)])
def test_a_branch_inside_a_loop(deploy, start, steps):
    assert deploy(collatz, torch.tensor(5))(torch.tensor(start)) == steps


def test_variables_change_together(deploy):
    def rotate(a, b, c, count):
        def step(i, a, b, c):
            return i + 1, b.clone(), c.t().clone(memory_format=torch.contiguous_format), a @ b

        return while_loop(lambda i, *_: i < count, step, (torch.tensor(0), a, b, c))[1:]

    matrices = [torch.randn(5, 5) / 3 for _ in range(3)]
    loaded = deploy(rotate, *matrices, torch.tensor(2))
    for count in map(torch.tensor, range(5)):
        assert_close(loaded(*matrices, count), rotate(*matrices, count))


def test_a_loop_inside_a_loop_that_counts_with_a_python_integer(deploy):
    def function(x):
        def outer(i, total):
            _, total = while_loop(
                lambda j, t: j <= i, lambda j, t: (j + 1, t * 0.5 + x[j[None]][0] * i), (torch.tensor(0), total)
            )
            return i + 1, total

        return while_loop(lambda i, total: i < x.shape[0], outer, (0, torch.zeros(3)))

    x, expected = torch.randn(4, 3), torch.zeros(3)
    for i, j in torch.tril_indices(4, 4).T.tolist():
        expected = expected * 0.5 + x[j] * i
    assert_close(deploy(function, x)(x), (4, expected))


def test_a_loop_writes_its_cache_in_place_and_packs_its_weights_once(deploy, path):
    layer = nn.Linear(64, 64)

    class Decoder(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = layer

        def forward(self, x):
            def step(i, x, cache):
                return i + 1, self.layer(x).tanh(), cache.index_copy(0, i[None], x)

            return while_loop(lambda i, *_: i < 9, step, (torch.tensor(0), x, torch.zeros(500, 64)))[2]

    x = torch.randn(1, 64)
    assert_close(deploy(Decoder(), x)(x), Decoder()(x))
    assert "pack" not in instructions(path)
    assert not [line for line in inspect(path)["programs"][0]["disassembly"] if re.search(r"copy\(.*\[500", line)]


def test_a_loop_that_never_ends_faults(deploy):
    loaded = deploy(lambda x: while_loop(lambda x: x > 0, lambda x: (x * 1,), (x,))[0], torch.tensor(0.0))
    with pytest.raises(RuntimeError, match="over 16777216 passes"):
        loaded(torch.tensor(1.0))
    assert loaded(torch.tensor(-1.0)) == -1


@pytest.mark.parametrize("reverse", [False, True])
def test_scan_takes_any_length(deploy, reverse):
    def function(state, rows):
        return scan(lambda state, row: (state * 0.9 + row, (state - row).sum(0)), state, rows, reverse=reverse)

    state = torch.randn(2, 3)
    loaded = deploy(function, state, torch.randn(5, 2, 3), shapes=[None, {0: Dim("steps")}])
    for steps in (1, 2, 33):
        assert_close(loaded(state, rows := torch.randn(steps, 2, 3)), function(state, rows))


def test_map(deploy):
    x, y = torch.randn(4, 3), torch.randn(3)
    assert_close(deploy(lambda x, y: map_rows(lambda row, y: row.cumsum(0) * y, x, y), x, y)(x, y), x.cumsum(1) * y)


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_a_recurrent_layer_takes_any_length_and_is_priced_by_it(deploy, path, kind):
    model = kind(4, 6, num_layers=2, bidirectional=True, batch_first=True).eval()
    with register_lstm_while_loop_decomposition(), register_gru_while_loop_decomposition():
        program = torch.export.export(model, (torch.randn(2, 5, 4),), dynamic_shapes=[{1: Dim("steps")}])
    torch_npu.export(program, path)
    for steps in (1, 2, 50):
        assert_close(torch_npu.load(path)(x := torch.randn(2, steps, 4)), model(x))
    short, long = (
        sum(row.multiply_adds for row in torch_npu.estimate(path, torch.empty(2, steps, 4)).rows) for steps in (10, 20)
    )
    assert long == 2 * short


def test_an_estimate_says_that_it_cannot_know_the_passes(deploy, path):
    deploy(collatz, torch.tensor(5))
    with pytest.warns(UserWarning, match="priced once"):
        assert torch_npu.estimate(path).seconds > 0


def test_an_op_that_cannot_run_is_named_inside_a_branch(deploy):
    def forward(x):
        return torch.cond(x.sum() > 0, lambda x: torch.linalg.eigvalsh(x), lambda x: x.sum(0), (x,))

    with pytest.raises(RuntimeError, match=r"linalg_eigh.* at .*test_control_flow\.py"):
        deploy(forward, torch.eye(3))


def test_convolutions_in_stripes_keep_what_the_next_pass_reads(deploy):
    class Blocks(nn.Module):
        def __init__(self):
            super().__init__()
            self.point, self.depth = nn.Conv2d(64, 64, 1), nn.Conv2d(64, 64, 3, padding=1, groups=64)

        def forward(self, x):
            def step(i, x, y):
                x = self.point(x)
                return i + 1, x, self.depth(x)

            return while_loop(lambda i, *_: i < 3, step, (torch.tensor(0), x, x.clone()))[2]

    model, x = Blocks(), torch.randn(1, 64, 96, 96)
    assert_close(deploy(model, x)(x), model(x), rtol=1e-4, atol=1e-4)


def test_a_recorded_loop_replays(deploy, tmp_path, monkeypatch):
    loaded = deploy(collatz, torch.tensor(5))
    with torch_npu.record(tmp_path / "run.npureplay"):
        assert loaded(torch.tensor(6)) == 8
    monkeypatch.setattr(sys, "argv", ["npu", "replay", str(tmp_path / "run.npureplay")])
    assert not main()


def test_a_tensor_literal_inside_a_branch_works_though_pytorch_cannot_decompose_it(deploy):
    def function(x):
        return torch.cond(x.sum() < 9, lambda x: x + torch.tensor([[1.0, 2], [3, 4]]), lambda x: x * 2, (x,))

    class Module(nn.Module):
        def forward(self, x):
            return function(x)

    x = torch.ones(2, 2)
    assert_close(deploy(function, x)(x), function(x))
    with pytest.raises(RuntimeError, match="FunctionalTensor on its own"):  # Else the workaround can go.
        torch.export.export(Module(), (x,)).run_decompositions({})
