"""Every OpInfo entry gives the CPU's results, and runs on the CPU only for a stated reason."""

import tomllib
from fnmatch import fnmatch
from pathlib import Path

import pytest
import torch
from opinfo_sweep import Sweep, run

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
