"""The targets stay near the chips, and the manual's decision still follows from the model."""

import csv
import importlib
import json
from pathlib import Path

import pytest
import torch
import transformers

import torch_npu
from torch_npu.timing import targets
from torch_npu.timing.calibration import fit

ROOT = Path(__file__).parents[2]
FITTED = ["edge-tpu", "edge-tpu-usb", "hexagon", "hexagon-8-gen-3", "apple-a14", "apple-ane", "jetson-dla", "ethos-u65"]


@pytest.fixture
def validation(benchmarks):
    return importlib.import_module("validation")


@pytest.mark.parametrize("name", FITTED)
def test_a_target_is_what_its_published_rows_give(validation, name):
    """If the model has changed, take the values and the errors that tests/benchmarks/validation.py prints."""
    found, shipped = validation.refit(name), targets.resolve(name)
    as_shipped = fit._Fitter(shipped, [], counts_dram=True).errors(found.cases, {})
    for kind, ratios in found.ratios(as_shipped).items():
        assert ratios == pytest.approx(found.ratios(found.fitted)[kind], rel=0.03)
    assert fit.mean_error(as_shipped.time) < 0.14
    assert json.loads(shipped.json).get("error", {}) == pytest.approx(found.factors(), rel=0.15)


def test_single_layers_stay_near_the_tpu_and_gemmini(validation):
    assert fit.mean_error(list(validation.tpu_ratios())) < 0.06
    for of_convolutions in (False, True):
        assert fit.worst_error(list(validation.gemmini_ratios(of_convolutions))) < 0.05


def test_cascades_cut_the_traffic_of_mobilenet_in_a_small_sram():
    with torch.device("meta"):
        model = transformers.MobileNetV2ForImageClassification(transformers.MobileNetV2Config(num_labels=1001)).eval()
    found = torch_npu.estimate(model, torch.empty(1, 3, 224, 224, device="meta"), precision="int8")
    flat, cascades = (
        found.retarget({"base": "default", "sram": {"size_bytes": 256 << 10, "tiles": tiles}}).dram_bytes
        for tiles in ("flat", "cascades")
    )
    assert flat == pytest.approx(14.6e6, rel=0.01)
    assert cascades < 0.5 * flat


def test_racing_to_idle_wins_where_the_manual_says(benchmarks):
    study = importlib.import_module("race_to_idle")
    program = study.captured()
    records = list(study.simulate(program))
    stored = list(csv.DictReader((ROOT / "docs" / "results" / "race-to-idle.csv").read_text().splitlines()))
    for column in ("frame_mj", "late_share"):
        assert [row[column] for row in records] == pytest.approx([float(row[column]) for row in stored], 0.03, 0.003)
    best = {case: chosen["clock_mhz"] for case, _, chosen in study.decisions(records)}
    assert best["edge-tpu-usb", "periodic", "asleep"] == best["edge-tpu-usb", "bursty", "asleep"] == 500
    assert best["default", "periodic", "awake"] == 250
    # QuTiBench's two measurements of this network.
    assert study.break_even_watts(program) == pytest.approx((4.86 - 3.63) / (4.08 - 2.57), rel=0.25)
