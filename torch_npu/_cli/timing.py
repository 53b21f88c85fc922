"""``npu estimate``, ``npu sweep`` and ``npu targets``."""

import argparse
import contextlib
import dataclasses
import functools
import json
import os
import sys
from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from typing import TYPE_CHECKING, Any

from torch_npu._C import timing
from torch_npu._cli import language_costs, models, onnx, quantities
from torch_npu._text.tables import printable, table
from torch_npu.timing import api, intervals, targets

if TYPE_CHECKING:
    from torch_npu.timing.sweep import Outcome

_UNITS = {"_bytes": "B", "_hz": "Hz", "bytes_per_second": "B/s"}


def add_commands(command: Callable[..., argparse.ArgumentParser]) -> None:
    estimating = command("estimate", estimate, "model the time and energy of each layer, with no data")
    sweeping = command("sweep", sweep, "model a program across targets, parameters and operating points")
    for parser in (estimating, sweeping):
        described = (
            "a .pt2, .onnx, .gguf or .npu file; a transformers folder or hub name; "
            "or SCRIPT.py:FUNCTION, which returns a module and its arguments"
        )
        parser.add_argument("model", metavar="MODEL", help=described)
        parser.add_argument("--entry", help="of a .npu file that has several")
        parser.add_argument("--shape", type=quantities.shape, action="append", default=[], help="of each input in turn")
        onnx.add_dimensions(parser)
        language_costs.add_options(parser)
        parser.add_argument(
            "--precision", type=quantities.precision, help=f"price floats as {', '.join(api.PRECISIONS)}"
        )
        parser.add_argument("--deadline", type=quantities.duration, help="such as 5ms")
        parser.add_argument("--csv", metavar="FILE", help="write every row")
        parser.add_argument("--json", action="store_true", help="give everything as JSON")

    estimating.add_argument("--target", help="a name or a JSON file (default: TORCH_NPU_TARGET)")
    changing: dict[str, Any] = {"type": quantities.setting, "action": "append", "default": []}
    estimating.add_argument("--set", **changing, metavar="KEY=VALUE", help="change a parameter of the target")
    estimating.add_argument("--trace", metavar="FILE", help="write a Perfetto trace")
    estimating.add_argument("--roofline", metavar="FILE", help="write a plot, as .svg, .png or .pdf")
    estimating.add_argument("--report", metavar="PAGE.html", help="write a page that compares every chip, with advice")
    estimating.add_argument("--energy-budget", type=quantities.energy, help="for the report, such as 5mJ")

    naming: dict[str, Any] = {"type": quantities.target_names, "action": "extend", "nargs": "+", "default": []}
    sweeping.add_argument("--target", **naming, help="names or JSON files")
    sweeping.add_argument("--set", **changing, metavar="KEY=VALUES", help="as 2MiB,4MiB or LOW:HIGH:COUNT")
    sweeping.add_argument("--operating-points", action="store_true", help="try each of a target's clocks")
    sweeping.add_argument("--executor", metavar="SCRIPT.py:FUNCTION", help="returns a concurrent.futures executor")
    sweeping.add_argument("--plot", metavar="FILE", help="write the Pareto plot, as .svg, .png or .pdf")

    listing = command("targets", show_targets, "list the targets, or check one and print it as JSON")
    listing.add_argument("target", nargs="?", help="a name or a JSON file")


def _model(settings: argparse.Namespace) -> models.Model:
    dimensions = dict(onnx.dimensions(settings, settings.model) or {})
    return models.Model(settings.model, settings.precision, tuple(settings.shape), settings.entry, dimensions)


def _executor(named: str | None) -> contextlib.AbstractContextManager[Executor | None]:
    if named is None:
        return contextlib.nullcontext()
    script, _, name = named.rpartition(":")
    make = models.function_of(script, name) if script.endswith(".py") else None
    executor = make() if make else None
    if not isinstance(executor, Executor):
        raise ValueError(f"{named} must be SCRIPT.py:FUNCTION, which returns a concurrent.futures.Executor")
    return executor


