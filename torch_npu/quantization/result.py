"""The result that users hold."""

import math
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from torch_npu._text.tables import table


@dataclass(frozen=True)
class LayerError:
    name: str  # Of its weight.
    scheme: str
    error: float  # What its own rounding does to its output: the root mean square of the change, over the output's.
    _effect: Callable[[], float] = field(default=float, repr=False, compare=False)

    @property
    def effect(self) -> float:
        """The error of the program's outputs if this layer alone is quantised. The first use measures every layer's."""
        return self._effect()


class LeftWeight(NamedTuple):
    name: str
    reason: str


class Point(NamedTuple):
    """A choice of precisions, with its measured error, and its predicted size and modelled time."""

    error: float
    size_bytes: int
    seconds: float
    is_chosen: bool


@dataclass(frozen=True, repr=False)
class Quantized:
    program: Any  # An ExportedProgram, or the path of an ONNX file that lasts as long as the object.
    layers: list[LayerError]
    error: float  # The same measure as a layer's, or the user's metric, on all the program's float outputs.
    left: list[LeftWeight] = field(default_factory=list)
    _is_relative: bool = True
    _tradeoff: Callable[[], list[Point]] | None = None

    @property
    def tradeoff(self) -> list[Point]:
        """From the coarsest precisions to the finest. The first use measures them."""
        if self._tradeoff is None:
            raise ValueError("A trained model has only the precisions that it was trained in.")
        return self._tradeoff()

    def save_plot(self, path: str | os.PathLike[str]) -> None:
        """Writes the error against size and modelled time, as ``.svg``, ``.png`` or ``.pdf``. It needs matplotlib."""
        from torch_npu.quantization import plot

        plot.save(path, lambda: self.tradeoff, self._is_relative)

    def __repr__(self) -> str:
        form = ".2%" if self._is_relative else ".3g"
        layers = sorted(self.layers, key=lambda layer: -layer.effect)
        lines = dict.fromkeys((x.name, x.scheme, f"{x.error:.2%}", format(x.effect, form)) for x in layers)
        parts = [table(["Layer", "Scheme", "Error", "Effect"], lines, numbers=[2, 3])] * bool(lines)
        parts += [table(["Left in floats", "Because"], self.left)] * bool(self.left)
        if self._is_relative and math.isnan(self.error):
            return "\n".join([*parts, "The outputs have no floats, or some that are NaN. A metric can measure them."])
        return "\n".join([*parts, f"The outputs are off by {self.error:{form}}."])
