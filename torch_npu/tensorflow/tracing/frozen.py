"""Finds the Python values that a trace reads and the side effects that it has, in the user's lines that it runs.

Nothing of the user's is called for that: names are looked up in the frame, and attributes in their dictionaries.
"""

import ast
import builtins
import collections
import contextlib
import functools
import inspect
import io
import logging
import queue
import reprlib
import sys
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from types import CellType, FrameType, ModuleType
from typing import Any

import numpy as np
import tensorflow as tf

from torch_npu.reporting.entries import Frozen
from torch_npu.tensorflow import places
from torch_npu.tensorflow.tracing.statements import Piece, Scope, pieces_by_line

_MISSING = object()
_MAX_ITEMS = 1000
_CONTAINERS = (list, dict, set, collections.deque)
_MUTABLE = (*_CONTAINERS, bytearray, np.ndarray, queue.Queue, queue.SimpleQueue)
_MUTATORS = {
    *("add", "append", "appendleft", "clear", "discard", "extend", "extendleft", "fill", "get_nowait", "insert"),
    *("pop", "popitem", "popleft", "put", "put_nowait", "remove", "reverse", "rotate", "setdefault", "sort", "update"),
}
_VARYING = ("datetime", "numpy.random", "random", "_random", "secrets", "time", "uuid")
_VALUE_ADVICE = "If it is to change, keep it in a tf.Variable, or pass it as a tensor."
_DRAW_ADVICE = "Use tf.random or tf.timestamp, or compute it outside and pass it as a tensor."
_OUTPUT_ADVICE = "Use tf.print, or wrap the call in tf.py_function."
_STATE_ADVICE = "Keep the state in a tf.Variable, or return the value and store it outside."


def _fingerprint(value: object, depth: int = 0) -> object:
    """None unless it is data that a graph would take a copy of."""
    if isinstance(value, bool | int | float | complex | str | bytes | np.generic):
        return repr(value)
    if isinstance(value, np.ndarray):
        return value.shape, zlib.crc32(value.tobytes())
    if isinstance(value, tf.Tensor):
        return None if tf.is_symbolic_tensor(value) else value.ref()
    if isinstance(value, list | tuple | dict) and 0 < len(value) <= _MAX_ITEMS and depth < 3:
        parts = [_fingerprint(each, depth + 1) for each in (value.items() if isinstance(value, dict) else value)]
        return None if any(each is None for each in parts) else parts
    return None


def _shown(value: object) -> str:
    if isinstance(value, tf.Tensor | np.ndarray):
        return np.array2string(np.asarray(value), threshold=6, max_line_width=1000).replace("\n", "")
    return reprlib.repr(value)


def _step(owner: object, step: ast.expr) -> object:
    if isinstance(step, ast.Attribute):
        return inspect.getattr_static(owner, step.attr, _MISSING)
    assert isinstance(step, ast.Subscript)
    if isinstance(owner, dict) and isinstance(step.slice, ast.Constant) and step.slice.value in owner:
        return owner[step.slice.value]
    return _MISSING


def _chain(node: ast.expr) -> list[ast.expr]:
    """``a``, ``a.b`` and ``a.b["c"]``, for the last of those."""
    return [*_chain(node.value), node] if isinstance(node, ast.Attribute | ast.Subscript) else [node]


def _follow(root: object, chain: Sequence[ast.expr]) -> list[object]:
    values = [root]
    for step in chain[1:]:
        values.append(_MISSING if values[-1] is _MISSING else _step(values[-1], step))
    return values


def _module_of(value: object) -> str:
    if isinstance(value, ModuleType):
        return value.__name__
    value = value.__self__ if inspect.isbuiltin(value) or inspect.ismethod(value) else value
    if isinstance(value, ModuleType):
        return value.__name__
    return str((value if isinstance(value, type) or inspect.isfunction(value) else type(value)).__module__)


def _is_library(value: object) -> bool:
    return isinstance(value, ModuleType) and places.is_installed(vars(value).get("__file__") or "<frozen built-in>")


@dataclass
class Watched:
    entry: Frozen
    read: Callable[[], object]
    fingerprint: object

    def change(self) -> str | None:
        """The value now, the first time that it is found to differ."""
        if self.fingerprint is None or (now := self.read()) is _MISSING or _fingerprint(now) == self.fingerprint:
            return None
        self.fingerprint = None
        return _shown(now)


@dataclass
class Findings:
    entries: list[Frozen] = field(default_factory=list)
    watched: list[Watched] = field(default_factory=list)
    obstacle: str | None = None  # Why its Python must not be run again.


