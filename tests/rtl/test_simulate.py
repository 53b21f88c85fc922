"""`npu simulate`, and programs that the compiler made."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import torch_npu
from torch_npu import _cli
from torch_npu._C import compiler
from torch_npu._simulation import board, models, tools

ROOT = Path(__file__).parents[2]


@pytest.fixture
def npu(monkeypatch, tmp_path, capsys):
    """Gives what the command printed, and its error if it has one."""
    monkeypatch.chdir(tmp_path)

    def run(command):
        monkeypatch.setattr(sys, "argv", ["npu", *shlex.split(command)])
        error = _cli.main()
        return capsys.readouterr().out + (error or "")

    return run


def save(model, x, is_quantized=True):
    program = torch.export.export(model.eval(), (x,))
    if is_quantized:
        program = torch_npu.quantize(program, "int8", [x, 0.9 * x], target="rtl-8x8").program
    torch_npu.export(program, "m.npu")
    np.save("x.npy", x.numpy())


class Residual(nn.Sequential):
    def forward(self, x):
        return torch.relu(x + super().forward(x))


def test_the_guide_classifies_digits_with_the_emulators_bits(tmp_path):
    page = (ROOT / "docs" / "guides" / "simulation.md").read_text()
    blocks = re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL)
    commands = [line for kind, code in blocks if kind == "sh" for line in code.splitlines()]
    script = "\n".join(line for line in commands if line.startswith(("python ", "npu ")))
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    done = subprocess.run(["bash", "-ec", script], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr

    def gist(text):
        return " ".join(re.sub(r"[+-]?\d[\d.,]*", "0", text).split())

    assert all(gist(code) in gist(done.stdout) for kind, code in blocks if kind == "text")
    assert "lacks" not in done.stdout
    scores = np.load(tmp_path / "scores.npy")
    expected = torch_npu.load(tmp_path / "digits.npu")(torch.from_numpy(np.load(tmp_path / "digits.npy")))
    assert scores.tobytes() == expected.numpy().tobytes()
    assert (scores.argmax(1) == np.load(tmp_path / "labels.npy")).mean() > 0.9
    with (tmp_path / "digits.vcd").open() as trace:
        head = trace.read(1 << 20)
    assert all(f" {name} " in head for name in re.findall(r"`(\w+)`", page.partition("| Signal")[2].split("\n\n")[0]))


def test_what_the_rtl_lacks_is_named_and_run_by_the_model(npu):
    layers = [nn.Conv2d(3, 12, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(12, 12, 3, groups=12), nn.ReLU6()]
    layers += [
        Residual(nn.Conv2d(12, 12, 1), nn.ReLU(), nn.Conv2d(12, 12, 3, padding=1)),
        nn.Conv2d(12, 6, 1, groups=2),
    ]
    save(nn.Sequential(*layers, nn.Flatten(), nn.Linear(96, 5)), torch.randn(2, 3, 12, 12))
    printed = npu("simulate m.npu x.npy")
    for lack in ("the integer_pool instruction", "the integer_depthwise instruction", "epilogues beyond", "groups"):
        assert f"The RTL lacks {lack}" in printed
    assert len(re.findall(r" RTL +[\d,]+ .* same", printed)) == 3
    assert printed.endswith("all 10 values have the emulator's bits.\n")

    # The same firmware drives the C++ model.
    result = models.Case("m.npu", [torch.from_numpy(np.load("x.npy"))]).simulate(board.start(has_rtl=False))
    assert result.agrees
    assert sum(run.place == "RTL" for _, run in result.layers) == 3


def test_a_wrong_chip_is_reported(npu, monkeypatch, patched):
    save(nn.Linear(20, 4), torch.randn(3, 20))
    spoilt = patched(tools.firmware_sources(), "driver.c", "word[1] = payload[1];", "word[1] = payload[1] ^ SPOIL;")
    spoilt["driver.c"] = (
        "#define SPOIL (end - payload == 8 && (payload[1] >> 24 & 4) ? 1 << 16 : 0)\n" + spoilt["driver.c"]
    )
    monkeypatch.setattr(tools, "firmware_sources", lambda: spoilt)  # It changes each pass's zero point.
    printed = npu("simulate m.npu x.npy")
    assert "12 DIFFER" in printed
    assert printed.endswith("12 of 12 values DIFFER from the emulator's bits.\nnpu: the RTL and the emulator disagree")


def test_a_product_of_integers_gives_its_bits_and_cycles():
    a, b = (torch.randint(-128, 128, shape, dtype=torch.int8) for shape in ((70, 500), (500, 90)))
    module = compiler.Module(torch.float32)
    kinds = {"a": (a, compiler.InputKind.VARIABLE), "b": (b, compiler.InputKind.STATIC)}
    factors = [module.input(name, x.dtype, list(x.shape), None, kind) for name, (x, kind) in kinds.items()]
    module.output("out", module.call("_int_mm", factors), [])
    executable = module.compile(set(), None, [])[0]
    result, cycles = board.run_tiles(executable, [a.numpy().tobytes(), b.numpy().tobytes()])
    assert result == (a.int() @ b.int()).numpy().tobytes()
    assert 70 * 500 * 90 / 64 < cycles < 2 * 70 * 500 * 90 / 64


def test_bad_input_is_refused_and_leaves_no_file(npu, monkeypatch):
    save(nn.Linear(64, 64), torch.randn(8, 64), is_quantized=False)
    assert "The RTL lacks products of floats" in npu("simulate m.npu x.npy")
    np.save("wide.npy", np.zeros((8, 65), np.float32))
    np.save("doubles.npy", np.zeros((8, 64)))
    np.save("words.npy", np.array(["a"]))
    Path("text.npy").write_text("1, 2")
    before = sorted(os.listdir())
    for arguments, message in {
        "m.npu": "takes 1 input(s) (input), but 0 were given",
        "m.npu wide.npy": "65",
        "m.npu doubles.npy": "has dtype torch.float64",
        "m.npu words.npy": "words.npy is not a .npy file of numbers",
        "m.npu text.npy": "text.npy is not a .npy file of numbers",
        "m.npu none.npy": "none.npy",
        "x.npy x.npy": "x.npy",
        "m.npu x.npy --entry decode": "--entry: forward",
        "m.npu x.npy -o a.npy -o b.npy": "only 1 output",
        "m.npu x.npy --waveform x.npy": "would replace an input",
    }.items():
        printed = npu(f"simulate {arguments}")
        assert printed.startswith("npu: ")
        assert message in printed
    assert sorted(os.listdir()) == before

    save(nn.Linear(64, 64), torch.randn(8, 64))
    assert "No space left on device" in npu("simulate m.npu x.npy --waveform /dev/full")
    monkeypatch.setattr(models, "MOST_TRACED_CYCLES", 100)
    assert "and the limit is 100" in npu("simulate m.npu x.npy --waveform w.vcd")
    assert sorted(os.listdir()) == before


def test_missing_tools_are_named_with_their_command(npu, monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr(tools, "_CORE", "a_core_that_is_not_installed")
    printed = npu("simulate m.npu x.npy")
    assert "apt-get install --no-install-recommends verilator gcc-riscv64-unknown-elf" in printed
    assert 'pip install ".[rtl]"' in printed
