"""Tells the lines of the user's program from those of TensorFlow, Keras and this package."""

import functools
import importlib.util
import os
import sys
import sysconfig
from collections.abc import Iterable

from torch_npu import _source
from torch_npu._source import Source

_FRAMEWORKS = ("tensorflow", "keras", "tf_keras")
_SPECS = filter(None, map(importlib.util.find_spec, _FRAMEWORKS))
_FRAMEWORK_PREFIXES = tuple(folder + os.sep for spec in _SPECS for folder in spec.submodule_search_locations or ())
_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep


def is_generated(filename: str) -> bool:
    return os.path.basename(filename).startswith("__autograph_generated_file")


@functools.cache
def is_installed(filename: str) -> bool:
    """Whether the file is some library's, and so is not for the user to mend."""
    return (
        _source.is_own(filename)
        or filename.startswith((*_FRAMEWORK_PREFIXES, _STANDARD_LIBRARY, "<frozen "))
        or not {"site-packages", "dist-packages"}.isdisjoint(filename.split(os.sep))
    )


def innermost(stack: Iterable[tuple[str, int]]) -> Source:
    """Of lines from the innermost outwards, the first that is the user's."""
    return next((Source(*line) for line in stack if not is_installed(line[0]) and not is_generated(line[0])), Source())


def stack() -> Iterable[tuple[str, int]]:
    frame = sys._getframe(1)
    while frame.f_back is not None:
        frame = frame.f_back
        yield frame.f_code.co_filename, frame.f_lineno
