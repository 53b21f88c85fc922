"""The plot of error against size and time."""

import os
from collections.abc import Callable

from torch_npu._files import drafts
from torch_npu.quantization.result import Point
from torch_npu.timing.plots import check_can_save


def save(path: str | os.PathLike[str], measure: Callable[[], list[Point]], is_relative: bool) -> None:
    kind = check_can_save(path)
    from matplotlib.figure import Figure

    points = measure()
    chosen = [point.is_chosen for point in points].index(True)
    errors = [point.error * (100 if is_relative else 1) for point in points]
    costs = {"Size, MB": [x.size_bytes / 1e6 for x in points], "Modelled time, ms": [x.seconds * 1e3 for x in points]}
    figure = Figure(figsize=(9, 4), layout="constrained")
    for axes, (label, values) in zip(figure.subplots(1, 2, sharey=True), costs.items(), strict=True):
        axes.plot(values, errors, marker="o")
        axes.plot(values[chosen], errors[chosen], "*", markersize=16, label="Chosen")
        axes.set(xlabel=label, ylabel="Error of the outputs, %" if is_relative else "Metric")
        axes.label_outer()
        axes.grid(alpha=0.25)
    figure.axes[-1].legend()
    with drafts.replacing(path) as draft:
        figure.savefig(draft, format=kind, dpi=110)