def _values_by_key(settings: argparse.Namespace) -> dict[str, list[object]]:
    keys = [key for key, _ in settings.set]
    if twice := [key for key in keys if keys.count(key) > 1]:
        raise ValueError(f"{twice[0]} is set twice")
    return dict(settings.set)


def _given_targets(settings: argparse.Namespace) -> list[str]:
    if isinstance(settings.target, str):
        return [settings.target]
    return [name for names in settings.target or [] for name in names]


def _check_outputs(settings: argparse.Namespace, *paths: str | None) -> None:
    script = models.Model(getattr(settings, "executor", None) or settings.model).path
    models.check_outputs([models.Model(settings.model).path, script, *_given_targets(settings)], paths)


def _print_validations(chips: Iterable[timing.Target]) -> None:
    for name, statement in dict.fromkeys((chip.name, targets.validation(chip)) for chip in chips):
        print(printable(f"Validation of {name}: {statement}"))


def estimate(settings: argparse.Namespace) -> None:
    from torch_npu.timing import page, plots, result, rows, text

    values = _values_by_key(settings)
    if several := [key for key in values if len(values[key]) > 1]:
        raise ValueError(f"{several[0]} has several values, which is for npu sweep")
    target = targets.changed(targets.resolve(settings.target), {key: values[key][0] for key in values})
    _check_outputs(settings, settings.csv, settings.trace, settings.roofline, settings.report)
    if (settings.deadline or settings.energy_budget) and not settings.report:
        raise ValueError("--deadline and --energy-budget are for --report")
    if settings.roofline:
        plots.check_can_save(settings.roofline)
    if language_model := language_costs.find(settings):
        language_costs.estimate(settings, language_model, target)
        return None if settings.json else _print_validations([target])
    model = _model(settings)
    job = model.job()
    if settings.report:  # First, as it has an answer even where this target cannot run the program.
        converted = functools.cache(lambda dtype: dataclasses.replace(model, precision=dtype).job())
        budget = page.Budget(settings.deadline, settings.energy_budget)
        page.save(settings.report, os.path.basename(model.name), job, converted, target, budget)
    found = result.Estimate(job, target)
    records = [dataclasses.asdict(row) for row in found.rows]
    if settings.json:
        totals = {key: getattr(found, key) for key in ("target", "seconds", "cycles", "energy_joules", "dram_bytes")}
        fallbacks = [dataclasses.asdict(entry) for entry in found.fallbacks]
        totals["dimensions"] = found.dimensions
        totals |= intervals.as_fields(found.seconds_interval, found.energy_interval)
        totals["validation"] = targets.validation(target)
        print(json.dumps({"modelled": True, **totals, "rows": records, "fallbacks": fallbacks}, indent=2))
    else:
        print(text.summary(found, row_limit=None))
        _print_validations([target])
        for entry in found.fallbacks:
            print(printable(f"On the host: {entry.op} at {entry.filename}:{entry.lineno}: {entry.reason}"))
    for note in result.caveats(found) + result.assumptions(found):
        print(printable(f"npu: {note}"), file=sys.stderr)
    if settings.csv:
        likely = intervals.as_fields(found.seconds_interval, found.energy_interval, prefix="total_")
        columns = [*(field.name for field in dataclasses.fields(rows.Row)), *likely]
        text.save_csv(settings.csv, columns, (record | likely for record in records))
    if settings.trace:
        found.save_trace(settings.trace)
    if settings.roofline:
        found.save_roofline(settings.roofline)


def _cells(outcome: "Outcome") -> list[str]:
    from torch_npu.timing.text import with_unit

    changes = (
        f"{key}={value:.10g}" if type(value) in (int, float) else f"{key}={value}"
        for key, value in outcome.point.changes.items()
    )
    return [outcome.point.target.name, " ".join(changes), *map(with_unit, outcome.cost, "sJ")]


