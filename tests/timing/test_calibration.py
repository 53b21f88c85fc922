import json
import sys
from pathlib import Path

import pytest
import torch

import torch_npu
from torch_npu._cli.calibration import cases_of
from torch_npu.timing import targets
from torch_npu.timing.calibration import fit, table

CLEAN = "model,precision,time (ms),energy (mJ)\na.onnx,int8,2.5,1200\nb.onnx,float16,0.125,\n"
MEANT = [("a.onnx", torch.int8, 2.5e-3, 1.2), ("b.onnx", torch.float16, 125e-6, None)]
BOARD = {"launch_seconds": 40e-6, "matrix": {"efficiency": 0.5}, "dram": {"bytes_per_second": 8e9}}
SHAPES = [(8, 64), (1, 1024), (2048, 256), (512, 512), (4, 2048), (4096, 1024)]


def read(tmp_path, content, chip=None):
    (tmp_path / "board.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return [(x.model, x.precision, x.seconds, x.joules) for x in table.read(tmp_path / "board.csv", chip)]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", "\t"),
        "sep=;\n" + CLEAN.replace(",", ";").replace("2.5", "2,5").replace("0.125", "0,125").replace("1200", "1.200"),
        CLEAN.replace("2.5", '"2,5"').replace("0.125", '"0,125"'),
        "Model latency\n" + CLEAN.replace("energy (mJ)", "Energy used M J") + "Total,,2.625,1200\n",
        CLEAN.replace("1200", '"1,200"'),
        "Board 7,,,\n,,,\n" + CLEAN.replace("\nb", "\n\n# Warm\nb") + ",,,\n",
        "Notes, Latency [\N{MICRO SIGN}s] ,NETWORK,Joules,dtype\nx,2 500,a.onnx,1.2,INT8\n,1.25E2,b.onnx,n/a,fp16\n",
        "model,precision,time,energy\na.onnx,int8,2.5 ms,1.2J\nb.onnx,half,125us\n",
    ],
)
def test_a_table_is_read_as_spreadsheets_save_it(content, tmp_path):
    assert read(tmp_path, content) == [pytest.approx(row) for row in MEANT]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("model;ms\na;1,500\n", "line 2: the comma in '1,500' could mark decimals or thousands"),
        ("model;ms\na;1,5\nb;2.5\n", "decimal point, and others a decimal comma"),
        ("model,ms\na,1,5\n", "line 2 has more cells"),
        ("model,time\na,2\n", "has no unit"),
        ("model,ms\na,-2\n", "above zero"),
        ("model,ms\na,1e999\n", "above zero"),
        ("model,ms\na,2 mJ\n", "above zero"),
        ("model,ms\na,1.2.3\n", "above zero"),
        ("model,ms\na,\n", "both a model and a time"),
        ("model,ms,seconds\na,1,2\n", "two columns for the time"),
        ("model,ms,precision\na,1,int3\n", "line 2: The precision must be"),
        ("chip,model,ms\nx,a,1\ny,a,2\n", "give --chip one of the chips that it has: 'x', 'y'"),
        ("model,ms\n", "from 1 to 2,000"),
        ("", "no line has the headings"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (" " * (2 << 20), "limit of 1 MiB"),
    ],
    ids=lambda value: value[:24],
)
def test_a_bad_table_names_its_cause(content, message, tmp_path):
    with pytest.raises(ValueError, match=f"board.csv.*{message}"):
        read(tmp_path, content)


def test_the_first_form_of_the_table_still_opens_whole(tmp_path):
    path = Path(__file__).parents[1] / "compat" / "measurements_v1.csv"
    assert read(tmp_path, path.read_bytes(), "Board") == [pytest.approx(row) for row in MEANT]
    assert [each.clock_hz for each in table.read(path, "board")] == [500e6, None]


@pytest.fixture
def board(tmp_path):
    """Writes layers, and the figures of a chip whose keys are known. Each time is multiplied by one of `noise`."""

    def write(noise=(1, 1, 1, 1, 1, 1)):
        script, lines = ["import torch"], ["model,precision,seconds,joules"]
        chip = {"base": "default", **BOARD, "energy": {"leakage_watts": 0.7}}
        for number, (rows, width) in enumerate(SHAPES):
            built = f"torch.nn.Linear({width}, {width}, device='meta'), (torch.empty({rows}, {width}, device='meta'),)"
            script.append(f"def layer{number}(): return {built}")
            model, inputs = eval(built)
            found = torch_npu.estimate(model, *inputs, target=chip, precision="float16")
            lines.append(f"layers.py:layer{number},float16,{found.seconds * noise[number]},{found.energy_joules}")
        (tmp_path / "layers.py").write_text("\n".join(script))
        (tmp_path / "board.csv").write_text("\n".join(lines))

    return write


