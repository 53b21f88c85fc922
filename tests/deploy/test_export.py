"""From an exported program to a file, and back to a callable."""

import copy
import itertools
import json
import sys

import pytest
import torch
from torch import nn
from torch.export import Dim

import torch_npu
from torch_npu import _cli


def close(actual, expected, tolerance=1e-4):
    torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance, check_device=False)


def small_network():
    layers = nn.Conv2d(3, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU(), nn.Conv2d(32, 32, 3, padding=1)
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 5)).eval()


@pytest.mark.parametrize("device", ["cpu", "npu"])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.float16, 1e-2), (torch.bfloat16, 5e-2)])
def test_results_are_the_models_and_come_where_the_inputs_were(deploy, device, dtype, tolerance):
    model, x = small_network().to(dtype), torch.randn(2, 3, 8, 8, dtype=dtype)
    loaded = deploy(copy.deepcopy(model).to(device), x.to(device))
    for given in (x, x.npu(), x.contiguous(memory_format=torch.channels_last).npu()):
        assert loaded(given).device == given.device
        close(loaded(given), model(x), tolerance)


def test_every_size_in_range_works_with_one_copy_of_the_weights(deploy, path):
    model = small_network()
    deploy(model, torch.randn(2, 3, 12, 12))
    fixed_bytes = sum(blob["size_bytes"] for blob in torch_npu._C.deploy.read_model(bytes(path))["weights"])
    loaded = deploy(model, torch.randn(2, 3, 12, 12), shapes=[{0: Dim("batch"), 2: Dim("height", max=40)}])
    assert (
        sum(blob["size_bytes"] for blob in torch_npu._C.deploy.read_model(bytes(path))["weights"]) <= 1.6 * fixed_bytes
    )
    for batch, height in itertools.product((1, 2, 7), (1, 2, 3, 13, 40)):
        x = torch.randn(batch, 3, height, 12)
        close(loaded(x), model(x))


def test_inputs_and_outputs_keep_their_nesting(deploy):
    def function(pair, table, *, scale, mode="sum"):
        total = pair[0] + pair[1] * table["a"] - table["b"][0]
        return {"total": total * scale, "rest": [total.shape[0] * 2, None, (table["a"], "text")]}

    def arguments(rows):
        a, b, c, d = torch.randn(4, rows)
        return ((a, b), {"a": c, "b": [d]})

    rows = {0: Dim("rows")}
    shapes = [(rows, rows), {"a": rows, "b": [rows]}, None, None]
    loaded = deploy(function, *arguments(3), scale=torch.tensor(2.0), mode="sum", shapes=shapes)
    pair, table = arguments(5)
    actual = loaded(list(pair), scale=torch.tensor(3.0), mode="sum", table=dict(reversed(table.items())))
    close(actual["total"], function(pair, table, scale=3.0)["total"])
    assert (*actual["rest"][:2], actual["rest"][2][1]) == (10, None, "text")
    with pytest.raises(ValueError, match="'mode' must be 'sum'"):
        loaded(pair, table, scale=torch.tensor(3.0), mode="mean")
    with pytest.raises(TypeError, match=r"'scale' is missing"):
        loaded(pair, table)


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.cache, self.place = nn.Buffer(torch.zeros(8, 3)), nn.Buffer(torch.tensor([1]), persistent=False)

    def forward(self, x, total):
        self.cache.index_copy_(0, self.place, x)
        self.place += 1
        total.add_(x[0])
        return self.cache.sum(0)


