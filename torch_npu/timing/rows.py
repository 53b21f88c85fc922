"""The modelled cost of each instruction of a program."""

from dataclasses import dataclass, field
from typing import NamedTuple

from torch_npu._C import timing
from torch_npu.timing.jobs import Commands, Launch, Transfer
from torch_npu.timing.places import Place

RESOURCES = ("dram", "matrix", "vector", "host link")


@dataclass(frozen=True)
class Row:
    """One instruction, launch or transfer. Every figure is modelled."""

    layer: str
    op: str
    instruction: str
    seconds: float
    utilisation: float  # Multiply-adds done, of those that their engine could have done in the time.
    multiply_adds: int
    dram_bytes: int
    energy_joules: float
    limit: str  # A resource, or "latency" if most of the time waits for none.
    filename: str
    lineno: int
    instruction_id: int | None = None  # Its place in the launch's program, as in a profile, a fault or a disassembly.
    source_ids: tuple[int, ...] = ()  # Of the ops whose work it does, among that program's.


@dataclass(frozen=True)
class Activity:
    """What the engines do during a row."""

    busy_seconds: list[float] = field(default_factory=lambda: [0.0] * len(RESOURCES))
    lead_seconds: float = 0.0
    prefetch_seconds: float = 0.0  # The part of the DRAM time that fell in earlier rows.
    peak_per_second: float = 0.0


def _row(
    target: timing.Target,
    place: Place,
    instruction: str,
    seconds: float,
    activity: Activity,
    dram_bytes: float = 0,
    joules: float = 0,
    multiply_adds: float = 0,
    instruction_id: int | None = None,
) -> tuple[Row, Activity]:
    busiest, resource = max(zip(activity.busy_seconds, RESOURCES, strict=True))
    row = Row(
        place.layer,
        place.op,
        instruction,
        seconds,
        multiply_adds / activity.peak_per_second / seconds if multiply_adds else 0.0,
        round(multiply_adds),
        round(dram_bytes),
        joules + target.leakage_watts * seconds,
        resource if busiest >= seconds - sum(activity.busy_seconds) and busiest else "latency",
        *place.source,
        instruction_id,
        place.source_ids,
    )
    return row, activity


def _launch_rows(launch: Launch, target: timing.Target) -> list[tuple[Row, Activity]]:
    rows = []
    for step in launch.workload.price(target):
        name, index, seconds, lead_seconds, busy_seconds, dram_bytes, prefetched, joules, multiply_adds, peak = step
        activity = Activity(
            busy_seconds, lead_seconds, prefetched / target.dram_bytes_per_second, peak * target.clock_hz
        )
        place = launch.places.of(index, multiply_adds > 0)
        rows.append(_row(target, place, name, seconds, activity, dram_bytes, joules, multiply_adds, index))
    return [_row(target, Place(), "launch", launch.workload.call_seconds(target), Activity()), *rows] if rows else []


def price(commands: Commands, target: timing.Target) -> list[tuple[Row, Activity]]:
    rows = []
    for command in commands.commands:
        if isinstance(command, Transfer):
            seconds, busy_seconds, joules = target.transfer(command.size_bytes)
            rows.append(
                _row(target, command.place, "transfer", seconds, Activity(busy_seconds), command.size_bytes, joules)
            )
        else:
            rows += _launch_rows(command, target)
    return rows


def totals(commands: Commands, target: timing.Target) -> tuple[float, float, float]:
    """The seconds, joules and DRAM bytes of all the rows, without making them."""
    seconds = joules = dram_bytes = 0.0
    for command in commands.commands:
        if isinstance(command, Transfer):
            own_seconds, _, own_joules = target.transfer(command.size_bytes)
            own_bytes = float(command.size_bytes)
        else:
            own_seconds, own_joules, own_bytes = command.workload.totals(target)
        seconds, joules, dram_bytes = seconds + own_seconds, joules + own_joules, dram_bytes + own_bytes
    return seconds, joules + target.leakage_watts * seconds, dram_bytes


class Memory(NamedTuple):
    peak_sram_bytes: float
    weight_bytes: float
    kept_bytes: float  # Of the weights, those that stay on the chip.


def memory(commands: Commands, target: timing.Target) -> Memory:
    each = [command.workload.memory(target) for command in commands.commands if isinstance(command, Launch)]
    peaks, weights, kept = zip((0.0, 0.0, 0.0), *each, strict=True)
    return Memory(max(peaks), sum(weights), sum(kept))