KEYS = "--fit launch_seconds,matrix.efficiency dram.bytes_per_second energy.leakage_watts"


def test_calibration_recovers_a_known_chip_and_writes_its_target(npu, board, tmp_path):
    board()
    found = json.loads(npu(f"calibrate board.csv --base default --trust {KEYS} --json -o mine.json"))
    assert list(found["values"].values()) == pytest.approx([40e-6, 0.5, 8e9, 0.7], rel=0.01)
    assert found["mean_errors"]["before"]["time"] > 0.5
    assert max(found["mean_errors"]["cross_validated"].values()) < 0.02
    written = json.loads((tmp_path / "mine.json").read_text())
    assert (written["name"], "base" in written) == ("mine", False)
    estimate = torch_npu.estimate(torch.relu, torch.empty(8), target=tmp_path / "mine.json")
    assert estimate.seconds_interval[1] == pytest.approx(estimate.seconds * written["error"]["time_factor"])


def test_a_target_takes_the_clock_of_its_rows(npu, board, tmp_path):
    board()
    header, *rows = (tmp_path / "board.csv").read_text().splitlines()
    (tmp_path / "board.csv").write_text("\n".join([f"{header},MHz", *(f"{row},700" for row in rows)]))
    assert json.loads(npu("calibrate board.csv --base default --trust --json"))["target"]["clock_hz"] == 700e6


@pytest.mark.parametrize("command", ["calibrate board.csv --base default --trust --json", "targets hexagon"])
def test_an_edited_target_is_no_longer_validated(npu, board, command):
    board()
    printed = json.loads(npu(command))
    document = printed.get("target", printed)
    for edit, is_validated in (({"name": "mine"}, True), ({"cores": 3}, False)):
        estimate = torch_npu.estimate(torch.relu, torch.empty(8, dtype=torch.half), target=document | edit)
        assert (estimate.seconds_interval is not None) == is_validated
        assert targets.validation(targets.resolve(document | edit)).startswith("Fitted") == is_validated


def test_a_row_in_the_wrong_unit_is_pointed_out(board, tmp_path):
    board(noise=(1, 1, 1000, 1, 1, 1))
    path, base = str(tmp_path / "board.csv"), targets.resolve("default")
    found = fit.calibrate(cases_of(path, table.read(path), base, is_trusted=True), base, list(fit.KEYS)[:1])
    assert any(doubt.startswith("line 4: even fitted, its time") for doubt in found.doubts())


def test_a_model_has_no_say_in_its_own_cross_validated_error(npu, board):
    board(noise=(3, 1, 1, 1, 1, 1))
    printed = npu(f"calibrate board.csv --base default --trust {KEYS}")
    (line,) = (line for line in printed.splitlines() if "layer0" in line)
    assert int(line.split()[5].rstrip("%")) == pytest.approx(-67, abs=2)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "line 2: layers.py:layer0: loading it may run code"),
        ("--trust --fit cores", "'cores' cannot be fitted"),
        (f"--trust --fit {' '.join(list(fit.KEYS)[:9])}", "at most 8 keys"),
        (f"--trust --fit {' '.join(list(fit.KEYS)[:6])}", "needs more than 6 measurement"),
        ("--trust -o board.csv", "would replace an input"),
        ("--trust -o layers.py", "would replace an input"),
        ("--trust --base edge-tpu", "line 2: layers.py:layer0: 1 of the program's"),
    ],
)
def test_a_bad_calibration_names_its_cause(npu, board, flags, message):
    board()
    assert message in npu(f"calibrate board.csv --base default {flags}")


def test_without_scipy_the_error_says_what_to_install(npu, board, monkeypatch):
    board()
    monkeypatch.setitem(sys.modules, "scipy.optimize", None)
    assert "pip install scipy" in npu("calibrate board.csv --base default --trust")


def test_an_interval_takes_the_rank_that_holds_nine_in_ten():
    assert fit.factor([1.1, 0.5, 1.2]) == 2
    assert fit.factor([1 + step / 4 for step in range(1, 40)]) == 10
