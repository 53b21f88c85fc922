"""Finds the line of the user's program that is behind something."""

import os
import sysconfig
from collections.abc import Iterable
from types import FrameType
from typing import NamedTuple

import torch

_LAUNCHERS = (os.path.join(sysconfig.get_path("scripts"), "npu"), "<frozen runpy>")
OWN_PREFIXES = (torch.__path__[0] + os.sep, os.path.dirname(__file__) + os.sep, "<eval_with_key>", *_LAUNCHERS)


class Source(NamedTuple):
    filename: str = ""
    lineno: int = 0

    def __str__(self) -> str:
        return f"{self.filename}:{self.lineno}" if self.lineno else "an unknown line"


def is_own(filename: str) -> bool:
    """Whether the file is PyTorch's or this package's."""
    return filename.startswith(OWN_PREFIXES)


class Attributed:
    """While a method of one is running, the work belongs to ``source`` and not to the callers on the stack."""

    source: Source


def innermost(stack: Iterable[tuple[str, int | None]]) -> Source:
    """Of lines from the outermost inwards, the last that is not in PyTorch or this package, or else the last."""
    lines = [Source(filename, lineno or 0) for filename, lineno in stack]
    return ([Source(), *lines] + [line for line in lines if not is_own(line.filename)])[-1]


def behind(frame: FrameType | None) -> Source | None:
    """The source of what ``frame`` is doing, if the user's program is on its stack."""
    while frame is not None:
        if not is_own(frame.f_code.co_filename):
            return Source(frame.f_code.co_filename, frame.f_lineno)
        if frame.f_code.co_name == "__call__" and isinstance(owner := frame.f_locals.get("self"), Attributed):
            return owner.source
        frame = frame.f_back
    return None
