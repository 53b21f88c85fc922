"""How far one result is from another."""

import math
import statistics
from collections.abc import Callable, Sequence
from typing import Any

import torch

from torch_npu.compat.private_torch import pytree
from torch_npu.quantization.numerics.observers import MASKED

Metric = Callable[[Any, Any], Any]
Score = tuple[float, float]  # Of one sample: a sum, and what to divide it by.
# What is added to an error so that it holds for other samples too. With one sample, their spread is not known.
_MARGIN, _LONE_MARGIN, _STANDARD_ERRORS = 0.1, 0.25, 3


def _squares(ours: torch.Tensor, theirs: torch.Tensor) -> Score:
    # A result whose size the data has changed is wholly wrong.
    ours, theirs = ours.float() if ours.shape == theirs.shape else theirs.float() * 0.0, theirs.float()
    change, size = (ours - theirs).norm().item(), theirs.norm().item()
    if not math.isfinite(change) or not size < -MASKED:  # Masks leave the same huge numbers in both.
        is_same = ours == theirs
        change = torch.where(is_same, 0, ours - theirs).double().norm().item()
        size = torch.where(is_same & (theirs < MASKED), 0, theirs).nan_to_num(0, 0, 0).double().norm().item()
    return change**2, size**2


class Gauge:
    """The root mean square of the change over that of the expected floats, or else the mean of ``metric``.

    The first is NaN if there are no floats.
    """

    def __init__(self, metric: Metric | None = None) -> None:
        self.metric = metric

    def score(self, actual: Any, expected: Any) -> Score:
        if self.metric is not None:
            value = self.metric(actual, expected)
            try:
                return float(value), 1.0
            except (TypeError, ValueError, RuntimeError):
                raise TypeError(f"metric must return one number, not {value!r:.80}") from None
        pairs = zip(pytree.tree_leaves(actual), pytree.tree_leaves(expected), strict=True)
        squares = [_squares(x, y) for x, y in pairs if isinstance(y, torch.Tensor) and y.is_floating_point()]
        return (sum(x for x, _ in squares), sum(y for _, y in squares)) if squares else (math.nan, 1.0)

    def error(self, scores: Sequence[Score]) -> float:
        total, size = (math.fsum(score[part] for score in scores) for part in (0, 1))
        if self.metric is not None:
            return total / size
        return math.sqrt(total / size) if size else math.inf if total else 0.0

    def bound(self, scores: Sequence[Score]) -> float:
        """An error that other samples of the same kind should stay within."""
        error, each = self.error(scores), [self.error([score]) for score in scores]
        if not math.isfinite(sum(each)):
            return math.inf
        if len(each) == 1:
            return error + abs(error) * _LONE_MARGIN
        return error + abs(error) * _MARGIN + _STANDARD_ERRORS * statistics.stdev(each) / math.sqrt(len(each))
