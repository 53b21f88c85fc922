"""``npu calibrate``."""

import argparse
import json
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from torch_npu._C import timing
from torch_npu._cli import models, quantities
from torch_npu._files import drafts
from torch_npu._text.tables import printable, table
from torch_npu._text.units import with_unit
from torch_npu.timing import targets

if TYPE_CHECKING:
    from torch_npu.timing.calibration.fit import Calibration, Case
    from torch_npu.timing.calibration.table import Measurement


def add_command(command: Callable[..., argparse.ArgumentParser]) -> None:
    parser = command("calibrate", calibrate, "fit a target to measurements of a board, and cross-validate it")
    parser.add_argument(
        "table", metavar="MEASUREMENTS.csv", help="with a model, a time and maybe an energy in each row"
    )
    parser.add_argument("--base", required=True, metavar="TARGET", help="the nearest target: a name or a JSON file")
    parser.add_argument("--fit", type=quantities.names, action="extend", nargs="+", metavar="KEY", help="up to 8")
    parser.add_argument("--chip", help="take only the rows that have this in their chip column")
    parser.add_argument("--without-dram", action="store_true", help="the measured energies leave out DRAM")
    parser.add_argument(
        "--trust", action="store_true", help="let the table name scripts and .pt2 files, which run code"
    )
    parser.add_argument("-o", "--output", metavar="TARGET.json", help="write the calibrated target")
    parser.add_argument("--json", action="store_true", help="give everything as JSON")


def cases_of(path: str, measurements: Sequence["Measurement"], base: timing.Target, is_trusted: bool) -> list["Case"]:
    """Each model is captured once. Its path starts from the table's folder."""
    from torch_npu.timing import result
    from torch_npu.timing.calibration.fit import Case
    from torch_npu.timing.jobs import Commands

    known: dict[models.Model, Commands] = {}
    cases = []
    for each in measurements:
        model = models.Model(os.path.join(os.path.dirname(path), each.model), each.precision)
        try:
            if model.runs_code and not is_trusted:
                raise ValueError("loading it may run code, so it needs --trust. An .onnx or .npu file does not.")
            if each.clock_hz:
                targets.changed(base, {"clock_hz": each.clock_hz})
            if model not in known:
                found = result.Estimate(model.job(), base)
                if found._commands.assumed or not found.seconds:
                    raise ValueError("it must have fixed sizes, and some work to do")
                for note in result.caveats(found) + result.assumptions(found):
                    print(printable(f"npu: line {each.line}: {each.model}: {note}"), file=sys.stderr)
                known[model] = found._commands
        except (OSError, ValueError) as error:
            raise ValueError(printable(f"{path}: line {each.line}: {each.model}: {error}")) from None
        cases.append(Case(each, known[model]))
    return cases


def _print(found: "Calibration") -> None:
    from torch_npu.timing.calibration import fit

    def cells(measured: float | None, unit: str, *ratios: float | None) -> list[str]:
        return [with_unit(measured, unit) if measured else "", *(f"{x - 1:+.0%}" if x else "" for x in ratios)]

    lines = [
        [
            str(each.line),
            each.model,
            *cells(each.seconds, "s", found.fitted.time[index], found.unseen.time[index]),
            *cells(each.joules, "J", found.fitted.energy[index], found.unseen.energy[index]),
        ]
        for index, each in enumerate(case.measurement for case in found.cases)
    ]
    header = ["Line", "Model", "Time", "Fitted", "Left out", "Energy", "Fitted", "Left out"]
    width = 8 if any(found.fitted.energy) else 5
    print(table(header[:width], (line[:width] for line in lines), range(2, 8)), end="\n\n")
    values = ([key, f"{found.start[key]:.3g}", f"{value:.3g}"] for key, value in found.values.items())
    print(table(["Key", "Start", "Fitted"], values, (1, 2)), end="\n\n")
    for kind, unseen in found.ratios(found.unseen).items():
        before, fitted = (fit.mean_error(found.ratios(errors)[kind]) for errors in (found.before, found.fitted))
        print(
            f"Mean error of {kind}: {before:.1%} before, {fitted:.1%} fitted, and {fit.mean_error(unseen):.1%} "
            f"cross-validated, with {fit.worst_error(unseen):.0%} at worst."
        )


def calibrate(settings: argparse.Namespace) -> None:
    from torch_npu.timing.calibration import fit
    from torch_npu.timing.calibration import table as tables

    base = targets.resolve(settings.base)
    measurements = tables.read(settings.table, settings.chip)
    keys = list(dict.fromkeys([key for listed in settings.fit or [] for key in listed] or fit.usual_keys(measurements)))
    fit.check(measurements, keys)
    named = [models.Model(os.path.join(os.path.dirname(settings.table), each.model)).path for each in measurements]
    models.check_outputs([settings.table, settings.base, *named], [settings.output])
    cases = cases_of(settings.table, measurements, base, settings.trust)
    found = fit.calibrate(cases, base, keys, counts_dram=not settings.without_dram)
    name = printable(Path(settings.output).stem) if settings.output else f"{base.name} (calibrated)"
    document = fit.calibrated_target(base, found, name, printable(Path(settings.table).name))
    if settings.output:
        with drafts.replacing(settings.output) as draft:
            draft.write_text(json.dumps(document, indent=2) + "\n", encoding="ascii")
    if settings.json:
        stages = {"before": found.before, "fitted": found.fitted, "cross_validated": found.unseen}
        errors = {
            stage: {kind: fit.mean_error(ratios) for kind, ratios in found.ratios(each).items()}
            for stage, each in stages.items()
        }
        print(json.dumps({"values": found.values, "mean_errors": errors, "target": document}, indent=2))
    else:
        _print(found)
    for doubt in found.doubts():
        print(f"npu: {doubt}", file=sys.stderr)
    if "time_factor" not in document["error"]:
        print(f"npu: With under {fit.FEWEST_MODELS} models, the target's estimates get no interval.", file=sys.stderr)
