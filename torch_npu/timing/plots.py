"""The roofline of an estimate, the Pareto plot of a sweep, and the chips of a report."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from torch_npu._C import timing
from torch_npu._files import drafts
from torch_npu.timing.intervals import NOT_VALIDATED, Interval
from torch_npu.timing.rows import Activity, Row

_FORMATS = ("svg", "png", "pdf")
_MAX_LABELS = 12
_MAX_LABEL_CHARACTERS = 48


class Mark(NamedTuple):
    series: str
    seconds: float
    joules: float
    seconds_interval: Interval = None
    energy_interval: Interval = None
    label: str = ""


def check_can_save(path: str | os.PathLike[str]) -> str:
    """Returns the format."""
    kind = Path(path).suffix.lower().removeprefix(".")
    if kind not in _FORMATS:
        raise ValueError(f"The name of a plot must end in .svg, .png or .pdf, and {os.fspath(path)!r} does not.")
    try:
        import matplotlib  # noqa: F401
    except ImportError:
        raise RuntimeError("Plots need matplotlib: pip install matplotlib") from None
    return kind


@contextlib.contextmanager
def _plot(path: str | os.PathLike[str], title: str, across: str, up: str) -> Iterator[Any]:
    kind = check_can_save(path)
    import matplotlib
    from matplotlib.figure import Figure
    from matplotlib.ticker import LogLocator

    # Names are the user's, so a dollar sign in one is not mathematics. That rules out ticks such as 10^3 too.
    with matplotlib.rc_context(
        {"axes.titlesize": 10, "text.parse_math": False, "text.usetex": False, "svg.hashsalt": "npu"}
    ):
        figure = Figure(figsize=(7.5, 4.8), layout="constrained")
        axes = figure.add_subplot(title=title, xlabel=across, ylabel=up, xscale="log", yscale="log")
        yield axes
        for axis in (axes.xaxis, axes.yaxis):
            low, high = axis.get_view_interval()
            if 8 * low <= high < 1000 * low:
                axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            axis.set_major_formatter("{x:g}")
            axis.set_minor_formatter("{x:g}" if high < 8 * low else "")
        axes.grid(alpha=0.25)
        if handles := [artist for artist in axes.get_children() if getattr(artist, "get_gid", str)() == "series"]:
            axes.legend(handles, [str(artist.get_label()) for artist in handles], fontsize="small")
        with drafts.replacing(path) as draft:
            figure.savefig(draft, format=kind, dpi=110, metadata={"Date": None} if kind == "svg" else None)


def _label_points(axes: Any, points: Sequence[tuple[str, float, float]]) -> None:
    """Each label takes the first place near its point that is inside the plot, and that no earlier label has."""
    axes.figure.draw_without_rendering()
    taken: list[Any] = []
    for label, x, y in points[:_MAX_LABELS]:
        short = "..." * (len(label) > _MAX_LABEL_CHARACTERS) + label[-_MAX_LABEL_CHARACTERS:]
        for across, up in ((side, height) for height in (-13, 6, -24, 17, -35, 28, -46, 39) for side in (6, -6)):
            style = {"textcoords": "offset points", "fontsize": 7, "ha": "left" if across > 0 else "right"}
            note = axes.annotate(short, (x, y), (across, up), **style, in_layout=False)
            box = note.get_window_extent()
            if axes.bbox.contains(*box.min) and axes.bbox.contains(*box.max) and not box.count_overlaps(taken):
                taken.append(box)
                line = {"arrowstyle": "-", "linewidth": 0.4, "color": "0.5", "shrinkA": 0}
                axes.annotate("", (x, y), (across, up + 3), textcoords="offset points", arrowprops=line)
                break
            note.remove()


def _draw_marks(axes: Any, marks: Sequence[Mark], color: str, label: str | None = None) -> None:
    """A bar spans an interval. A point whose time is not validated is hollow."""
    for mark in marks:
        if mark.seconds_interval:
            axes.hlines(mark.joules * 1e3, *(end * 1e3 for end in mark.seconds_interval), color, linewidth=0.8)
        if mark.energy_interval:
            axes.vlines(mark.seconds * 1e3, *(end * 1e3 for end in mark.energy_interval), color, linewidth=0.8)
    faces = [color if mark.seconds_interval else "none" for mark in marks]
    style = {"s": 20, "facecolors": faces, "edgecolors": color, "label": label, "gid": label and "series"}
    axes.scatter(*_in_thousandths(marks), **style)


def _in_thousandths(marks: Sequence[Mark]) -> tuple[list[float], list[float]]:
    return [mark.seconds * 1e3 for mark in marks], [mark.joules * 1e3 for mark in marks]


@contextlib.contextmanager
def _costs_plot(path: str | os.PathLike[str], labelled: Sequence[Mark], deadline: float | None) -> Iterator[Any]:
    title = f"Modelled latency and energy\nBars are likely ranges. Without its bar, a figure is {NOT_VALIDATED}."
    with _plot(path, title, "Latency (ms)", "Energy (mJ)") as axes:
        yield axes
        if deadline is not None:
            axes.axvline(deadline * 1e3, color="0.4", linestyle="--", label="deadline", gid="series")
        _label_points(axes, [(mark.label, mark.seconds * 1e3, mark.joules * 1e3) for mark in labelled])


def save_roofline(
    path: str | os.PathLike[str], target: timing.Target, rows: Sequence[Row], activities: Sequence[Activity], note: str
) -> None:
    """A row that touches no DRAM has no intensity, and stands at the right edge."""
    products = [(row, activity) for row, activity in zip(rows, activities, strict=True) if row.multiply_adds]
    if not products:
        raise ValueError("The program has no multiply-adds to put on a roofline.")
    bandwidth = target.dram_bytes_per_second
    peaks = sorted({activity.peak_per_second for _, activity in products})
    known = [row.multiply_adds / row.dram_bytes for row, _ in products if row.dram_bytes]
    left, right = min(peaks[0] / bandwidth, *known, 1) / 2, max(peaks[-1] / bandwidth, *known, 1) * 3
    total = sum(row.seconds for row in rows)
    title = f"Modelled roofline on {target.name} (area is time)\n{note}"
    with _plot(path, title, "Multiply-adds per DRAM byte (triangles: no DRAM)", "G multiply-adds per second") as axes:
        for peak in peaks:
            corners = [left, peak / bandwidth, right]
            axes.plot(corners, [min(x * bandwidth, peak) / 1e9 for x in corners], color="0.3", linewidth=1)
        for number, limit in enumerate(sorted({row.limit for row, _ in products})):
            for on_chip in (False, True):
                own = [row for row, _ in products if row.limit == limit and (row.dram_bytes == 0) == on_chip]
                axes.scatter(
                    [right if on_chip else row.multiply_adds / row.dram_bytes for row in own],
                    [row.multiply_adds / row.seconds / 1e9 for row in own],
                    s=[12 + 500 * row.seconds / total for row in own] or None,
                    marker=">" if on_chip else "o",
                    color=f"C{number}",
                    alpha=0.6,
                    label=f"limited by {limit}",
                    gid=None if on_chip else "series",
                )
        # Layers that repeat are one point, which goes by the first of them.
        distinct = {(row.multiply_adds, row.dram_bytes): row for row, _ in reversed(products)}
        slowest = sorted(distinct.values(), key=lambda row: -row.seconds)[: _MAX_LABELS // 2]
        across = [row.multiply_adds / row.dram_bytes if row.dram_bytes else right for row in slowest]
        up = [row.multiply_adds / row.seconds / 1e9 for row in slowest]
        _label_points(axes, list(zip((row.layer or row.op for row in slowest), across, up, strict=True)))


def save_pareto(
    path: str | os.PathLike[str],
    marks: Sequence[Mark],
    front: Sequence[Mark],
    best: Mark | None,
    deadline: float | None,
) -> None:
    """The points of the front are labelled."""
    with _costs_plot(path, sorted(front, key=lambda mark: mark != best), deadline) as axes:
        for number, series in enumerate(dict.fromkeys(mark.series for mark in marks)):
            _draw_marks(axes, [mark for mark in marks if mark.series == series], f"C{number}", series)
        axes.step(*_in_thousandths(front), where="post", color="0.2", linewidth=1, label="Pareto front", gid="series")
        if best is not None:
            style = {"s": 160, "facecolors": "none", "edgecolors": "black"}
            axes.scatter(*_in_thousandths([best]), **style, label="least energy", gid="series")


def save_chips(
    path: str | os.PathLike[str], marks: Sequence[Mark], deadline: float | None, budget_joules: float | None
) -> None:
    with _costs_plot(path, marks, deadline) as axes:
        for number, mark in enumerate(marks):
            _draw_marks(axes, [mark], f"C{number}")
        if budget_joules is not None:
            axes.axhline(budget_joules * 1e3, color="0.4", linestyle=":", label="energy budget", gid="series")
