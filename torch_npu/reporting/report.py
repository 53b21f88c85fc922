"""The reports that users hold."""

import contextlib
import copy
import dataclasses
import json
import os
import sys
import threading
from collections.abc import Hashable, Iterator, Sequence
from pathlib import Path

from torch_npu import _C, _source
from torch_npu._files import drafts
from torch_npu.reporting import entries, explanations, listeners, render

_FORMAT_VERSION = 1
_LIST_NAMES: dict[type, str] = {
    entries.Graph: "graphs",
    entries.GraphBreak: "graph_breaks",
    entries.Recompile: "recompiles",
    entries.Fallback: "fallbacks",
    entries.CacheMiss: "cache_misses",
    entries.TracedFunction: "functions",
    entries.Retrace: "retraces",
    entries.Frozen: "frozen",
    entries.Parity: "parity",
}
_TITLES = {"frozen": "Frozen values and effects", "parity": "Parity checks"}


def _identities(problem: entries.Problem) -> list[Hashable]:
    """A changed argument fails a guard in each piece that graph breaks cut its function into. That is one problem.

    A problem is looked for by its first identity, and then known by all of them.
    """
    own = type(problem), problem.reason, problem.filename, problem.lineno, getattr(problem, "op", None)
    if isinstance(problem, entries.Retrace):
        return [(own, problem.function, problem.old, problem.new)]
    if not isinstance(problem, entries.Recompile) or problem.new is None:
        return [own]
    shared = problem.filename, problem.function, problem.old, problem.new, problem.advice
    return [shared] if problem.after_break else [(own, problem.new), shared]


class _Lists:
    """A report of any framework. It keeps the entries that it has a list for."""

    def __init__(self) -> None:
        self.graphs: list[entries.Graph] = []
        self.fallbacks: list[entries.Fallback] = []
        self._problems: dict[Hashable, entries.Problem] = {}
        self._lock = threading.Lock()

    def _shown(self) -> Sequence[str]:
        """The names of the lists, in order."""
        raise NotImplementedError

    def _stored(self) -> Sequence[str]:
        return self._shown()

    def _add(self, entry: entries.Entry) -> None:
        entry = copy.copy(entry)
        with self._lock:
            if (kept := getattr(self, _LIST_NAMES[type(entry)], None)) is not None and not self._merge(entry):
                kept.append(entry)

    def _merge(self, entry: entries.Entry) -> bool:
        """Into an entry that it repeats, if there is one."""
        if not isinstance(entry, entries.Problem):
            return False
        known, *_ = [self._problems.setdefault(identity, entry) for identity in _identities(entry)]
        if known is entry:
            return False
        if isinstance(known, entries.Frozen) and isinstance(entry, entries.Frozen) and entry.new is not None:
            known.old, known.new = entry.old, entry.new
            return True
        known.count += 1
        if isinstance(known, entries.Fallback) and isinstance(entry, entries.Fallback):
            known.transferred_bytes += entry.transferred_bytes
        return True

    def _sections(self) -> render.Sections:
        return {_TITLES.get(name) or name.replace("_", " ").capitalize(): getattr(self, name) for name in self._shown()}

    def __str__(self) -> str:
        return render.as_text(self._sections())

    def to_json(self) -> str:
        """The lists under their own names, and the ``version`` of the format."""
        lists = {name: [dataclasses.asdict(entry) for entry in getattr(self, name)] for name in self._stored()}
        return json.dumps({"version": _FORMAT_VERSION, **lists}, indent=2)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes HTML, JSON or else text, as the suffix says. The file is replaced whole or not at all."""
        if Path(path).suffix.lower() in (".html", ".htm"):
            text = render.as_html(self._sections())
        else:
            text = (self.to_json() if Path(path).suffix.lower() == ".json" else str(self)) + "\n"
        with drafts.replacing(path) as draft:
            draft.write_text(text, encoding="utf-8", errors="backslashreplace")


class Report(_Lists):
    """Each entry of the lists has ``reason``, ``filename`` and ``lineno``."""

    def __init__(self) -> None:
        super().__init__()
        self.graph_breaks: list[entries.GraphBreak] = []
        self.recompiles: list[entries.Recompile] = []
        self.cache_misses: list[entries.CacheMiss] = []

    def _shown(self) -> Sequence[str]:
        return "graph_breaks", "recompiles", "fallbacks", "graphs", "cache_misses"

    def _stored(self) -> Sequence[str]:
        return "graphs", "graph_breaks", "recompiles", "fallbacks", "cache_misses"


class TensorFlowReport(_Lists):
    """Each entry of the lists has ``reason``, ``filename`` and ``lineno``."""

    def __init__(self) -> None:
        super().__init__()
        self.functions: list[entries.TracedFunction] = []
        self.retraces: list[entries.Retrace] = []
        self.frozen: list[entries.Frozen] = []
        self.parity: list[entries.Parity] = []

    def _shown(self) -> Sequence[str]:
        return "retraces", "frozen", "parity", "fallbacks", "functions", "graphs"

    def _merge(self, entry: entries.Entry) -> bool:
        if not isinstance(entry, entries.TracedFunction):
            return super()._merge(entry)
        entry.concrete_functions = list(entry.concrete_functions)
        for known in self.functions:
            if (known.name, known.filename, known.lineno) == (entry.name, entry.filename, entry.lineno):
                known.concrete_functions += entry.concrete_functions
                return True
        return False


class ScriptReport(Report, TensorFlowReport):
    """Of a script that may use either framework. TensorFlow's lists appear once it has traced something."""

    def _shown(self) -> Sequence[str]:
        if not self.functions:
            return Report._shown(self)
        used = [name for name in Report._shown(self) if getattr(self, name)]
        return list(dict.fromkeys([*TensorFlowReport._shown(self), *used]))

    def _stored(self) -> Sequence[str]:
        return list(dict.fromkeys([*Report._stored(self), *self._shown()]))


def _note_fallback(op: str, reason: str, transferred_bytes: int) -> None:
    # Autograd's threads have no frame of the user's, whose own thread is waiting in backward().
    frames = sys._current_frames()
    threads = (threading.get_ident(), threading.main_thread().ident or 0)
    place = next(filter(None, (_source.behind(frames.get(thread)) for thread in threads)), _source.Source())
    advice = "Use ops that are native, or do this step on the CPU once, outside the loop."
    listeners.publish(entries.Fallback(reason, *place, advice=advice, op=op, transferred_bytes=transferred_bytes))


@contextlib.contextmanager
def _watch_pytorch() -> Iterator[None]:
    from torch_npu.compat import private_dynamo  # Dynamo takes a second to import.

    with private_dynamo.watch(
        lambda *facts: listeners.publish(explanations.graph_break(*facts)),
        lambda *facts: listeners.publish(explanations.recompile(*facts)),
    ):
        _C.observe_fallbacks(_note_fallback)
        try:
            yield
        finally:
            _C.observe_fallbacks(None)


watching_pytorch = listeners.SharedWatch(_watch_pytorch)


@contextlib.contextmanager
def report() -> Iterator[Report]:
    """Gathers the graphs, graph breaks, recompiles and CPU fallbacks of every thread inside the ``with`` block.

    What was compiled before the block is not compiled again, so only its fallbacks show.
    """
    result = Report()
    with watching_pytorch, listeners.listening(result._add):
        yield result