@pytest.mark.parametrize("device", ["cpu", "npu"])
def test_state_lasts_until_a_reset_and_inputs_change_in_place(deploy, device):
    loaded = deploy(Stateful(), torch.ones(1, 3), torch.zeros(3))
    for _ in range(2):
        model, totals = Stateful(), (torch.zeros(6, device=device)[::2], torch.zeros(3, device=device), torch.zeros(3))
        for step, x in enumerate(torch.randn(4, 1, 3)):
            close(loaded(x.to(device), totals[step % 2]), model(x, totals[2]))
        close(totals[0] + totals[1], totals[2])
        loaded.reset()


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (torch.ones(4, 3).double(), torch.ones(9), "'x' has dtype float64, but must have dtype float32"),
        (torch.ones(4, 3).cfloat(), torch.ones(9), "'x' has dtype torch.complex64"),
        (torch.ones(4), torch.ones(9), "'x' has rank 1 .* must have rank 2"),
        (torch.ones(4, 5), torch.ones(9), "'x' has size 5 in dimension 1, which must be 3"),
        (torch.ones(2, 3), torch.ones(5), "'x' has size 2 in dimension 0, which must be at least 3"),
        (torch.ones(11, 3), torch.ones(23), "'x' has size 11 in dimension 0, which must be at most 10"),
        (torch.ones(4, 3), torch.ones(8), "'y' has size 8 in dimension 0, which must be 1 plus a multiple of 2"),
        (torch.ones(4, 3), torch.ones(11), "'y' has size 11 .* must be 9 because input 'x' has size 4"),
    ],
)
def test_a_wrong_input_is_named_with_its_bound(deploy, x, y, message):
    rows = Dim("rows", min=3, max=10)
    loaded = deploy(lambda x, y: x.sum() + y, torch.ones(4, 3), torch.ones(9), shapes=[{0: rows}, {0: 2 * rows + 1}])
    with pytest.raises(ValueError, match=message):
        loaded(x, y)


def test_every_unsupported_op_is_listed_and_the_old_file_stays(deploy, path):
    class Troubled(nn.Module):
        def forward(self, x):
            y = torch.linalg.matrix_exp(x)
            return torch.linalg.eigvalsh(y)

    path.write_text("old")
    line = Troubled.forward.__code__.co_firstlineno + 1
    listed = rf"(?s)matrix_exp.*test_export.py:{line}: .*no lowering.*eigh.*:{line + 1}"
    with pytest.raises(RuntimeError, match=listed):
        deploy(Troubled(), torch.ones(2, 2))
    assert [file.read_text() for file in path.parent.iterdir()] == ["old"]


def test_a_size_that_needs_a_program_for_each_value_is_refused_unless_it_has_few(deploy):
    def search(x):
        return torch.searchsorted(x, x + 0.5)

    x = torch.arange(7.0)
    close(deploy(search, torch.ones(9), shapes=[{0: Dim("n", min=6, max=12)}])(x), search(x))
    with pytest.raises(RuntimeError, match=r"over 64 executables, as for n = "):
        deploy(search, x, shapes=[{0: Dim("n", min=6, max=500)}])


def test_faults_and_assertions_name_their_lines(deploy):
    class Checked(nn.Module):
        def forward(self, table, index):
            torch._assert_async(table.sum() > 0, "the table is positive")
            return table[index]

    loaded = deploy(Checked(), torch.ones(3), torch.tensor([0]))
    with pytest.raises(IndexError, match=r"test_export.py:\d+"):
        loaded(torch.ones(3), torch.tensor([5]))
    with pytest.raises(RuntimeError, match="the table is positive"):
        loaded(-torch.ones(3), torch.tensor([0]))
    assert loaded(torch.ones(3), torch.tensor([0])).item() == 1


def test_the_commands_compile_the_same_bytes_and_describe_them(path, monkeypatch, capsys):
    def npu(*arguments):
        monkeypatch.setattr(sys, "argv", ["npu", *map(str, arguments)])
        return _cli.main() or capsys.readouterr().out

    program = torch.export.export(small_network(), (torch.randn(2, 3, 8, 8),), dynamic_shapes=[{0: Dim("n", max=9)}])
    torch.export.save(program, path.with_suffix(".pt2"))
    npu("compile", path.with_suffix(".pt2"))
    npu("compile", path.with_suffix(".pt2"), "-o", path.with_name("again.npu"))
    assert path.read_bytes() == path.with_name("again.npu").read_bytes()
    assert "input: float32 [d0, 3, 8, 8]" in npu("inspect", path)
    assert "convolution(" in npu("inspect", path, "--disassembly")
    assert json.loads(npu("inspect", path, "--json"))["dimensions"] == [
        {"name": "input.shape[0]", "least": 1, "most": 9}
    ]
    assert "is not a .npu file" in npu("inspect", path.with_suffix(".pt2"))
    assert "not a file from torch.export.save" in npu("compile", path, "-o", path.with_name("other.npu"))
