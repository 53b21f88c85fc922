"""Estimates and sweeps as text and CSV."""

import csv
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Protocol

from torch_npu._files import drafts
from torch_npu._text.tables import printable, table
from torch_npu._text.units import with_unit
from torch_npu.timing import intervals
from torch_npu.timing.rows import Row

_MAX_CELL = 48


class Totals(Protocol):
    target: str
    seconds: float
    cycles: int
    energy_joules: float
    seconds_interval: intervals.Interval
    energy_interval: intervals.Interval
    dram_bytes: int
    rows: list[Row]
    dimensions: dict[str, int]


def headline(totals: Totals) -> str:
    sizes = ", ".join(f"{name} = {value}" for name, value in totals.dimensions.items())
    where = printable(totals.target + f" at {sizes}" * bool(sizes))
    return (
        f"Modelled on {where}: {with_unit(totals.seconds, 's')} ({totals.cycles:,} cycles), "
        f"{with_unit(totals.energy_joules, 'J')}, {with_unit(totals.dram_bytes, 'B')} of DRAM traffic"
    )


def likely(totals: Totals) -> str:
    return intervals.sentence(totals.seconds_interval, totals.energy_interval)


def summary(totals: Totals, row_limit: int | None) -> str:
    """Past the limit, the slowest rows alone."""
    slowest = sorted(range(len(totals.rows)), key=lambda index: -totals.rows[index].seconds)[:row_limit]
    lines = [
        [
            "..." * (len(row.layer) > _MAX_CELL) + row.layer[-_MAX_CELL:],
            (row.op if row.op and row.instruction != "transfer" else row.instruction)[:_MAX_CELL],
            with_unit(row.seconds, "s"),
            f"{row.utilisation:.0%}" * bool(row.multiply_adds),
            with_unit(row.dram_bytes, "B"),
            with_unit(row.energy_joules, "J"),
            row.limit,
            f"{os.path.basename(row.filename)}:{row.lineno}" * bool(row.lineno),
        ]
        for row in (totals.rows[index] for index in sorted(slowest))
    ]
    header = ["Layer", "Op", "Time", "Utilisation", "DRAM", "Energy", "Limit", "Source"]
    cut = [f"The {len(slowest)} slowest of {len(totals.rows)} rows."] * (len(slowest) < len(totals.rows))
    return "\n".join([table(header, lines, range(2, 6)), *cut, headline(totals), likely(totals)])


def save_csv(path: str | os.PathLike[str], columns: Sequence[str], records: Iterable[Mapping[str, object]]) -> None:
    """Text that a spreadsheet would take for a formula gets a quote before it."""

    def inert(cell: object) -> object:
        return "'" + cell if isinstance(cell, str) and cell.lstrip(" ").startswith(tuple("=+-@\t\r\n")) else cell

    with drafts.replacing(path) as draft, draft.open("w", newline="", encoding="utf-8", errors="replace") as file:
        writer = csv.writer(file)
        writer.writerow(map(inert, columns))
        writer.writerows([inert(record[column]) for column in columns] for record in records)
