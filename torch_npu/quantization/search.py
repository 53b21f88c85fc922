"""Chooses each layer's precision, so that the error meets a budget at the least cost.

The errors of layers add about as independent noises do. That ranks the steps from the coarsest precisions to the finest
by their gain for their cost. Whole runs then find how many steps are needed.
"""

import functools
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Generic, NamedTuple, TypeVar

from torch_npu._text.progress import progress
from torch_npu.quantization.gauge import Gauge, Score
from torch_npu.quantization.result import Point

Part = TypeVar("Part", bound=Hashable)
Sample = TypeVar("Sample")
Rungs = tuple[int, ...]  # For each part, its place on its ladder.
_MOST_RETREATS = 8
_POINTS = 9
_LEAST_COST = 1e-6


class Option(NamedTuple):
    scheme: str
    effect: float
    seconds: float
    size_bytes: float


class Search(Generic[Part]):
    """``score`` runs the samples with a scheme for each part. The totals are those with every first option."""

    def __init__(
        self,
        ladders: Mapping[Part, Sequence[Option]],
        score: Callable[[dict[Part, str]], list[Score]],
        gauge: Gauge,
        seconds: float,
        size_bytes: float,
    ) -> None:
        self._parts, self._ladders, self._gauge = list(ladders), list(ladders.values()), gauge
        self._seconds, self._size_bytes = seconds, size_bytes
        self._scores = functools.cache(lambda rungs: score(self.choices(rungs)))
        first = (0,) * len(self._parts)
        # Relative errors add in squares. A metric such as a divergence is a square already.
        effects, whole = [max(ladder[0].effect, 0) for ladder in self._ladders], self.error(first)
        is_linear = gauge.metric is not None and abs(sum(effects) - whole) < abs(math.hypot(*effects) - whole)
        self._power = 1 if is_linear else 2
        self._path = [first]
        while (step := self._best_step(self._path[-1])) is not None:
            self._path.append(step)

    def choices(self, rungs: Rungs) -> dict[Part, str]:
        return {part: ladder[rung].scheme for part, ladder, rung in zip(self._parts, self._ladders, rungs, strict=True)}

    def error(self, rungs: Rungs) -> float:
        return self._gauge.error(self._scores(rungs))

    def points(self, chosen: Rungs) -> list[Point]:
        """From the coarsest to the finest, closest together where the steps gain most."""
        places = {round((len(self._path) - 1) * (n / (_POINTS - 1)) ** 2) for n in range(_POINTS)}
        points = []
        for rungs in progress(sorted({chosen, *(self._path[place] for place in places)}, key=sum), "Trying precisions"):
            pairs = [(ladder[rung], ladder[0]) for ladder, rung in zip(self._ladders, rungs, strict=True)]
            seconds = self._seconds + sum(new.seconds - old.seconds for new, old in pairs)
            size_bytes = self._size_bytes + sum(new.size_bytes - old.size_bytes for new, old in pairs)
            points.append(Point(self.error(rungs), round(size_bytes), seconds, rungs == chosen))
        return points

    def meet(self, budget: float) -> Rungs:
        def bound(rungs: Rungs) -> float:
            return self._gauge.bound(self._scores(rungs))

        if self._gauge.metric is None and math.isnan(self.error(self._path[-1])):
            raise ValueError("max_error needs a metric here, since the outputs have no floats, or some that are NaN.")
        if bound(self._path[0]) <= budget:
            return self._path[0]
        if not bound(self._path[-1]) <= budget:
            raise ValueError(
                f"max_error is {budget:.3g}, but the finest precisions that are allowed give "
                f"{self.error(self._path[-1]):.3g}, or {bound(self._path[-1]):.3g} with a margin for other samples."
            )
        low, high = 0, len(self._path) - 1
        for _ in progress(range(high.bit_length()), "Choosing precisions"):
            middle = (low + high + 1) // 2
            low, high = (low, middle) if bound(self._path[middle]) <= budget else (middle, high)
        # The last step may have gained more than was needed, which can pay for undoing others.
        best, tries = self._path[high], 0
        for part in sorted(range(len(best)), key=lambda part: -self._cost(part, 0, best[part])):
            for rung in range(best[part]):
                slack = budget**self._power - max(bound(best), 0) ** self._power
                if tries < _MOST_RETREATS and self._gain(part, rung, best[part]) <= slack:
                    tries += 1
                    if bound(retreat := _with(best, part, rung)) <= budget:
                        best = retreat
                        break
        return best

    def _gain(self, part: int, old: int, new: int) -> float:
        before, after = (max(self._ladders[part][rung].effect, 0) ** self._power for rung in (old, new))
        return before - after if math.isfinite(before) else math.inf

    def _cost(self, part: int, old: int, new: int) -> float:
        """A hundredth more of the time costs as much as a hundredth more of the size."""
        before, after = self._ladders[part][old], self._ladders[part][new]
        of_time = max(after.seconds - before.seconds, 0) / self._seconds
        return of_time + max(after.size_bytes - before.size_bytes, 0) / self._size_bytes + _LEAST_COST

    def _best_step(self, rungs: Rungs) -> Rungs | None:
        steps = [(part, new) for part, old in enumerate(rungs) for new in range(old + 1, len(self._ladders[part]))]
        if not steps:
            return None
        worth = [self._gain(part, rungs[part], new) / self._cost(part, rungs[part], new) for part, new in steps]
        return _with(rungs, *steps[worth.index(max(worth))])


def _with(rungs: Rungs, part: int, rung: int) -> Rungs:
    return (*rungs[:part], rung, *rungs[part + 1 :])


def held_out(samples: list[Sample]) -> tuple[list[Sample], list[Sample]]:
    """Those to calibrate on, and every third, to check a budget on. A lone sample has to serve for both."""
    return [each for place, each in enumerate(samples) if place % 3 != 1], samples[1::3] or samples
