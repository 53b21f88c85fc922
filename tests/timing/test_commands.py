import csv
import json

import pytest
import torch

import torch_npu


def read_csv(path):
    with open(path, newline="") as file:
        return list(csv.DictReader(file))


def test_estimate_writes_each_form(npu, tmp_path):
    found = json.loads(npu("estimate net.py:build --json --csv rows.csv --trace trace.json --roofline roof.png"))
    rows = read_csv("rows.csv")
    assert [row["layer"] for row in rows] == ["", "0", "'=cmd()"]
    assert sum(float(row["seconds"]) for row in rows) == pytest.approx(found["seconds"])
    assert (tmp_path / "roof.png").read_bytes().startswith(b"\x89PNG")
    assert json.loads((tmp_path / "trace.json").read_text())["traceEvents"]


def test_estimate_takes_saved_programs_at_other_shapes(npu):
    shapes = [{0: torch.export.Dim("rows")}]
    program = torch.export.export(torch.nn.Linear(8, 4), (torch.ones(3, 8),), dynamic_shapes=shapes)
    torch.export.save(program, "m.pt2")
    torch_npu.export(program, "m.npu")
    for name in ("m.pt2", "m.npu"):
        assert json.loads(npu(f"estimate {name} --shape 50,8 --json"))["rows"][1]["multiply_adds"] == 50 * 32


def test_a_sweep_finds_the_least_energy_within_a_deadline(npu, tmp_path):
    grid = "sweep net.py:build --target default tpu-v6e edge-tpu --set cores=1:4:3 --operating-points --csv all.csv"
    printed = npu(f"{grid} --deadline 40us --plot front.svg")
    rows = read_csv("all.csv")
    assert len(rows) == 3 * (5 + 3 + 4)
    assert {row["cores"] for row in rows} == {"1", "2", "4"}
    assert all(("float32" in row["note"]) == (row["target"] == "edge-tpu") for row in rows)
    costs = [(float(row["modelled_seconds"]), float(row["energy_joules"]), row) for row in rows if not row["note"]]
    pairs = {cost[:2] for cost in costs}
    unbeaten = {a for a in pairs if not any(b != a and b[0] <= a[0] and b[1] <= a[1] for b in pairs)}
    assert sorted(cost[:2] for cost in costs if cost[2]["pareto"] == "True") == sorted(unbeaten)
    best = min((cost for cost in costs if cost[0] <= 40e-6), key=lambda cost: cost[1])[2]
    settings = f"cores={best['cores']} clock_hz={float(best['clock_hz']):.10g}"
    assert f"Least energy within 40 us: {best['target']}, {settings}" in printed
    assert (tmp_path / "front.svg").stat().st_size > 0
    assert "no point ends within 1 ns" in npu(f"{grid} --deadline 1ns")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("sweep net.py:build --set sram.size=1MiB", '"sram.size" is unknown'),
        ("sweep net.py:build --set cores=1.5", '"cores" must be a whole number'),
        ("sweep net.py:build --set sram.size_bytes=1MHz", "'MHz' is the unit of a frequency"),
        ("sweep net.py:build --set sram.keeps_weights=maybe", "must be true or false"),
        ("sweep net.py:build --set sram.size_bytes=1MB,,2MB", "must be a size"),
        ("sweep net.py:build --deadline 0ms", "above zero"),
        ("sweep net.py:build --shape 2,b", "must be a shape"),
        ("sweep net.py:build --precision int4", "must be one of int8"),
        ("sweep net.py:build --set cores.count=1", "'cores' is not a section"),
        ("sweep net.py:build --set cores=1 --set cores=2", "cores is set twice"),
        ("sweep net.py:build --set cores=1:2", "not LOW:HIGH:COUNT"),
        ("sweep net.py:build --set clock_hz=1M:1G:5000 --set cores=1,2,3", "over the limit of 10,000"),
        ("sweep net.py:build --set base=tpu-v6e", "chosen with --target"),
        ("estimate net.py:build --set sram.size_bytes=4.1M --set dtypes=int8+bool", "not compute in float32"),
        ("sweep net.py:build --deadline 5", "with a unit"),
        ("sweep net.py:build --plot front.txt", "must end in .svg"),
        ("estimate net.py:build --set cores=1,2", "which is for npu sweep"),
        ("estimate net.py:build --csv net.py", "would replace an input"),
        ("estimate net.py:build --shape 1 --shape 2", "1 input tensor(s), but 2"),
        ("estimate net.py:other", "must have a function other()"),
        ("estimate net.py", "name the function"),
        ("estimate missing.npu", "missing.npu"),
        ("targets nothing", "nor one of"),
    ],
)
def test_bad_commands_name_their_cause(npu, command, message):
    assert message in npu(command)


def test_a_sweep_takes_values_as_people_type_them(npu):
    typed = (
        "--target TPU-v6e,Default, --shape '(2, 256)' --deadline 250\N{MICRO SIGN}s --precision BF16 "
        "--set 'sram.size_bytes = 4 MiB, 8MB,' --set clock_hz=250MHz:1GHz:3 --set dram.bytes_per_second=50GB/s "
        "--set sram.keeps_weights=True --set matrix.rates.bfloat16=1"
    )
    plain = (
        "--target tpu-v6e default --shape 2,256 --deadline 0.00025s --precision bfloat16 "
        "--set sram.size_bytes=4194304,8000000 --set clock_hz=25e7,5e8,1e9 --set dram.bytes_per_second=5e10 "
        "--set sram.keeps_weights=true --set matrix.rates.bfloat16=1"
    )
    found, expected = (json.loads(npu(f"sweep net.py:build --json {flags}")) for flags in (typed, plain))
    assert found == expected
    assert len(found["points"]) == 12
    assert found["least_energy"] in found["points"]


def test_figures_come_with_their_targets_validation(npu):
    expected = {name: json.loads(npu(f"targets {name}"))["validation"] for name in ("hexagon", "apple-ane")}
    assert all("Cross-validated" in statement for statement in expected.values())
    sweep = "sweep net.py:build --target hexagon apple-ane --precision float16"
    printed = npu(f"{sweep} --csv all.csv")
    assert all(f"Validation of {name}: {statement}" in printed for name, statement in expected.items())
    for rows in (read_csv("all.csv"), json.loads(npu(f"{sweep} --json"))["points"]):
        assert {row["target"]: row["validation"] for row in rows} == expected
    estimate = "estimate net.py:build --target hexagon --precision float16"
    assert expected["hexagon"] in npu(estimate)
    assert json.loads(npu(f"{estimate} --json"))["validation"] == expected["hexagon"]


def test_a_printed_target_is_a_target_file(npu, tmp_path):
    assert "gemmini-8x8" in npu("targets")
    (tmp_path / "chip.json").write_text(npu("targets hexagon"))
    assert npu("targets chip.json") == npu("targets hexagon")