class Observer:
    """Of one trace. ``lines`` maps AutoGraph's code to its source. Closures are looked for in ``functions``."""

    def __init__(self, function: str, lines: Mapping[tuple[str, int], tuple[str, int]]) -> None:
        self.findings = Findings()
        self.functions: list[Any] = []
        self._function, self._lines = function, lines
        self._files = functools.cache(pieces_by_line)
        self._seen: set[tuple[Piece, int]] = set()
        self._running: set[Scope] = set()
        self._outside: dict[int, object] = {}  # What it has read and did not make, which may get another name.

    @contextlib.contextmanager
    def observing(self) -> Iterator[None]:
        earlier = sys.gettrace()
        sys.settrace(self._on_call)
        try:
            yield
        finally:
            sys.settrace(earlier)

    def _is_exempt(self) -> bool:
        """What runs eagerly meanwhile, as a layer's ``build`` does, is meant to run once."""
        return bool(tf.executing_eagerly())

    def _obstruct(self, reason: str) -> None:
        self.findings.obstacle = reason

    def _on_call(self, frame: FrameType, event: str, argument: object) -> Any:
        return None if places.is_installed(frame.f_code.co_filename) else self._on_line

    def _on_line(self, frame: FrameType, event: str, argument: object) -> Any:
        line = frame.f_code.co_filename, frame.f_lineno
        filename, lineno = self._lines.get(line, line)
        if event != "line" or places.is_installed(filename) or places.is_generated(filename) or self._is_exempt():
            return self._on_line
        for piece in self._files(filename).get(lineno, ()):
            key = piece, id(frame.f_locals.get("self"))
            if key not in self._seen and (piece.scope.name == "<lambda>") == (frame.f_code.co_name == "<lambda>"):
                self._seen.add(key)
                self._running.add(piece.scope)
                if piece.scope.name not in ("__init__", "build"):
                    self._examine(piece, frame, filename)
        return self._on_line

    def _cell(self, name: str, value: object) -> CellType | None:
        for function in self.functions:
            for free, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
                with contextlib.suppress(ValueError):  # The cell is empty.
                    if free == name and cell.cell_contents is value:
                        return cell  # type: ignore[no-any-return]
        return None

    def _reader(self, name: str, scope: Scope | None, frame: FrameType) -> Callable[[], object] | None:
        """How to read a name that was not made by this trace."""
        while scope is not None and name not in scope.assigned | scope.parameters:
            scope = scope.outer
        if scope is None:
            namespace = frame.f_globals
            return lambda: namespace.get(name, vars(builtins).get(name, _MISSING))
        if scope in self._running and name in scope.assigned:
            return None
        value = frame.f_locals.get(name, _MISSING)
        # Such a parameter is in the signature, or else the caller's line has been examined for it.
        if scope in self._running and (isinstance(value, (*_CONTAINERS, tuple, tf.Tensor)) or _fingerprint(value)):
            return None
        cell = self._cell(name, value)
        return lambda: value if cell is None else cell.cell_contents

    def _examine(self, piece: Piece, frame: FrameType, filename: str) -> None:
        def add(node: ast.expr, kind: str, reason: str, advice: str, old: str | None = None) -> Frozen:
            name = ast.unparse(node)
            entry = Frozen(
                f"{name} {reason}",
                filename,
                node.lineno,
                advice=advice,
                function=self._function,
                kind=kind,
                name=name,
                old=old,
            )
            self.findings.entries.append(entry)
            if old is None and name != "print":
                self._obstruct(f"{name} would run again")
            return entry

        called = {node.func: node for node in piece.nodes if isinstance(node, ast.Call)}
        inner: set[ast.AST] = set()
        for node in piece.nodes:
            if node in inner or not isinstance(node, ast.Name | ast.Attribute | ast.Subscript):
                continue
            inner.update(chain := _chain(node))
            if not isinstance(chain[0], ast.Name):
                continue
            read = self._reader(chain[0].id, piece.scope, frame)
            is_alias = read is None
            if read is None:
                if len(chain) == 1 or id(frame.f_locals.get(chain[0].id, _MISSING)) not in self._outside:
                    continue
                read = functools.partial(frame.f_locals.get, chain[0].id)
            values = _follow(read(), chain)
            if values[-1] is not _MISSING:
                self._outside[id(values[-1])] = values[-1]
            if not isinstance(node.ctx, ast.Load):
                if values[0] is not _MISSING or len(chain) == 1:
                    add(node, "side effect", "is set only while tracing", _STATE_ADVICE)
            elif node in called and (effect := _effect_of_call(node, values)):
                add(node, *effect)
                if any(each.arg == "file" for each in called[node].keywords):
                    self._obstruct("it prints to a file")
            elif isinstance(values[-1], Iterator) and not isinstance(values[-1], io.IOBase):
                if not _module_of(values[-1]).startswith("tensorflow."):
                    add(node, "side effect", "advances only while tracing", "Use an iterator of tf.data.")
            elif not is_alias and not any(map(_is_library, values)):
                found = [index for index, value in enumerate(values) if _fingerprint(value) is not None]
                if found:
                    value, path = values[found[-1]], chain[: found[-1] + 1]
                    entry = add(path[-1], "value", "is read only while tracing", _VALUE_ADVICE, _shown(value))
                    self.findings.watched.append(
                        Watched(entry, functools.partial(_last, read, path), _fingerprint(value))
                    )


def _last(read: Callable[[], object], chain: Sequence[ast.expr]) -> object:
    return _follow(read(), chain)[-1]


def _effect_of_call(callee: ast.expr, values: list[object]) -> tuple[str, str, str] | None:
    """The kind, the reason and the advice. ``values`` are those of the callee's chain."""
    owner, modules = values[-2] if len(values) > 1 else None, [_module_of(each) for each in values[-2:]]
    if values[-1] is print or values[-1] is open:
        return "side effect", "runs only while tracing", _OUTPUT_ADVICE
    if isinstance(owner, io.IOBase | logging.Logger) or owner is logging:
        return "side effect", "runs only while tracing", _OUTPUT_ADVICE
    if isinstance(owner, _MUTABLE) and getattr(callee, "attr", None) in _MUTATORS:
        return "side effect", "runs only while tracing", _STATE_ADVICE
    if any(module == name or module.startswith(f"{name}.") for module in modules for name in _VARYING):
        return "value", "is called only while tracing, so every call has the same result", _DRAW_ADVICE
    return None
