import base64
import csv
import html
import json
import re
import sys
from pathlib import Path

import pytest
import torch
from torch import nn

import torch_npu
from torch_npu._text.units import with_unit
from torch_npu.timing import advice, api, targets


def layers(width):
    with torch.device("meta"):
        return nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width)), torch.empty(1, width)


def test_an_estimate_has_its_targets_interval_or_says_that_it_has_none():
    found = torch_npu.estimate(*layers(64), target="hexagon", precision="int8")
    factor = json.loads(targets.resolve("hexagon").json)["error"]["time_factor"]
    assert found.seconds_interval == pytest.approx((found.seconds / factor, found.seconds * factor))
    assert found.energy_interval is None
    for text in (str(found), repr(found)):
        assert re.search(r"Likely time: \d.* to \d.*s\. Likely energy: not validated\.", text)
    assert found.retarget({"base": "hexagon", "cores": 2}).seconds_interval is None


def test_intervals_reach_tables_and_plots_until_a_key_is_changed(npu, tmp_path):
    npu("estimate net.py:build --target apple-ane --precision int8 --csv rows.csv --roofline roof.svg")
    row = next(csv.DictReader((tmp_path / "rows.csv").read_text().splitlines()))
    assert 0 < float(row["total_joules_low"]) < float(row["total_joules_high"])
    assert all(text in (tmp_path / "roof.svg").read_text() for text in ("Likely time", "<!-- 0 -->"))
    printed = npu("sweep net.py:build --target hexagon --precision int8 --set cores=1,2 --csv all.csv --plot all.svg")
    same, changed = csv.DictReader((tmp_path / "all.csv").read_text().splitlines())
    assert float(same["seconds_low"]) < float(same["modelled_seconds"]) < float(same["seconds_high"])
    assert changed["seconds_low"] == same["joules_high"] == "not validated"
    assert "not validated" in printed
    assert all(text in (tmp_path / "all.svg").read_text() for text in ("not validated", "<!-- cores=2 -->"))


def test_advice_is_priced_as_the_change_would_be():
    model, x = layers(2400)
    found = torch_npu.estimate(model, x, target="edge-tpu", precision="int8")
    given = {each.change: each for each in advice.advise(found, lambda to: api.job_of(model, (x,), {}, to), None)}
    assert re.match(r"The weights exceed their room in SRAM by 3\.\d+ MB", given["with int4 weights"].finding)
    assert given["with int4 weights"].seconds < found.seconds / 5
    bandwidth = 2 * targets.resolve("edge-tpu").dram_bytes_per_second
    faster = found.retarget({"base": "edge-tpu", "dram": {"bytes_per_second": bandwidth}})
    promised = given["with twice the bandwidth"]
    assert (promised.seconds, promised.joules) == pytest.approx((faster.seconds, faster.energy_joules))
    assert "in int8" not in given


def test_the_report_holds_every_chip_against_the_budget(npu, tmp_path):
    (tmp_path / "chip.json").write_text(json.dumps({"base": "default", "name": "<script>&"}))
    command = "estimate net.py:build --target chip.json --precision float16"
    seconds = json.loads(npu(f"{command} --json --report page.html --deadline 0.4ms --energy-budget 1mJ"))["seconds"]
    page = (tmp_path / "page.html").read_text()
    rows = [re.findall(r"<td.*?>(.*?)</td>", row) for row in re.findall("<tr>.*?</tr>", page.split("</table>")[0])]
    by_chip = {html.unescape(row[0]): row[1:] for row in rows[1:]}
    assert set(by_chip) == {"<script>&", *torch_npu._C.timing.builtin_names()}
    assert "<script>" not in page
    assert by_chip["<script>&"][:3] == [with_unit(seconds, "s"), "not validated", "meets, as modelled"]
    assert re.fullmatch(r"[\d.]+ kB of 8.389 MB", by_chip["default"][-2])
    assert by_chip["default"][-1].endswith("(100%)")
    assert (by_chip["tpu-v6e"][2], by_chip["hexagon"][2]) == ("meets", "too close to call")
    assert by_chip["edge-tpu"] == ["Cannot run the program as it is"]
    assert all(text in page for text in ("It would run once converted: in int8", "<td>=cmd()</td>", "<th>Limit</th>"))
    assert b"<!-- hexagon -->" in base64.b64decode(re.search('base64,(.*?)"', page)[1])


def test_the_report_needs_no_matplotlib_and_no_chip_that_can_run_the_program(npu, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert "cannot run on edge-tpu" in npu("estimate net.py:build --target edge-tpu --report page.html")
    assert "pip install matplotlib" in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--report net.py", "would replace an input"),
        ("--deadline 5ms", "are for --report"),
        ("--report p.html --energy-budget 5", "an energy with a unit"),
        ("--report p.html --energy-budget 0mJ", "above zero"),
    ],
)
def test_a_bad_report_names_its_cause(npu, flags, message):
    assert message in npu(f"estimate net.py:build {flags}")


def test_a_file_with_none_of_the_optional_mechanisms_keeps_its_figures():
    """They are those of the release that introduced the format."""
    with torch.device("meta"):
        convolutions = [nn.Conv2d(3, 64, 3, 2), nn.ReLU(), nn.Conv2d(64, 64, 3, groups=64), nn.Conv2d(64, 96, 3)]
        model, x = nn.Sequential(*convolutions, nn.MaxPool2d(2), nn.GroupNorm(4, 96)), torch.empty(2, 3, 512, 512)
    path = Path(__file__).parents[1] / "compat" / "target_v1.json"
    found = torch_npu.estimate(model, x, target=path, precision="float16")
    expected = 0.00347570370893463, 0.01478838913374431, 123711936
    assert (found.seconds, found.energy_joules, found.dram_bytes) == pytest.approx(expected, rel=1e-9)
