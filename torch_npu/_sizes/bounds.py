"""The bounds that a user gives a model's dimensions."""

import operator
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace

from torch_npu._C import quantities

UNBOUNDED = 1 << 48

Bound = int | tuple[int, int | None] | str  # A size, the least and the most, or the name of an equal dimension.
Ranges = dict[str, tuple[int, int, int]]  # The least, the most and an example.


@dataclass(frozen=True)
class Dimension:
    name: str
    is_leading: bool  # It is the first axis of some input, as a batch is.
    least: int = 1
    most: int | None = None
    is_given: bool = False


def span(least: int, most: int | None) -> str:
    return f"at {least}" if least == most else f"from {least} " + ("up" if most in (None, UNBOUNDED) else f"to {most}")


def _find(name: object, names: list[str]) -> str:
    if name in names:
        return str(name)
    alike = [each for each in names if quantities.find_name(os.fsencode(str(name)), [each]) is not None]
    if len(alike) != 1:
        has = f"It has {', '.join(map(repr, names))}" if names else "All of its inputs' sizes are fixed"
        raise ValueError(f"The model has no dimension {name!r}. {has}.")
    return alike[0]


def _bounded(dimension: Dimension, bound: object) -> Dimension:
    try:
        ends = tuple(bound) if isinstance(bound, tuple | list) else (bound, bound)
        if any(isinstance(end, bool) for end in ends):
            raise TypeError
        low, high = ends
        least, most = operator.index(low), None if high is None else operator.index(high)
    except (TypeError, ValueError):
        raise TypeError(
            f"The dimension {dimension.name!r} takes a size, a pair (least, most) or another's name, not {bound!r}."
        ) from None
    if not (least == most == 0 or 1 <= least <= (UNBOUNDED if most is None else most) <= UNBOUNDED):
        raise ValueError(
            f"The dimension {dimension.name!r} cannot be {bound!r}. A range starts at 1 or more, and goes up to 2**48."
        )
    return replace(dimension, least=least, most=most, is_given=True)


def applied(found: Mapping[str, Dimension], bounds: Mapping[str, Bound]) -> dict[str, Dimension]:
    """What each name stands for. Names that are equal give the same dimension."""
    if not isinstance(bounds, Mapping):
        raise TypeError(f"The dimensions are a dictionary such as {{'batch': (1, 32)}}, not a {type(bounds).__name__}.")
    given = {_find(name, list(found)): bound for name, bound in bounds.items()}
    if len(given) < len(bounds):
        raise ValueError(f"Two of {', '.join(map(repr, bounds))} name the same dimension.")
    equals = {name: _find(bound, list(found)) for name, bound in given.items() if isinstance(bound, str)}
    if chained := [name for name in equals if equals[name] in equals]:
        raise ValueError(f"The dimension {chained[0]!r} is set to {equals[chained[0]]!r}, which is set to a name too.")
    bounded = {**found, **{name: _bounded(found[name], bound) for name, bound in given.items() if name not in equals}}
    return {name: bounded[equals.get(name, name)] for name in found}
