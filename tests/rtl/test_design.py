"""The RTL as a design: lint, and synthesis."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from torch_npu._simulation import tools

# The SRAM stays a memory, which a real flow would take from a library. All the rest becomes gates and flip-flops.
SYNTHESIS = (
    "synth -top npu -noshare -run :fine; opt -fast -full; techmap; opt -fast; abc -fast; opt -fast; check -assert;"
    " flatten; opt_clean; tee -q -o cells.json stat -json"
)


@pytest.fixture
def run_on_sources(tmp_path):
    sources = tools.chip_sources()
    for name, text in sources.items():
        (tmp_path / name).write_text(text)

    def run(*command):
        done = subprocess.run([*command, *sources], cwd=tmp_path, capture_output=True, text=True)
        assert (done.returncode, done.stdout + done.stderr) == (0, "")

    return run


def test_verilator_has_no_warning(run_on_sources):
    run_on_sources("verilator", "--lint-only", "-Wall", "--top-module", "npu")


def test_yosys_synthesises_as_many_cells_as_the_manual_says(run_on_sources, tmp_path, is_short):
    if is_short:
        pytest.skip("synthesis takes minutes")
    run_on_sources("yosys", "-q", "-p", SYNTHESIS)
    design = json.loads((tmp_path / "cells.json").read_text())["design"]
    kinds = design["num_cells_by_type"]
    print(f"{design['num_cells']:,} cells, {sum(n for kind, n in kinds.items() if 'DFF' in kind):,} flip-flops")
    assert {kind: count for kind, count in kinds.items() if not kind.startswith("$_")} == {"$mem_v2": 2}
    assert [kind for kind in kinds if "LATCH" in kind] == []
    page = (Path(__file__).parents[2] / "docs" / "results" / "rtl.md").read_text()
    stated = int(re.search(r"([\d,]+) cells", page)[1].replace(",", ""))
    assert design["num_cells"] == pytest.approx(stated, rel=0.1)  # Another release of Yosys gives a few more or fewer.
