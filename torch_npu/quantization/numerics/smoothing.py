"""Moves the outliers of an input's channels into the weights that multiply them.

A channel is divided by a factor, and its weights are multiplied by it, as in Xiao et al., "SmoothQuant", ICML 2023. It
may also be centred first, with the mean going into the bias, as in Wei et al., "Outlier Suppression+", EMNLP 2023.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from torch_npu.quantization.numerics.formats import Format
from torch_npu.quantization.numerics.observers import Channels

_STRENGTHS = (0.25, 0.5, 0.75, 1.0)
_LEAST_ROWS = 64  # Of the input. Fewer do not tell which channels are loud.
_MOST_ROWS = 512  # Of a weight, for predicting its error.
# What may be left of the squared error, for smoothing to be worth two more steps for each element. Between
# convolutions it is free, but takes away the headroom of quiet channels, which another picture may need.
_MOST_LEFT, _MOST_LEFT_BETWEEN_CONVOLUTIONS = 0.75, 0.2


class Smoothing(nn.Module):
    """Layers that share one read the same stored tensors, and so the compiler rounds their input once."""

    def __init__(self, factors: Tensor, shifts: Tensor | None) -> None:
        super().__init__()
        self.factors, self.means = factors, shifts  # These stay on the CPU.
        self.gains = nn.Buffer(1 / factors)
        self.shifts = None if shifts is None else nn.Buffer(shifts.clone())

    def forward(self, x: Tensor) -> Tensor:
        return (x if self.shifts is None else x - self.shifts) * self.gains


def spread(by_channel: Tensor, rows: Tensor, groups: int) -> Tensor:
    """A figure for each input channel as one for each weight, or for each of a row if the rows read the same."""
    by_group = by_channel.reshape(groups, -1)
    by_group = by_group.repeat_interleave(rows.shape[1] // by_group.shape[1], 1)
    return by_group if groups == 1 else by_group.repeat_interleave(len(rows) // groups, 0)


class Reader(NamedTuple):
    rows: Tensor
    groups: int
    format: Format

    def noise(self, factors: Tensor, variance: Tensor, step: float) -> float:
        """The squared error to expect in the output, from rounding the weights, and the input in steps of ``step``."""
        stride = max(len(self.rows) // _MOST_ROWS, 1)
        rows = self.rows[::stride] * spread(factors, self.rows, self.groups)[::stride]
        energies = spread(variance / factors.square(), self.rows, self.groups)[::stride]
        of_weights = ((self.format.rounded(rows) - rows).square() * energies).sum()
        return stride * float(of_weights + rows.square().sum() * step**2 / 12)


def choose(seen: Channels, readers: list[Reader], rounds_input: bool, may_shift: bool) -> Smoothing | None:
    """The smoothing with the least predicted error, unless that is not worth its cost."""
    shifts = seen.mean if may_shift and rounds_input else None
    low, high = (seen.low, seen.high) if shifts is None else (seen.low - shifts, seen.high - shifts)

    def noise(factors: Tensor, low: Tensor, high: Tensor) -> float:
        span = (high / factors).amax().clamp(min=0) - (low / factors).amin().clamp(max=0)
        return sum(reader.noise(factors, seen.variance, rounds_input * float(span) / 255) for reader in readers)

    reach = high.maximum(-low) if rounds_input else seen.variance.sqrt()
    if seen.count < _LEAST_ROWS or not reach.median() > 0:
        return None
    # A quiet channel is never amplified, as the samples may have missed its loud moments.
    excess = (reach / reach.median()).clamp(min=1)
    candidates = [excess**strength for strength in (0, *_STRENGTHS)]
    if may_shift:
        # A channel that the weights all but ignore can be as coarse as it likes.
        peaks = torch.stack([reader.rows.abs().amax(0) for reader in readers]).amax(0)
        slack = (peaks.median() / peaks).nan_to_num(1, 1).clamp(1, 1e3)
        candidates += [excess**strength * slack ** (1 - strength) for strength in (0, *_STRENGTHS[:-1])]
    least, best = min((noise(factors, low, high), index) for index, factors in enumerate(candidates))
    plain = noise(candidates[0], seen.low, seen.high)
    is_worth_it = least < plain * (_MOST_LEFT if may_shift else _MOST_LEFT_BETWEEN_CONVOLUTIONS)
    return Smoothing(candidates[best], shifts) if is_worth_it else None
