"""One program on every chip, as an HTML page that needs nothing else."""

import base64
import collections
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from html import escape
from pathlib import Path
from typing import NamedTuple

from torch_npu._C import timing
from torch_npu._files import drafts
from torch_npu._text.units import with_unit
from torch_npu.timing import advice, intervals, plots, rows, targets
from torch_npu.timing.jobs import Job
from torch_npu.timing.result import Estimate, Unrunnable, assumptions, caveats

_MAX_BARS = 12
_STYLE = """
:root { color-scheme: light dark; }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 66rem; margin: 2rem auto; padding: 0 1rem; }
table { border-collapse: collapse; margin: .5rem 0; }
th, td { text-align: left; padding: .2rem .9rem .2rem 0; border-bottom: 1px solid #8884; overflow-wrap: anywhere; }
summary { font-size: 1.2rem; font-weight: 600; margin-top: .8rem; cursor: pointer; }
meter { width: 12rem; }
img { max-width: 100%; }
"""


class Budget(NamedTuple):
    seconds: float | None = None
    joules: float | None = None


def _tag(name: str, text: str) -> str:
    return f"<{name}>{escape(text)}</{name}>"


def _table(header: Sequence[str], lines: Iterable[str]) -> str:
    return f"<table><tr>{''.join(_tag('th', cell) for cell in header)}</tr>{''.join(lines)}</table>"


def _verdict(value: float, interval: intervals.Interval, limit: float | None) -> str:
    if limit is None:
        return "no budget"
    if interval and interval[0] <= limit < interval[1]:
        return "too close to call"
    return ("meets" if value <= limit else "misses") + ("" if interval else ", as modelled")


def _summary(name: str, found: Estimate | str, budget: Budget) -> str:
    if isinstance(found, str):
        return f'<tr>{_tag("td", name)}<td colspan="8">Cannot run the program as it is</td></tr>'
    commands = found._commands
    ops = commands.device_ops + len(found.fallbacks)
    peak_bytes = rows.memory(commands, found._target).peak_sram_bytes
    cells = [name]
    for value, interval, limit, unit in (
        (found.seconds, found.seconds_interval, budget.seconds, "s"),
        (found.energy_joules, found.energy_interval, budget.joules, "J"),
    ):
        verdict = _verdict(value, interval, limit)
        if limit is not None and caveats(found) and not verdict.startswith("misses"):
            verdict = "unknown: see its notes"
        cells += [with_unit(value, unit), intervals.as_text(interval, unit), verdict]
    cells.append(f"{with_unit(peak_bytes, 'B')} of {with_unit(found._target.sram_bytes, 'B')}")
    cells.append(f"{commands.device_ops} of {ops} ops ({commands.device_ops * 100 // max(ops, 1)}%)")
    return f"<tr>{''.join(_tag('td', cell) for cell in cells)}</tr>"


def _by_module(found: Estimate) -> dict[str, float]:
    """At the first depth of the modules' tree where none takes half of the time."""
    seconds: dict[str, float] = {}
    for depth in range(1, 9):
        seconds = collections.defaultdict(float)
        for row in found.rows:
            separator = "/" if "/" in row.layer else "."
            name = separator.join(row.layer.strip(separator).split(separator)[:depth])
            seconds[name or f"({row.instruction})"] += row.seconds
        own = [value for name, value in seconds.items() if name != "(launch)"]
        if 2 * max(own, default=0) <= sum(own):
            break
    return seconds


def _by_limit(found: Estimate) -> dict[str, float]:
    seconds: dict[str, float] = collections.defaultdict(float)
    for row in found.rows:
        seconds["the host's share of a call" if row.instruction == "launch" else row.limit] += row.seconds
    return seconds


def _bars(heading: str, seconds: Mapping[str, float]) -> str:
    ranked = sorted(seconds.items(), key=lambda item: -item[1])
    if rest := ranked[_MAX_BARS:]:
        ranked[_MAX_BARS:] = [(f"{len(rest)} more", sum(value for _, value in rest))]
    total = sum(seconds.values()) or 1
    return _table(
        [heading, "Time", "Share"],
        (
            f"<tr>{_tag('td', name)}{_tag('td', with_unit(value, 's'))}"
            f'<td><meter value="{value / total:.3f}"></meter> {value / total:.0%}</td></tr>'
            for name, value in ranked
        ),
    )


def _details(
    chip: timing.Target, found: Estimate | str, converted: advice.Conversions, budget: Budget
) -> Iterator[str]:
    yield _tag("summary", chip.name)
    yield _tag("p", f"Validation: {targets.validation(chip)}")
    if isinstance(found, str):
        yield _tag("p", found)
        options = list(advice.conversions(converted, chip, "It would run once converted"))
    else:
        yield from (_tag("p", note) for note in caveats(found) + assumptions(found))
        yield _bars("Module", _by_module(found))
        yield _bars("Limit", _by_limit(found))
        options = advice.advise(found, converted, budget.seconds)
    yield _tag("h3", "Advice")
    yield f"<ul>{''.join(_tag('li', str(option)) for option in options)}</ul>" if options else "<p>None helps.</p>"


def _plot(estimates: Iterable[Estimate], budget: Budget) -> str:
    marks = [
        plots.Mark(x.target, x.seconds, x.energy_joules, x.seconds_interval, x.energy_interval, x.target)
        for x in estimates
        if x.seconds and not caveats(x)
    ]
    if not marks:
        return ""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "chips.svg")
        try:
            plots.save_chips(path, marks, *budget)
        except RuntimeError as error:
            return _tag("p", str(error))
        content = base64.b64encode(path.read_bytes()).decode()
    return f'<img alt="The time and energy of each chip" src="data:image/svg+xml;base64,{content}">'


def save(
    path: str | os.PathLike[str],
    title: str,
    job: Job,
    converted: advice.Conversions,
    chosen: timing.Target,
    budget: Budget,
) -> None:
    """The chosen chip comes first, and then the others that ship."""
    chips = [chosen, *(targets.resolve(name) for name in timing.builtin_names() if name != chosen.name)]
    results: list[Estimate | str] = []
    for chip in chips:
        try:
            results.append(Estimate(job, chip))
        except Unrunnable as error:
            results.append(str(error))
    limits = [with_unit(limit, unit) for limit, unit in zip(budget, "sJ", strict=True) if limit]
    header = ["Chip", "Time", "Likely", "Deadline", "Energy", "Likely", "Budget", "Peak SRAM", "On the NPU"]
    parts = [
        f'<!doctype html><html lang="en"><meta charset="utf-8">{_tag("title", title)}<style>{_STYLE}</style>',
        _tag("h1", f"Modelled time and energy of {title}"),
        _tag("p", f"The budget for one run is {' and '.join(limits)}." if limits else "No budget was given."),
        _table(header, (_summary(chip.name, found, budget) for chip, found in zip(chips, results, strict=True))),
        "<p>Every figure is modelled. A likely range should hold 9 in 10 measurements of programs like those that its "
        "chip was validated on. Each piece of advice was priced by the same model, and none looks at accuracy.</p>",
        _plot((found for found in results if isinstance(found, Estimate)), budget),
    ]
    for chip, found in zip(chips, results, strict=True):
        parts += ["<details open>" if chip is chosen else "<details>", *_details(chip, found, converted, budget)]
        parts.append("</details>")
    with drafts.replacing(path) as draft:
        draft.write_text("\n".join([*parts, "</html>\n"]), encoding="utf-8", errors="replace")