def _label(outcome: "Outcome") -> str:
    """Short, for a plot: a unit says which key a value is of."""
    from torch_npu.timing.text import with_unit

    def shown(key: str, value: object) -> str:
        unit = next((unit for end, unit in _UNITS.items() if key.endswith(end)), None)
        return with_unit(value, unit) if unit and isinstance(value, int | float) else f"{key}={value}"

    return ", ".join(shown(*change) for change in outcome.point.changes.items()) or outcome.point.target.name


def sweep(settings: argparse.Namespace) -> None:
    from tqdm import tqdm

    from torch_npu.timing import plots, text
    from torch_npu.timing import sweep as sweeps

    bases = [targets.resolve(name) for name in _given_targets(settings)] or [targets.resolve(None)]
    points = sweeps.grid(bases, _values_by_key(settings), settings.operating_points)
    _check_outputs(settings, settings.csv, settings.plot)
    if settings.plot:
        plots.check_can_save(settings.plot)
    if language_model := language_costs.find(settings):
        language_costs.sweep(settings, language_model, points)
        return None if settings.json else _print_validations(bases)
    model = _model(settings)
    if settings.executor:  # A worker may have another working folder.
        model = dataclasses.replace(model, name=os.path.abspath(model.name))
    with _executor(settings.executor) as executor:
        outcomes = list(tqdm(sweeps.run(model.job, points, executor), total=len(points), unit="point", leave=False))
    front = sweeps.pareto_front(outcomes)
    for note in dict.fromkeys(note for outcome in outcomes for note in outcome.assumptions):
        print(printable(f"npu: {note}"), file=sys.stderr)
    best = sweeps.least_energy(front, settings.deadline)
    records = sweeps.records(outcomes)
    if settings.csv:
        text.save_csv(settings.csv, list(records[0]), records)
    for reason in dict.fromkeys((each.point.target.name, each.note) for each in outcomes if each.note):
        print(printable("npu: Left off the front on {}: {}".format(*reason)), file=sys.stderr)
    within = f" within {text.with_unit(settings.deadline, 's')}" if settings.deadline else ""
    if settings.json:
        totals = {"deadline_seconds": settings.deadline, "least_energy": best.record(True) if best else None}
        print(json.dumps({"modelled": True, **totals, "points": records}, indent=2))
    elif front:
        print(f"The Pareto front of {len(points)} modelled point(s):")
        lines = ([*_cells(outcome), *map(intervals.as_text, outcome.likely, "sJ")] for outcome in front)
        print(table(["Target", "Settings", "Time", "Energy", "Likely time", "Likely energy"], lines, range(2, 4)))
        _print_validations(bases)
        if best:
            print(printable(f"Least energy{within}: {', '.join(filter(None, _cells(best)))}"))
    if not front:
        raise ValueError("no point runs the whole program")

    def mark(outcome: "Outcome") -> plots.Mark:
        return plots.Mark(outcome.point.target.name, *outcome.cost, *outcome.likely, _label(outcome))

    if settings.plot:
        marks = [mark(outcome) for outcome in outcomes if not outcome.note]
        plots.save_pareto(settings.plot, marks, [*map(mark, front)], mark(best) if best else None, settings.deadline)
    if best is None:
        raise ValueError(f"no point ends{within}. The fastest takes {text.with_unit(front[0].cost[0], 's')}.")


def show_targets(settings: argparse.Namespace) -> None:
    if settings.target is not None:
        print(json.dumps(targets.sealed(targets.resolve(settings.target)), indent=2))
        return
    lines = []
    for name in timing.builtin_names():
        notes = json.loads(targets.resolve(name).json)
        lines += [[name, notes["description"]], ["", notes["validation"]]]
    print(table(["Target", "What it is, and how far to trust it"], lines))
