"""Sizes at which to try a model. A file, unlike an exported program, comes with no example inputs."""

import bisect
import contextlib
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Protocol, TypeVar

from torch_npu._C import compiler
from torch_npu._sizes.bounds import UNBOUNDED, Dimension, Ranges
from torch_npu._text.tables import printable

# For a batch, and for any other axis. Images often need a multiple of 32, and text a length under 77 or 512.
_GUESSES = ((2, 96), (2, 16), (2, 224), (1, 256), (96, 96), (1, 640), (1, 1))
_NUMBER = re.compile(r"\b\d+\b")
_PYTORCH_ADVICE = "Export with dimensions that leave such sizes out, such as 2 * Dim(...)."
_ADVICE = "Give each dimension one size or a narrower range, or name another that it equals, with --dim or dimensions=."
_LARGEST_TRIED = 1 << 17  # Past the sizes for which an export looks for variants.


class _Judged(Protocol):
    @property
    def refusal(self) -> str: ...


_Verdict = TypeVar("_Verdict", bound=_Judged)
Survey = Callable[[Ranges], list[_Verdict]]


def _refusals(verdicts: Sequence[_Judged]) -> list[str]:
    return [verdict.refusal for verdict in verdicts if verdict.refusal]


def find(dimensions: Sequence[Dimension], survey: Survey[_Verdict], at_most: bool) -> tuple[Ranges, list[_Verdict]]:
    """The guess with the fewest refusals. With ``at_most``, a dimension that has an upper bound is tried at that."""
    tried: list[tuple[Ranges, list[_Verdict]]] = []
    for leading, other in _GUESSES:
        ranges = {}
        for each in dimensions:
            most = UNBOUNDED if each.most is None else each.most
            guess = most if at_most and each.most else leading - at_most if each.is_leading else other
            ranges[each.name] = (each.least, most, min(max(guess, each.least), most))
        if all(ranges != earlier for earlier, _ in tried):
            tried.append((ranges, survey(ranges)))
            refusals = _refusals(tried[-1][1])
            # A reason that is about sizes has them in it. The others will not go away.
            if not any(map(_NUMBER.search, refusals)) or (
                len(tried) == 3 and all(refusals == _refusals(found) for _, found in tried)
            ):
                break
    return min(tried, key=lambda attempt: len(_refusals(attempt[1])))


def _narrowed(dimensions: Sequence[Dimension], ranges: Ranges, survey: Survey[_Verdict]) -> Ranges:
    """Gives the dimensions that have no bounds those that the model has, as from the length of a table of positions."""

    def span(name: str) -> tuple[int, int, int]:
        def fails(size: int) -> bool:
            return bool(_refusals(survey(ranges | {name: (size, size, size)})))

        least, most, example = ranges[name]
        least += bisect.bisect(range(least, example), False, key=lambda size: not fails(size))
        if example < _LARGEST_TRIED and fails(_LARGEST_TRIED):
            most = example + bisect.bisect(range(example + 1, _LARGEST_TRIED), False, key=fails)
        return least, most, example

    return ranges | {each.name: span(each.name) for each in dimensions if not each.is_given}


def bake_widest(
    dimensions: Sequence[Dimension], ranges: Ranges, survey: Survey[_Verdict], bake: Callable[[Ranges], None]
) -> Ranges:
    """Gives the ranges that were baked: these, or else those that the model itself has."""
    try:
        bake(ranges)
    except compiler.Refusal:
        if (narrower := _narrowed(dimensions, ranges, survey)) == ranges:
            raise
        bake(ranges := narrower)
    return ranges


@contextlib.contextmanager
def explaining_refusals() -> Iterator[None]:
    try:
        yield
    except compiler.Refusal as refusal:
        lines = str(refusal).replace(_PYTORCH_ADVICE, _ADVICE).splitlines()
        raise RuntimeError("\n".join(map(printable, lines)).rstrip()) from None
