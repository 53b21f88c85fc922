"""Changes to a program or a chip that would help. Each is priced, and kept only if it gains enough."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import torch

from torch_npu._C import timing
from torch_npu._text.units import with_unit
from torch_npu.timing import rows, targets
from torch_npu.timing.jobs import Commands, Job, Launch
from torch_npu.timing.result import Estimate, Unrunnable

# The same program at a precision.
Conversions = Callable[[torch.dtype], Job]

_LEAST_GAIN = 0.05


@dataclass(frozen=True)
class Advice:
    finding: str
    change: str
    seconds: float
    joules: float

    def __str__(self) -> str:
        return f"{self.finding}: {self.change}, {with_unit(self.seconds, 's')} and {with_unit(self.joules, 'J')}."


def _priced(finding: str, change: str, commands: Commands, target: timing.Target) -> Advice:
    return Advice(finding, change, *rows.totals(commands, target)[:2])


def _share(found: Estimate, limit: str) -> float:
    return sum(row.seconds for row in found.rows if row.limit == limit) / found.seconds


def _limit(found: Estimate, limit: str, engines: str) -> str:
    share = _share(found, limit)
    return f"{engines} limit {share:.0%} of the time" if share >= _LEAST_GAIN else f"{engines} hold up some transfers"


def conversions(converted: Conversions, target: timing.Target, finding: str) -> Iterator[Advice]:
    """Those that leave nothing to the host, whose time would not be counted."""
    for dtype in (torch.float16, torch.int8):
        try:
            found = Estimate(converted(dtype), target)
        except Unrunnable:
            continue
        if not found.fallbacks:
            yield Advice(finding, f"in {str(dtype).removeprefix('torch.')}", found.seconds, found.energy_joules)


def _for_weights(found: Estimate) -> Iterator[Advice]:
    commands, target = found._commands, found._target
    memory = rows.memory(commands, target)
    streamed = with_unit(memory.weight_bytes - memory.kept_bytes, "B")
    finding = f"Each run loads {streamed} of weights from DRAM"
    if json.loads(target.json)["sram"]["keeps_weights"]:
        finding = f"The weights exceed their room in SRAM by {streamed}"
    narrower = [
        replace(each, workload=each.workload.with_weight_bits(4)) if isinstance(each, Launch) else each
        for each in commands.commands
    ]
    yield _priced(finding, "with int4 weights", replace(commands, commands=narrower), target)


def _for_the_chip(found: Estimate) -> Iterator[Advice]:
    target = found._target
    document = json.loads(target.json)
    traffic = f"{with_unit(found.dram_bytes, 'B')} cross to DRAM"
    if _share(found, "dram") >= _LEAST_GAIN:
        traffic += f", which limits {_share(found, 'dram'):.0%} of the time"
    host_seconds = sum(row.seconds for row in found.rows if row.instruction == "launch")
    changes: list[tuple[str, str, dict[str, object]]] = [
        (
            traffic,
            f"on a chip with {with_unit(2 * target.sram_bytes, 'B')} of SRAM",
            {f"sram.{key}": 2 * document["sram"][key] for key in ("size_bytes", "tile_bytes")},
        ),
        (traffic, "with twice the bandwidth", {"dram.bytes_per_second": 2 * target.dram_bytes_per_second}),
        (
            _limit(found, "matrix", "The arrays"),
            "with twice as many",
            {"matrix.arrays": 2 * document["matrix"]["arrays"]},
        ),
        (
            _limit(found, "vector", "The vector lanes"),
            "with twice as many",
            {"vector.lanes": 2 * document["vector"]["lanes"]},
        ),
        (
            f"The host's share of a call is {host_seconds / found.seconds:.0%} of the time",
            "if the next call is prepared while this one runs",
            {"launch_seconds": 0, "staging_bytes_per_second": 0},
        ),
    ]
    for finding, change, values in changes:
        try:
            other = targets.changed(target, values)
        except ValueError:  # The key is at the end of its range.
            continue
        yield _priced(finding, change, found._commands, other)


def _for_the_deadline(found: Estimate, deadline_seconds: float) -> Iterator[Advice]:
    finding = f"The deadline is {with_unit(deadline_seconds, 's')}"
    target = found._target
    clocks = [point["clock_hz"] for point in json.loads(target.json)["operating_points"]]
    options = [
        _priced(finding, f"at {with_unit(clock, 'Hz')}", found._commands, targets.changed(target, {"clock_hz": clock}))
        for clock in clocks
    ]
    if in_time := [option for option in options if option.seconds <= deadline_seconds]:
        yield min(in_time, key=lambda option: option.joules)


def advise(found: Estimate, converted: Conversions, deadline_seconds: float | None) -> list[Advice]:
    """The fastest first."""
    if not found.seconds:
        return []
    options = [
        *conversions(converted, found._target, "The program computes in wider floats than it may need"),
        *_for_weights(found),
        *_for_the_chip(found),
        *(_for_the_deadline(found, deadline_seconds) if deadline_seconds else ()),
    ]
    limit = 1 - _LEAST_GAIN
    helpful = [x for x in options if x.seconds < limit * found.seconds or x.joules < limit * found.energy_joules]
    return sorted(helpful, key=lambda option: option.seconds)
