"""The types of the flags that take quantities. The extension reads each value, as it does in variables and targets."""

import argparse
import contextlib
import json
import math
import os
import re
from collections.abc import Iterator
from typing import Any

from torch_npu._C import quantities
from torch_npu.timing import api, targets

_WHOLE_KEYS = ("_bytes", "cores", "arrays", "rows", "columns", "row_granule", "lanes", "banks")
_MAX_STEPS = 10_000
_RANGE = re.compile(r":|\.\.|(?<=[^eE\s])\s*[-\N{EN DASH}]")


@contextlib.contextmanager
def _explaining() -> Iterator[None]:
    """argparse drops the message of a ValueError."""
    try:
        yield
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _split(text: str) -> list[str]:
    return [os.fsdecode(part) for part in quantities.split_list(os.fsencode(text))]


@_explaining()
def duration(text: str) -> float:
    seconds = quantities.duration(os.fsencode(text), "it")
    if seconds <= 0:
        raise ValueError(f"it must be above zero, not {text!r}")
    return seconds


@_explaining()
def energy(text: str) -> float:
    if not text.strip().lower().endswith("j"):
        raise ValueError(f"it must be an energy with a unit, such as 5mJ, not {text!r}")
    joules = quantities.parameter(os.fsencode(text), b"budget_picojoules") * 1e-12
    if joules <= 0:
        raise ValueError(f"it must be above zero, not {text!r}")
    return joules


def names(text: str) -> list[str]:
    return _split(text)


@_explaining()
def shape(text: str) -> list[int]:
    return quantities.shape(os.fsencode(text), "it")


@_explaining()
def precision(text: str) -> object:
    return api.precision_of(text)


def _dimension(text: str) -> tuple[str, int | tuple[int, int | None] | str]:
    """``NAME=SIZE``, ``NAME=LEAST:MOST`` or ``NAME=OTHER``"""
    name, _, bound = (part.strip() for part in text.rpartition("="))
    if not name or not bound:
        raise ValueError(f"{text!r} is not NAME=SIZE or NAME=LEAST:MOST, such as batch=1:32")
    if bound[0].isalpha() or bound[0] in "_/":
        return name, bound
    first, *rest = _RANGE.split(bound.strip("([])"))
    sizes = [_number("a size", end) for end in (first, *rest) if end.strip()]
    if len(rest) > 1 or not first or not all(isinstance(size, int) for size in sizes):
        raise ValueError(f"{bound!r} is not a whole size, or a range such as 1:32")
    least, most = [*map(int, sizes), None][:2]
    assert least is not None
    return name, (least, most) if rest else least


@_explaining()
def dimensions(text: str) -> list[tuple[str, int | tuple[int, int | None] | str]]:
    """One or more, with commas between them."""
    parts = re.split(r"[,;](?=[^,;]*=)", text) if text.count("=") > 1 else [text]
    return [_dimension(part.strip().removesuffix(",")) for part in parts]


@_explaining()
def tolerance(text: str) -> float:
    value = float(_number("it", text))
    if not 0 <= value < math.inf:
        raise ValueError(f"it must be zero or more, not {text!r}")
    return value


def target_names(text: str) -> list[str]:
    """A file's name may have a comma in it."""
    return [text] if os.path.exists(text) else _split(text) or [text]


def _number(key: str, text: str) -> float:
    value = quantities.parameter(os.fsencode(text), os.fsencode(key))
    return round(value) if value.is_integer() and abs(value) < 2**53 else value


def _steps(key: str, text: str) -> list[object]:
    """A range has even ratios."""
    wanted = f"{text!r} is not LOW:HIGH:COUNT, with both ends above zero and a count from 2 to {_MAX_STEPS:,}"
    if text.count(":") != 2:
        raise ValueError(wanted)
    first, last, given_count = text.split(":")
    low, high, count = _number(key, first), _number(key, last), _number("the count", given_count)
    if min(low, high) <= 0 or not isinstance(count, int) or not 2 <= count <= _MAX_STEPS:
        raise ValueError(wanted)
    steps = [low, *(float(f"{low * (high / low) ** (n / (count - 1)):.10g}") for n in range(1, count - 1)), high]
    return [round(step) if key.endswith(_WHOLE_KEYS) else step for step in steps]


def _values(key: str, usual: object, text: str) -> list[object]:
    if key in ("dtypes", "unsupported_ops"):
        return [tuple(name.strip() for name in text.split("+"))]
    if isinstance(usual, bool):
        return [quantities.flag(os.fsencode(text), key)]
    if not isinstance(usual, int | float):
        return [text]
    return _steps(key, text) if ":" in text else [_number(key, text)]


def _usual_value(key: str) -> object:
    """Of the type that the key takes. For an unknown key it is None, and the target's reader says what is wrong."""
    value: Any = json.loads(targets.resolve("default").json)
    for depth, name in enumerate(key.split(".")):
        # The third level has a number for each dtype, but only for those that the chip multiplies.
        value = value.get(name, 0 if depth == 2 else None) if isinstance(value, dict) else None
    return value


@_explaining()
def setting(text: str) -> tuple[str, list[object]]:
    """``KEY=A,B,LOW:HIGH:COUNT``"""
    key, _, values = text.partition("=")
    key, parts = key.strip(), _split(values)
    if not key or not parts:
        raise ValueError(f"{text!r} is not KEY=VALUE, such as sram.size_bytes=4MiB")
    if key == "base":
        raise ValueError("a base is chosen with --target")
    usual = _usual_value(key)
    return key, list(dict.fromkeys(value for part in parts for value in _values(key, usual, part)))
