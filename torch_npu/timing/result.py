"""What ``torch_npu.estimate`` returns."""

import math
import os
import warnings

from torch_npu import _C
from torch_npu._C import timing
from torch_npu.timing import intervals, plots, rows, targets, text, trace
from torch_npu.timing.jobs import Commands, Job, Launch


class Unrunnable(ValueError):
    """The target leaves so much of the program to the host that its time would say nothing."""


def _check_placement(commands: Commands, target: timing.Target) -> None:
    advice = ' To price floats as a narrower type, give a precision, such as "int8".'
    if len(commands.fallbacks) > commands.device_ops:
        first = commands.fallbacks[0]
        raise Unrunnable(
            f"{len(commands.fallbacks)} of the program's {len(commands.fallbacks) + commands.device_ops} ops cannot "
            f"run on {target.name}. The first is {first.op} at {first.filename}:{first.lineno}: {first.reason}."
            + advice
            * ("compute in" in first.reason and "float" in first.reason)
        )
    for command in commands.commands:
        if isinstance(command, Launch) and (products := command.workload.illegal_products(target)):
            instruction, dtype = products[0]
            raise Unrunnable(
                f"The program has products of {dtype}, which {target.name} does not compute in. "
                f"The first is {command.places.of(instruction, is_product=True)}.{advice}"
            )


class Estimate:
    """The modelled cost of one run of a compiled program, whose inputs are already on the device.

    ``rows`` has the parts of ``seconds``, in order. ``fallbacks`` lists the ops that would run on the host, whose own
    time is not counted. ``dimensions`` has the value at which each dynamic dimension of a file was priced.
    ``seconds_interval`` and ``energy_interval`` are where a measurement is likely to fall, or None if not validated.
    """

    def __init__(self, job: Job, target: timing.Target) -> None:
        commands = job.commands(target)
        _check_placement(commands, target)
        priced = rows.price(commands, target)
        self._job, self._target, self._commands = job, target, commands
        self._activities = [activity for _, activity in priced]
        self.target = target.name
        self.rows = [row for row, _ in priced]
        self.fallbacks = list(commands.fallbacks)
        self.dimensions = dict(commands.dimensions)
        self.seconds = math.fsum(row.seconds for row in self.rows)
        self.cycles = round(self.seconds * target.clock_hz)
        self.energy_joules = math.fsum(row.energy_joules for row in self.rows)
        self.dram_bytes = sum(row.dram_bytes for row in self.rows)
        self.seconds_interval, self.energy_interval = intervals.of(target, self.seconds, self.energy_joules)

    def retarget(self, target: targets.TargetLike) -> "Estimate":
        """The same program on another target, with no new capture."""
        return checked(Estimate(self._job, targets.resolve(target)))

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """Writes JSON for Perfetto, with a track for each engine."""
        trace.save(path, self.target, self.rows, self._activities)

    def save_roofline(self, path: str | os.PathLike[str]) -> None:
        """Writes a plot, as ``.svg``, ``.png`` or ``.pdf``. It needs matplotlib."""
        plots.save_roofline(path, self._target, self.rows, self._activities, text.likely(self))

    def __str__(self) -> str:
        return text.summary(self, row_limit=20)

    def __repr__(self) -> str:
        return f"<Estimate: {text.headline(self)}. {text.likely(self)}>"


def caveats(estimate: Estimate) -> list[str]:
    found = []
    if estimate.fallbacks:
        first = estimate.fallbacks[0]
        found.append(
            f"{len(estimate.fallbacks)} op(s) would run on the host, whose time is not counted. "
            f"The first is {first.op} at {first.filename}:{first.lineno}: {first.reason}."
        )
    for reason, place in estimate._commands.shortfalls.items():
        found.append(f"The file needs an op that is priced as if it could run: {reason}. It comes from {place}.")
    if estimate._commands.has_products and not any(row.multiply_adds for row in estimate.rows):
        found.append("The program's products take only constants, so they cost nothing. Pass its inputs as arguments.")
    if estimate._commands.memory_bytes > estimate._target.dram_bytes:
        found.append(
            f"The program needs about {estimate._commands.memory_bytes:,} bytes, "
            f"and {estimate.target} has {estimate._target.dram_bytes:,} of DRAM."
        )
    return found


def assumptions(estimate: Estimate) -> list[str]:
    sizes = ", ".join(f"{name} = {estimate.dimensions[name]}" for name in estimate._commands.assumed)
    return [f"No size was given for some dimensions, so it is priced at {sizes}."] * bool(sizes) + [
        *estimate._commands.guesses
    ]


def checked(estimate: Estimate) -> Estimate:
    """Ops that are left to the host are subject to the fallback policy."""
    notes, policy = caveats(estimate) + assumptions(estimate), _C.fallback_policy()
    if estimate.fallbacks and policy == "error":
        raise _C.FallbackError(notes[0])
    for note in notes[bool(estimate.fallbacks) and policy == "allow" :]:
        warnings.warn(note, stacklevel=3)
    return estimate
