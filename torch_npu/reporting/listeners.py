"""Passes entries to the reports that are open."""

from collections.abc import Callable

from torch_npu.reporting.entries import Entry

active: list[Callable[[Entry], None]] = []


def publish(entry: Entry) -> None:
    for listener in list(active):
        listener(entry)
