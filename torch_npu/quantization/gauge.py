"""How far one result is from another."""

import math
import statistics
from collections.abc import Callable, Sequence
from typing import Any

import torch

from torch_npu.compat.private_torch import pytree

Metric = Callable[[Any, Any], Any]
Score = tuple[float, float]  # Of one sample: a sum, and what to divide it by.
# What is added to an error so that it holds for other samples too. With one sample, their spread is not known.
_MARGIN, _LONE_MARGIN, _STANDARD_ERRORS = 0.1, 0.25, 3


class Gauge:
    """The root mean square of the change over that of the expected floats, or else the mean of ``metric``."""

    def __init__(self, metric: Metric | None = None) -> None:
        self.metric = metric

    def score(self, actual: Any, expected: Any) -> Score:
        if self.metric is not None:
            value = self.metric(actual, expected)
            try:
                return float(value), 1.0
            except (TypeError, ValueError, RuntimeError):
                raise TypeError(f"metric must return one number, not {value!r:.80}") from None
        change = size = 0.0
        for ours, theirs in zip(pytree.tree_leaves(actual), pytree.tree_leaves(expected), strict=True):
            if isinstance(theirs, torch.Tensor) and theirs.is_floating_point():
                # A result whose size the data has changed is wholly wrong.
                ours, theirs = ours.float() if ours.shape == theirs.shape else theirs * 0.0, theirs.float()
                lengths = (ours - theirs).norm().item(), theirs.norm().item()
                if not math.isfinite(sum(lengths)):  # Masks leave the same infinities in both.
                    difference = torch.where(ours == theirs, 0, ours - theirs)
                    lengths = difference.double().norm().item(), theirs.nan_to_num(0, 0, 0).double().norm().item()
                change, size = change + lengths[0] ** 2, size + lengths[1] ** 2
        return change, size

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
