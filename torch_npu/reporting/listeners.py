"""Passes entries to the reports that are open."""

import contextlib
import threading
from collections.abc import Callable, Iterator

from torch_npu.reporting.entries import Entry

active: list[Callable[[Entry], None]] = []


def publish(entry: Entry) -> None:
    for listener in list(active):
        listener(entry)


@contextlib.contextmanager
def listening(listener: Callable[[Entry], None]) -> Iterator[None]:
    active.append(listener)
    try:
        yield
    finally:
        active.remove(listener)


class SharedWatch:
    """Hooks into a framework, which stay for as long as any thread is inside this."""

    def __init__(self, watch: Callable[[], contextlib.AbstractContextManager[object]]) -> None:
        self._watch, self._users = watch, 0
        self._lock, self._hooks = threading.Lock(), contextlib.ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if self._users == 0:
                self._hooks.enter_context(self._watch())
            self._users += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._users -= 1
            if self._users == 0:
                self._hooks.close()
