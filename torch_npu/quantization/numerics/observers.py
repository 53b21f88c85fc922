"""What calibration learns of a value: the statistics of its channels, and the range to round it in."""

import importlib.util
import math
from typing import Any

import torch
from torch import Tensor

_LEAST_SCALE = 2.0**-40  # torchao's default would flatten values that are small throughout.
_TAIL = 1e-5  # The share of values that "percentile" clips at each end.
# 16 bits can spare one, for inputs that go beyond the samples.
_HEADROOM = 2.0
_BYTE_HEADROOM = 1.3
# A score below the first is a mask's. One that is the second below all others has no weight.
MASKED, _HIDING = -9000.0, 64.0


def _finite(x: Tensor, name: str) -> Tensor:
    x = x.detach().float().cpu()
    if x.numel() and not torch.stack(x.aminmax()).isfinite().all():
        raise ValueError(f"A sample gives {name} an input that is not finite, so its range cannot be found.")
    return x


class Channels:
    """Of a layer's input. With ``pairs``, it also has the covariance of each pair of channels."""

    def __init__(self, name: str, axis: int, pairs: bool) -> None:
        self._name, self._axis, self._pairs = name, axis, pairs
        self.count = 0

    def observe(self, x: Tensor) -> None:
        if not x.numel():
            return
        rows = _finite(x, self._name).movedim(self._axis, -1).reshape(-1, x.shape[self._axis])
        if not self.count:
            # Sums of squares about a point near the mean do not cancel.
            self._origin, self.low, self.high = rows.mean(0), rows[0], rows[0]
            self._sums, self._squares = torch.zeros(2, rows.shape[1])
            self._products = torch.zeros(rows.shape[1], rows.shape[1]) if self._pairs else None
        self.low, self.high = self.low.minimum(rows.amin(0)), self.high.maximum(rows.amax(0))
        rows = rows - self._origin
        self.count += len(rows)
        self._sums += rows.sum(0)
        if self._products is not None:
            self._products.addmm_(rows.T, rows)
        self._squares += rows.square_().sum(0)

    @property
    def mean(self) -> Tensor:
        mean: Tensor = self._origin + self._sums / self.count
        return mean

    @property
    def variance(self) -> Tensor:
        variance: Tensor = (self._squares / self.count - (self._sums / self.count).square()).clamp(min=0)
        return variance

    @property
    def covariance(self) -> Tensor | None:
        drift = self._sums / self.count
        return None if self._products is None else self._products / self.count - torch.outer(drift, drift)


def grid_for(low: float, high: float, dtype: torch.dtype) -> tuple[float, int]:
    """The scale and the zero point that cover a range, and 0."""
    bounds = torch.iinfo(dtype)
    low, high = min(low, 0.0), max(high, 0.0)
    scale = float(torch.tensor(max((high - low) / (bounds.max - bounds.min), _LEAST_SCALE)))
    return scale, min(bounds.min - round(low / scale), bounds.max)


class Range:
    """Of a whole tensor. The calibrator chooses what bytes cover. 16 bits cover all that was seen.

    If it ``feeds_softmax``, a mask's large number would coarsen the rest, and any that hides as well will do.
    """

    def __init__(self, name: str, calibrator: str, feeds_softmax: bool = False) -> None:
        self._name, self.calibrator, self._feeds_softmax = name, calibrator, feeds_softmax
        self._low = self._high = 0.0
        self._is_whole = True
        self.mask_value: float | None = None  # The least that a mask has given it.
        self._clipped: tuple[float, float] | None = None
        self._histogram: Any = None
        if calibrator != "minmax":
            if importlib.util.find_spec("torchao") is None:
                raise ModuleNotFoundError("Calibration needs torchao. Install torch-npu-emulator[quantize].")
            from torchao.quantization.pt2e import HistogramObserver

            self._histogram = HistogramObserver(dtype=torch.uint8, quant_min=0, quant_max=255, eps=_LEAST_SCALE)

    def observe(self, x: Tensor) -> None:
        if not x.numel():
            return
        if self._feeds_softmax and (least := x.min().item()) < MASKED:
            self.mask_value = min(least, self.mask_value or 0)
            x = x.masked_fill(x < MASKED, 0)
        x = _finite(x, self._name)
        self._is_whole = self._is_whole and torch.equal(x, x.round())
        self._low, self._high = min(self._low, x.min().item()), max(self._high, x.max().item())
        if self._histogram is not None:
            self._histogram(x)

    def leave_room(self) -> None:
        """For bytes too. A few samples show what coarser steps cost, but rarely what clipping would."""
        self._clipped = self._low * _BYTE_HEADROOM, self._high * _BYTE_HEADROOM

    def grid(self, dtype: torch.dtype) -> tuple[float, int]:
        if dtype.itemsize > 1:
            low = self._low * _HEADROOM - _HIDING * self._feeds_softmax
            scale, zero = grid_for(low, self._high * _HEADROOM, dtype)
            # Whole numbers, such as a mask's ones, stay exact under a power of two.
            return 2.0 ** math.ceil(math.log2(scale)) if self._is_whole else scale, zero
        self._clipped = self._clipped or self._clip()
        return grid_for(*self._clipped, dtype)

    def _clip(self) -> tuple[float, float]:
        if self._histogram is None or self._low == self._high:
            return self._low, self._high
        if self.calibrator == "histogram":
            scale, zero = (each.item() for each in self._histogram.calculate_qparams())
            return -zero * scale, (255 - zero) * scale
        counts = self._histogram.histogram.double()
        edges = torch.linspace(self._histogram.min_val, self._histogram.max_val, len(counts) + 1)
        first, last = torch.searchsorted(counts.cumsum(0) / counts.sum(), counts.new_tensor([_TAIL, 1 - _TAIL]))
        return edges[first].item(), edges[last + 1].item()
