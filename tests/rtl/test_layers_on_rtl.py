"""Random layers from layers.cpp, through the firmware and the RTL."""

import json
import statistics
from typing import NamedTuple

import pytest

from torch_npu._simulation import tools

# The target was set from the design, and checked on seeds below 1,000. These are others.
FIRST_SEED = 100_000
# With a clock of 100 MHz: the board's own, 8 bytes in every cycle at once, and 8 bytes in 6 cycles after 60.
MEMORIES = {
    "board": {},
    "fast": {"bytes_per_second": 800e6, "latency_seconds": 10e-9},
    "slow": {"bytes_per_second": 800e6 / 6, "latency_seconds": 600e-9},
}


class Layer(NamedTuple):
    seed: float
    cycles: float
    modelled: float
    differing: float
    tiles: float


@pytest.fixture
def run_layers(bench, tmp_path):
    def run(dram, *arguments):
        (tmp_path / "firmware").write_bytes(tools.firmware(tools.firmware_sources()))
        (tmp_path / "target.json").write_text(json.dumps({"base": "rtl-8x8", "dram": dram}))
        libraries = tools.core_library(), tools.chip_library(tools.chip_sources())
        done = bench("rtl_layers", *libraries, tmp_path / "firmware", tmp_path / "target.json", *arguments)
        assert done.returncode == 0, done.stderr
        layers = [Layer(*map(float, line.split())) for line in done.stdout.splitlines()]
        assert [layer for layer in layers if layer.differing] == []
        assert any(layer.tiles > 3 for layer in layers)
        return layers

    return run


@pytest.mark.parametrize("memory", MEMORIES)
def test_the_model_is_within_three_percent_of_the_rtl(run_layers, memory, is_short):
    layers = run_layers(MEMORIES[memory], FIRST_SEED + 1000 * [*MEMORIES].index(memory), 25 if is_short else 200)
    errors = [abs(layer.modelled / layer.cycles - 1) for layer in layers]
    cycles = sorted(layer.cycles for layer in layers)
    print(f"{memory} memory: {len(layers)} layers of {cycles[0]:,.0f} to {cycles[-1]:,.0f} cycles", end=", ")
    print(f"{sum(layer.tiles > 1 for layer in layers)} with several tiles", end=". ")
    print(f"Mean error {statistics.mean(errors):.3%}, worst {max(errors):.3%}")
    assert [layer for layer, error in zip(layers, errors, strict=True) if error > 0.03] == []


def test_tiles_that_the_planner_would_not_choose_give_the_same_bits(run_layers, is_short):
    layers = run_layers({}, 0, 20 if is_short else 100, "own")
    assert sum(layer.tiles > 1 for layer in layers) > len(layers) / 2
