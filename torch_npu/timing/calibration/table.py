"""A table of measurements, as spreadsheets save it."""

import csv
import io
import math
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from torch_npu.timing import api
from torch_npu.timing.calibration.headings import UNITS, Column, columns_of, plain

MAX_BYTES = 1 << 20
MAX_ROWS = 2000

_EXAMPLES = {"time": "ms", "energy": "mJ", "clock": "MHz"}
_MISSING = ("", "-", "\N{EN DASH}", "\N{EM DASH}", "na", "n/a", "#n/a", "nan", "null", "none")
_QUANTITY = re.compile(r"\+?([\d.,][\d.,' ]*?)(e[+-]?\d+)? ?([a-z]*)")
_EITHER_WAY = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")


@dataclass(frozen=True)
class Measurement:
    line: int
    model: str
    chip: str
    precision: torch.dtype | None
    seconds: float
    joules: float | None
    clock_hz: float | None


def _is_remark(cells: list[str], model_place: int) -> bool:
    model = plain("".join(cells[model_place : model_place + 1]))
    return cells[0].startswith("#") or model.rstrip(":") in ("total", "sum", "mean", "average")


def _records(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield reader.line_num, [cell.strip() for cell in cells]
    except csv.Error as error:
        raise ValueError(f"line {reader.line_num}: {error}") from None


def _refuse_misreadings(rows: list[tuple[int, list[str]]], columns: dict[str, Column], separator: str) -> None:
    for line, cells in rows:
        if any(separator in rest for cell in cells for rest in cell.splitlines()[1:]):
            raise ValueError(f"a cell that ends on line {line} seems to hold other rows. Close its quotation marks.")
    places = {columns[kind].place for kind in UNITS if kind in columns}
    numbers = [plain(cell) for _, cells in rows for place, cell in enumerate(cells) if place in places]
    if separator == ";" and _decimal_mark(numbers) is None:  # Its writer's locale may group thousands with a point.
        for number in numbers:
            if (found := _QUANTITY.fullmatch(number)) and "." in number and _EITHER_WAY.fullmatch(found[1]):
                raise ValueError(f"the point in {number!r} could mark decimals or thousands. Add a 0, or leave it out.")


def _below_header(text: str) -> tuple[dict[str, Column], list[tuple[int, list[str]]]]:
    """The header is the first line that names a model and a time, under any of the usual separators."""
    problem = 'no line has the headings "model" and "time", as in "model,precision,time (ms),energy (mJ)"'
    for separator in ",;\t|":
        records = _records(text, separator)
        for line, header in records:
            found = columns_of(header)
            if "model" not in found or "time" not in found or found["model"][0].place == found["time"][0].place:
                continue
            if doubtful := [kind for kind in found if found[kind][0].is_doubtful]:
                kind = doubtful[0]
                problem = (
                    f"line {line}: {header[found[kind][0].place]!r} may or may not be the {kind} of a run on the NPU. "
                    f"If it is, call it {kind!r}{', with its unit' * (kind in UNITS)}. Otherwise remove that column."
                )
                if kind in ("model", "time"):  # The line may be a title.
                    continue
                raise ValueError(problem)
            if twice := [kind for kind in found if len(found[kind]) > 1]:
                raise ValueError(f"line {line}: there are two columns for the {twice[0]}")
            columns = {kind: column for kind, (column,) in found.items()}
            rows = [row for row in records if row[1] != header and not _is_remark(row[1], columns["model"].place)]
            _refuse_misreadings(rows, columns, separator)
            for line, cells in rows:
                if any(cells[len(header) :]):
                    raise ValueError(f"line {line} has more cells than the header. Quote a cell with {separator!r}.")
            return columns, rows
    raise ValueError(problem)


def _decimal_mark(cells: list[str]) -> str | None:
    """From the numbers that can be read in only one way."""
    marks = set()
    for digits in (found[1] for cell in cells if (found := _QUANTITY.fullmatch(cell))):
        last = re.findall("[.,]", digits)[-1:]
        if last and digits.count(last[0]) == 1 and not _EITHER_WAY.fullmatch(digits):
            marks.add(last[0])
    if len(marks) > 1:
        raise ValueError("some numbers have a decimal point, and others a decimal comma")
    return marks.pop() if marks else None


def _quantity(cell: str, kind: str, unit: str, mark: str | None) -> float | None:
    if cell in _MISSING:
        return None
    problem = ValueError(f"the {kind} must be a number above zero, such as 2.5 or 2.5 {_EXAMPLES[kind]}, not {cell!r}")
    found = _QUANTITY.fullmatch(cell)
    if not found or (found[3] and found[3] not in UNITS[kind]):
        raise problem
    if not (unit := found[3] or unit):
        raise ValueError(
            f'the {kind} {cell!r} has no unit. Put one in its heading, as in "{kind} ({_EXAMPLES[kind]})".'
        )
    if mark is None and "," in cell and _EITHER_WAY.fullmatch(found[1]):
        raise ValueError(f"the comma in {cell!r} could mark decimals or thousands. Write a point, or leave it out.")
    whole, _, fraction = found[1].partition(mark or ".")
    if not re.fullmatch(r"\d*|\d{1,3}(\D\d{3})+", whole) or not re.fullmatch(r"\d*", fraction) or not whole + fraction:
        raise problem
    value = float(f"{re.sub('[^0-9]', '', whole)}.{fraction}{found[2] or ''}") * UNITS[kind][unit]
    if not 0 < value < math.inf:
        raise problem
    return value


def _precision(cell: str) -> torch.dtype | None:
    return None if plain(cell) in (*_MISSING, "float32", "fp32") else api.precision_of(cell)


def _measurements(text: str) -> Iterator[Measurement]:
    columns, rows = _below_header(text)
    if not 0 < len(rows) <= MAX_ROWS:
        raise ValueError(f"it must have from 1 to {MAX_ROWS:,} measurements, not {len(rows):,}")

    def cell(cells: list[str], kind: str) -> str:
        return cells[columns[kind].place] if kind in columns and columns[kind].place < len(cells) else ""

    mark = _decimal_mark([plain(cell(cells, kind)) for _, cells in rows for kind in UNITS])
    units = {kind: columns[kind].unit if kind in columns else "" for kind in UNITS}
    for line, cells in rows:
        try:
            seconds, joules, clock_hz = (_quantity(plain(cell(cells, x)), x, units[x], mark) for x in UNITS)
            if seconds is None or not cell(cells, "model"):
                raise ValueError("it needs both a model and a time")
            precision = _precision(cell(cells, "precision"))
        except ValueError as error:
            raise ValueError(f"line {line}: {error}") from None
        yield Measurement(line, cell(cells, "model"), cell(cells, "chip"), precision, seconds, joules, clock_hz)


def read(path: str | os.PathLike[str], chip: str | None = None) -> list[Measurement]:
    """The measurements of one chip, which need not be named if there is only one."""
    try:
        with Path(path).open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise ValueError("it is over the limit of 1 MiB")
        measurements = list(_measurements(content.decode("utf-8-sig")))
        chips = {plain(each.chip): each.chip for each in measurements}
        if len(chips) > 1 if chip is None else plain(chip) not in chips:
            raise ValueError(f"give --chip one of the chips that it has: {', '.join(map(repr, chips.values()))}")
    except UnicodeDecodeError:
        raise ValueError(f'{os.fspath(path)} is not UTF-8 text. Save it as "CSV UTF-8".') from None
    except ValueError as error:
        raise ValueError(f"{os.fspath(path)}: {error}") from None
    # A model has one spelling, or cross-validation would keep it in under another.
    spellings: dict[str, str] = {}
    return [
        replace(each, model=spellings.setdefault(os.path.realpath(Path(path).parent / each.model), each.model))
        for each in measurements
        if chip is None or plain(each.chip) == plain(chip)
    ]
