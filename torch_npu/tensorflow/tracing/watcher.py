"""Hears of each trace and each call of a ``tf.function``, and publishes the entries of the report."""

import contextlib
import dataclasses
import inspect
import os
import threading
import weakref
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import tensorflow as tf

from torch_npu._source import Source
from torch_npu.compat import private_tensorflow as private
from torch_npu.reporting import entries, listeners
from torch_npu.reporting.report import TensorFlowReport
from torch_npu.tensorflow import places
from torch_npu.tensorflow.tracing import frozen, guard, parity, retraces

_TENSORFLOW_PREFIX = os.path.dirname(tf.__file__) + os.sep
_TRACED_EARLIER = "it calls a function that was traced before the report began"
_wanting_parity: list[bool] = []  # One for each report that is open. Any of them may forbid it.


class _Thread(threading.local):
    def __init__(self) -> None:
        self.observers: list[frozen.Observer] = []  # Of the traces under way, from the outermost.
        self.chosen: Any = None  # The concrete function of the last call.
        self.is_comparing = False


@dataclasses.dataclass
class _Traced:
    name: str
    findings: frozen.Findings
    is_compared: bool = False


def _identity(target: Any) -> Hashable:
    """The same for two functions that must trace alike."""
    if not hasattr(target, "__code__"):
        return id(target)
    held = []
    for cell in target.__closure__ or ():
        with contextlib.suppress(ValueError):  # The cell is empty.
            held.append(id(cell.cell_contents))
    owner = getattr(target, "__self__", None)
    return target.__code__, id(getattr(owner, "target", owner)), *held


class _Watcher:
    def __init__(self) -> None:
        self._thread = _Thread()
        self._lines: dict[tuple[str, int], tuple[str, int]] = {}
        self._traced: weakref.WeakKeyDictionary[Any, _Traced] = weakref.WeakKeyDictionary()
        self._first_traces: dict[tuple[Hashable, str], Any] = {}  # It holds each function, so that no id is reused.

    def on_conversion(self, function: Any, lines: dict[tuple[str, int], tuple[str, int]]) -> None:
        self._lines.update(lines)
        for observer in self._thread.observers:
            observer.functions.append(function)

    def on_trace(self, function_type: Any, options: Any, proceed: Callable[[], Any]) -> Any:
        target = inspect.unwrap(options.python_function)
        code = getattr(target, "__code__", None)
        observer = frozen.Observer(options.name, self._lines)
        observer.functions += [target] if code else []
        earlier = [each.function_type for each in private.earlier_traces(options)]
        self._thread.observers.append(observer)
        try:
            with observer.observing():
                concrete = proceed()
        finally:
            self._thread.observers.pop()
        self._traced[concrete] = _Traced(options.name, observer.findings)
        for entry in observer.findings.entries:
            listeners.publish(entry)
        if code is None or not code.co_filename.startswith(_TENSORFLOW_PREFIX):
            self._publish(concrete, target, options, earlier)
        return concrete

    def _publish(self, concrete: Any, target: Any, options: Any, earlier: list[Any]) -> None:
        call, signature = places.innermost(places.stack()), retraces.signature(concrete.function_type)
        code = getattr(target, "__code__", None)
        is_users = code is None or not places.is_installed(code.co_filename)
        causes, reason = [], "it was first called"
        if (
            len(earlier) == 1
            and private.is_second_trace_for_variables(options)
            and signature == retraces.signature(earlier[0])
        ):
            reason = "its first trace created variables"
        elif earlier:
            causes = retraces.causes(earlier, concrete.function_type)
        elif is_users:
            key = _identity(target), signature
            causes = [retraces.RECREATED] if key in self._first_traces else []
            self._first_traces.setdefault(key, target)
        for cause in causes:
            fields = cause._asdict()
            listeners.publish(entries.Retrace(fields.pop("reason"), *call, function=options.name, **fields))
        reason = " and ".join(cause.reason for cause in causes) or reason
        trace = entries.Trace(reason, *call, signature=signature, ops=len(concrete.graph.get_operations()))
        defined = Source(code.co_filename, code.co_firstlineno) if code and is_users else Source()
        listeners.publish(entries.TracedFunction("", *defined, name=options.name, concrete_functions=[trace]))

    def on_choice(self, concrete: Any) -> None:
        self._thread.chosen, traced = concrete, self._traced.get(concrete)
        if self._thread.observers:  # The caller's graph takes over what this one has frozen.
            outer = self._thread.observers[-1].findings
            outer.obstacle = outer.obstacle or (_TRACED_EARLIER if traced is None else traced.findings.obstacle)
            outer.watched += traced.findings.watched if traced else []
        for watched in traced.findings.watched if traced else ():
            if (now := watched.change()) is not None and traced is not None:
                traced.is_compared = False
                listeners.publish(dataclasses.replace(watched.entry, new=now))

    def on_op(self, op: str) -> None:
        if self._thread.is_comparing:
            guard.check_op(op)

    def on_call(self, function: Any, proceed: Callable[[], Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._thread.is_comparing:
            return function.python_function(*args, **kwargs)
        self._thread.chosen = None
        result = proceed()
        concrete, self._thread.chosen = self._thread.chosen, None
        traced = None if concrete is None else self._traced.get(concrete)
        if traced is None or traced.is_compared or not all(_wanting_parity) or not tf.executing_eagerly():
            return result
        traced.is_compared = True
        agrees: bool | None = None
        if obstacle := traced.findings.obstacle or parity.obstacle_in(concrete):
            reason = f"not compared, as {obstacle}"
        else:
            self._thread.is_comparing = True
            try:
                agrees, reason = parity.compare(function, args, kwargs, result)
            finally:
                self._thread.is_comparing = False
        call, signature = places.innermost(places.stack()), retraces.signature(concrete.function_type)
        listeners.publish(entries.Parity(reason, *call, function=traced.name, signature=signature, agrees=agrees))
        return result


def _watch() -> contextlib.AbstractContextManager[None]:
    watcher = _Watcher()
    return private.watch(watcher.on_call, watcher.on_trace, watcher.on_choice, watcher.on_conversion, watcher.on_op)


_shared_watch = listeners.SharedWatch(_watch)


@contextlib.contextmanager
def watching(parity: bool) -> Iterator[None]:
    with _shared_watch:
        _wanting_parity.append(parity)
        try:
            yield
        finally:
            _wanting_parity.remove(parity)


@contextlib.contextmanager
def reporting(parity: bool) -> Iterator[TensorFlowReport]:
    report = TensorFlowReport()
    with watching(parity), listeners.listening(report._add):
        yield report
