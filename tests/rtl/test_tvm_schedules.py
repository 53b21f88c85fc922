import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

import torch_npu.tvm
from torch_npu.tvm import Tiling

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"


def test_tvms_schedules_give_the_engines_bits_on_the_rtl_in_the_modelled_cycles(monkeypatch):
    monkeypatch.setattr(sys, "path", [str(BENCHMARKS), *sys.path])
    table = runpy.run_path(str(BENCHMARKS / "tvm_schedules.py"))
    module = table["quantized_linear"](32, 64, 64)
    layer = torch_npu.tvm.legalize(module, target="rtl-8x8")
    x = np.random.RandomState(0).randint(-128, 128, (32, 64)).astype("int8")
    searched = torch_npu.tvm.search(layer, trials=16).tiling
    for tiling in (searched, Tiling(16, 16, 16, double=()), Tiling(8, 32, 32, False, ("x",)), Tiling(32, 8, 64)):
        program = layer.lower(layer.schedule(tiling))
        y, cycles = program.simulate(x)
        np.testing.assert_array_equal(y, layer.run(x))
        assert cycles == pytest.approx(table["cycles"](program), rel=0.03)
    with pytest.raises(ValueError, match="not of default"):
        torch_npu.tvm.legalize(module, target="default").planned().simulate(x)
