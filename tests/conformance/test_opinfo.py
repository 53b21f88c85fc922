"""Every OpInfo entry gives the CPU's results, and runs on the CPU only for a stated reason."""

import tomllib
from fnmatch import fnmatch
from pathlib import Path

import export_sweep
import pytest
import torch
from opinfo_sweep import Sweep, run
from torch.testing._internal.common_methods_invocations import op_db

EXCEPTIONS = tomllib.loads(Path(__file__).with_name("exceptions.toml").read_text())
SWEEPS = {
    "float32": Sweep(),
    "noncontiguous": Sweep(noncontiguous=True, checks_strides=True, samples=3),
    "int64": Sweep(torch.int64),
    "bool": Sweep(torch.bool),
    "bfloat16": Sweep(torch.bfloat16, samples=4),
    "float16": Sweep(torch.float16, samples=4),
    "backward": Sweep(backward=True),
}


def is_excused(op, entry, sweep):
    return any(
        any(fnmatch(op.removeprefix("aten::"), pattern) for pattern in row["ops"])
        and any(fnmatch(entry, pattern) for pattern in row.get("entries", ["*"]))
        and sweep in row.get("sweeps", SWEEPS)
        for row in EXCEPTIONS["fallbacks"]
    )


@pytest.mark.parametrize("sweep", SWEEPS)
def test_entries_match_the_cpu_and_stay_native(sweep):
    outcomes = run(SWEEPS[sweep])
    assert not {entry: outcome.problem for entry, outcome in outcomes.items() if outcome.problem}
    fallbacks = [(entry, op) for entry, outcome in outcomes.items() for op in outcome.fallbacks]
    assert not [(entry, op) for entry, op in fallbacks if not is_excused(op, entry, sweep)]
    assert sum(not outcome.fallbacks for outcome in outcomes.values()) >= EXCEPTIONS["native"][sweep]


def test_what_is_native_runs_from_a_file():
    """On every third entry, as exports are slow. `export_sweep.py` runs them all."""
    verdicts = list(export_sweep.run(Sweep(samples=2), every=3))
    assert not [(entry, details) for entry, verdict, details in verdicts if verdict == "wrong"]
    refused = {entry for entry, verdict, _ in verdicts if verdict == "refused"}
    assert len(refused) <= 0.1 * len(verdicts)
    eager = run(Sweep(), {info.name for info in op_db if info.full_name in refused})
    native = {entry for entry in refused if not eager[entry].fallbacks}
    assert native <= {entry for row in EXCEPTIONS["refusals"] for entry in row["entries"]}
