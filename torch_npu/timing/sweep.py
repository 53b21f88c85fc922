"""One program over a grid of targets and parameters."""

import itertools
import json
import math
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass

from torch_npu._C import timing
from torch_npu.compat.private_isolation import alone
from torch_npu.timing import intervals, targets
from torch_npu.timing.jobs import Job
from torch_npu.timing.result import Estimate, Unrunnable, assumptions, caveats

MAX_POINTS = 10_000
_MAX_TASKS = 64

# The last program that this process captured for an executor, by the sweep that it belongs to.
_captured: dict[uuid.UUID, Job] = {}


@dataclass(frozen=True)
class Point:
    target: timing.Target
    changes: Mapping[str, object]


@dataclass(frozen=True)
class Outcome:
    point: Point
    seconds: float | None = None  # None if the target cannot run the program.
    energy_joules: float | None = None
    dram_bytes: int | None = None
    host_ops: int = 0
    note: str = ""
    assumptions: tuple[str, ...] = ()

    @property
    def cost(self) -> tuple[float, float]:
        assert self.seconds is not None
        assert self.energy_joules is not None
        return self.seconds, self.energy_joules

    @property
    def likely(self) -> tuple[intervals.Interval, intervals.Interval]:
        return (None, None) if self.seconds is None else intervals.of(self.point.target, *self.cost)

    def record(self, is_on_front: bool) -> dict[str, object]:
        target = self.point.target
        return {
            "target": target.name,
            **self.point.changes,
            "clock_hz": target.clock_hz,
            "volts": target.volts,
            "modelled_seconds": self.seconds,
            "energy_joules": self.energy_joules,
            "dram_bytes": self.dram_bytes,
            "host_ops": self.host_ops,
            "pareto": is_on_front,
            "note": self.note,
            "validation": targets.validation(target),
            **intervals.as_fields(*self.likely),
        }


def grid(bases: Sequence[timing.Target], values: Mapping[str, Sequence[object]], each_clock: bool) -> list[Point]:
    """Every combination. A bad value is found here, before any work."""
    if each_clock and "clock_hz" in values:
        raise ValueError("the operating points already set clock_hz")
    spaces = []
    for base in bases:
        clocks = [point["clock_hz"] for point in json.loads(base.json)["operating_points"]]
        spaces.append({**values, "clock_hz": clocks} if each_clock else values)
    count = sum(math.prod(map(len, space.values())) for space in spaces)
    if count > MAX_POINTS:
        raise ValueError(f"the sweep has {count:,} points, which is over the limit of {MAX_POINTS:,}")
    return [
        Point(targets.changed(base, changes), changes)
        for base, space in zip(bases, spaces, strict=True)
        for changes in (dict(zip(space, chosen, strict=True)) for chosen in itertools.product(*space.values()))
    ]


def evaluate(job: Job, point: Point) -> Outcome:
    try:
        found = Estimate(job, point.target)
    except Unrunnable as error:
        return Outcome(point, note=str(error))
    note = " ".join(caveats(found))
    costs = found.seconds, found.energy_joules, found.dram_bytes
    return Outcome(point, *costs, len(found.fallbacks), note, tuple(assumptions(found)))


def _evaluate_some(sweep: uuid.UUID, capture: Callable[[], Job], points: Sequence[Point]) -> list[Outcome]:
    def work() -> list[Outcome]:
        job = _captured.get(sweep) or capture()
        _captured.clear()
        _captured[sweep] = job
        return [evaluate(job, point) for point in points]

    return alone(work)


def run(capture: Callable[[], Job], points: Sequence[Point], executor: Executor | None) -> Iterator[Outcome]:
    """In the order of the points. A compiled program cannot be pickled, so each worker captures it for itself, once."""
    sweep, size = uuid.uuid4(), 1 if executor is None else max(math.ceil(len(points) / _MAX_TASKS), 1)
    parts = [points[start : start + size] for start in range(0, len(points), size)]
    futures = []
    try:
        if executor is None:
            yield from (outcome for part in parts for outcome in _evaluate_some(sweep, capture, part))
            return
        for part in parts:
            futures.append(executor.submit(_evaluate_some, sweep, capture, part))
        yield from (outcome for future in futures for outcome in future.result())
    finally:
        for future in futures:
            future.cancel()
        _captured.pop(sweep, None)


def records(outcomes: Sequence[Outcome]) -> list[dict[str, object]]:
    on_front = set(map(id, pareto_front(outcomes)))
    return [outcome.record(id(outcome) in on_front) for outcome in outcomes]


def pareto_front(outcomes: Iterable[Outcome]) -> list[Outcome]:
    """The fastest first. A point with a note is not comparable, as it leaves work out or does not fit."""
    front: list[Outcome] = []
    for outcome in sorted((each for each in outcomes if not each.note), key=lambda each: each.cost):
        if not front or outcome.cost[1] < front[-1].cost[1]:
            front.append(outcome)
    return front


def least_energy(front: Sequence[Outcome], deadline_seconds: float | None) -> Outcome | None:
    return next(
        (each for each in reversed(front) if deadline_seconds is None or each.cost[0] <= deadline_seconds), None
    )
