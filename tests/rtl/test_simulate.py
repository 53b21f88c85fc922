"""`npu simulate`, and programs that the compiler made."""

import io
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


class Pair(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Sequential(
            nn.Conv2d(3, 7, (3, 2), (2, 1), (1, 2), (1, 2)), nn.ReLU6(), nn.Conv2d(7, 5, 3, 3, 4)
        )
        self.second = nn.Conv1d(5, 9, 5, 2, 3, 2)

    def forward(self, image, signal):
        return self.first(image), self.second(signal)


def test_several_inputs_and_outputs_of_odd_and_dynamic_sizes(npu):
    def inputs(batch):
        return torch.randn(batch, 3, 17, 11), torch.randn(2, 5, 49)

    program = torch.export.export(Pair().eval(), inputs(2), dynamic_shapes=({0: torch.export.Dim("n", max=9)}, None))
    torch_npu.export(torch_npu.quantize(program, "int8", [inputs(2)], target="rtl-8x8").program, "m.npu")
    given = inputs(3)
    np.save("a.npy", given[0].numpy())
    np.save("b.npy", given[1].numpy())
    printed = npu("simulate m.npu -o y.npy a.npy b.npy -o z.npy")
    assert len(re.findall(r" RTL +[\d,]+ .* same", printed)) == 3
    assert "No layer" not in printed
    for name, expected in zip(("y.npy", "z.npy"), torch_npu.load("m.npu")(*given), strict=True):
        assert torch.equal(torch.from_numpy(np.load(name)), expected)


@pytest.mark.parametrize(("smooth", "count"), [(True, 1), (False, 2)])
def test_smoothing_takes_a_layer_off_the_rtl_as_the_guide_says(npu, smooth, count):
    model, x = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 4)), torch.randn(64, 8)
    with torch.no_grad():
        model[0].bias[0] = 100
        model[2].weight[:, 0] /= 100
    program = torch.export.export(model.eval(), (x,))
    torch_npu.export(torch_npu.quantize(program, "int8", [x], target="rtl-8x8", smooth=smooth).program, "m.npu")
    np.save("x.npy", x.numpy())
    assert len(re.findall(r" RTL +[\d,]+ .* same", npu("simulate m.npu x.npy"))) == count


def test_a_product_outside_any_module_goes_by_its_own_op(npu):
    class Square(nn.Linear):
        def forward(self, x):
            return super().forward(x) @ x.T

    save(Square(8, 8), torch.randn(5, 8))
    printed = npu("simulate m.npu x.npy")
    assert re.search(r"^mm +integer_convolution", printed, re.MULTILINE)
    assert "::" not in printed


def test_bfloat16_is_read_as_npu_run_reads_it(npu):
    model, x = nn.ReLU(), torch.randn(3, 4).bfloat16()
    torch_npu.export(torch.export.export(model, (x,)), "m.npu")
    np.save("x.npy", np.asfortranarray(x.view(torch.int16).numpy().view("V2")))
    npu("simulate m.npu x.npy -o y.npy")
    assert torch.equal(torch.from_numpy(np.load("y.npy")), model(x).float())


def test_an_index_out_of_range_is_one_line(npu):
    save(nn.Embedding(20, 8), torch.tensor([3]), is_quantized=False)
    np.save("x.npy", np.array([99]))
    assert re.fullmatch(r"npu: .*index 99 is out of range.*", npu("simulate m.npu x.npy"))


def test_outputs_are_saved_when_nobody_reads_the_table(npu, monkeypatch):
    save(nn.Linear(20, 4), torch.randn(3, 20))
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb", buffering=0) as pipe, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", io.TextIOWrapper(pipe, write_through=True))
        npu("simulate m.npu x.npy -o y.npy")
    assert np.load("y.npy").shape == (3, 4)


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
    assert "products of floats, so the model ran 1 layer.\nNo layer ran on the RTL" in npu("simulate m.npu x.npy")
    np.save("wide.npy", np.zeros((8, 65), np.float32))
    np.save("doubles.npy", np.zeros((8, 64)))
    np.save("words.npy", np.array(["a"]))
    Path("text.npy").write_text("1, 2")
    Path("open.npy").write_bytes(Path("x.npy").read_bytes().replace(b"(8, ", b"((8,"))
    Path("vast.npy").write_bytes(Path("x.npy").read_bytes().replace(b"), }" + b" " * 22, b"1" * 22 + b"), }"))
    before = sorted(os.listdir())
    for arguments, message in {
        "m.npu": "takes 1 input(s) (input), but 0 were given",
        "m.npu wide.npy": "65",
        "m.npu doubles.npy": "has dtype torch.float64",
        "m.npu words.npy": "words.npy is not a .npy file of numbers",
        "m.npu text.npy": "text.npy is not a .npy file of numbers",
        "m.npu open.npy": "open.npy is not a .npy file of numbers",
        "m.npu vast.npy": "vast.npy is not a .npy file of numbers",
        "m.npu x.npy --waveform w.vcd -o /proc/y.npy": "/proc/y.npy",
        "m.npu x.npy --waveform ''": "Is a directory",
        "m.npu x.npy -o new/": "Is a directory",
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


def test_an_old_verilator_is_named(npu, monkeypatch):
    monkeypatch.setattr(tools, "_version", lambda program: "Verilator 4.038 2020-07-11\n")
    assert "This is Verilator 4.038 2020-07-11, and 5 or later is needed" in npu("simulate m.npu x.npy")


def test_missing_tools_are_named_with_their_command(npu, monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr(tools, "_CORE", "a_core_that_is_not_installed")
    printed = npu("simulate m.npu x.npy")
    assert "apt-get install --no-install-recommends verilator gcc-riscv64-unknown-elf" in printed
    assert 'pip install ".[rtl]"' in printed


def test_an_older_board_may_outlive_a_newer_one(run_script):
    script = """
        from torch_npu._simulation import board

        older, newer = board.start(), board.start()
        del newer
        del older
        print("both ended")
    """
    assert "both ended" in run_script(script, MALLOC_PERTURB_="165").stdout  # That spoils memory as it is freed.
