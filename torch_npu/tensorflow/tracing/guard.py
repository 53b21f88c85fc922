"""Stops the eager run of a parity check just before it would have a side effect.

The trace does not show them all: eager mode may take another branch, and a library's lines are not examined.
"""

import contextlib
import io
import sys
import time
from collections.abc import Iterator
from types import FrameType
from typing import Any

from torch_npu.compat import private_tensorflow
from torch_npu.tensorflow.tracing import frozen

_READS = ("Assert", "ReadVariableOp", "ResourceGather", "ResourceGatherNd", "VariableShape", "VarIsInitializedOp")
_FINALISERS = ("Delete", "Destroy")  # The garbage collector runs these ops at any time.
_OF_THE_SYSTEM = "chmod fork kill link mkdir open posix_spawn remove rename replace rmdir symlink system unlink write"
_SYSTEM_CALLS = {("posix", name) for name in _OF_THE_SYSTEM.split()} | {("_posixsubprocess", "fork_exec")}
_CONNECTIONS = ("_socket", "socket", "ssl", "sqlite3")


class Stopped(BaseException):
    """It says why. No `except Exception` of the function's may catch it."""


def is_harmless(op: str) -> bool:
    """Of a stateful op."""
    return op in _READS


def check_op(op: str) -> None:
    if private_tensorflow.is_stateful_type(op) and not is_harmless(op) and not op.startswith(_FINALISERS):
        raise Stopped(f"eager mode would run {op}")


def _reaches_outside(builtin: Any) -> bool:
    owner = builtin.__self__
    if isinstance(owner, io.IOBase) and not isinstance(owner, io.StringIO | io.BytesIO):
        return bool(builtin.__name__.startswith(("read", "write", "truncate")))
    return (
        builtin is open
        or (builtin.__module__, builtin.__name__) in _SYSTEM_CALLS
        or type(owner).__module__ in _CONNECTIONS
    )


class _Observer(frozen.Observer):
    def _is_exempt(self) -> bool:
        return False

    def _obstruct(self, reason: str) -> None:
        raise Stopped(reason)


@contextlib.contextmanager
def guarding(seconds: float) -> Iterator[None]:
    """It has a limit of time, as a loop that takes a graph a second can take eager mode an hour."""
    earlier, deadline = sys.getprofile(), time.monotonic() + seconds

    def check(frame: FrameType, event: str, builtin: Any) -> None:
        if time.monotonic() > deadline:
            raise Stopped(f"eager mode took over {seconds} seconds")
        if event == "c_call" and _reaches_outside(builtin) and "<frozen importlib" not in frame.f_code.co_filename:
            raise Stopped(f"eager mode would call {builtin.__qualname__} in {frame.f_code.co_name}")

    with contextlib.redirect_stdout(io.StringIO()), _Observer("", {}).observing():
        sys.setprofile(check)
        try:
            yield
        finally:
            sys.setprofile(earlier)
