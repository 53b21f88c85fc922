"""Process-wide counts of what the device has done."""

import threading
from typing import TypedDict

from torch_npu import _C


class Stats(TypedDict):
    submissions: int
    instructions: int
    fallbacks: dict[str, int]
    compiles: int


_lock = threading.Lock()
_compiles = 0
_counters_at_reset = (0, 0)


def stats() -> Stats:
    """Waits for every device, then returns the counts since the last ``reset_stats()``.

    ``submissions`` counts commands written to the queues, ``instructions`` the instructions in them, ``fallbacks`` the
    calls of each op that ran on the CPU, and ``compiles`` the graphs that ``torch.compile`` built for the NPU.
    """
    _C.synchronize_all_devices()
    with _lock:
        submissions, instructions = _C.counters()
        return Stats(
            submissions=submissions - _counters_at_reset[0],
            instructions=instructions - _counters_at_reset[1],
            fallbacks=_C.fallback_counts(),
            compiles=_compiles,
        )


def reset_stats() -> None:
    """Waits for every device, then zeroes the counts. An op that has warned of its fallback will warn again."""
    global _compiles, _counters_at_reset
    _C.synchronize_all_devices()
    with _lock:
        _counters_at_reset = _C.counters()
        _compiles = 0
        _C.reset_fallback_counts()


def count_compile() -> None:
    global _compiles
    with _lock:
        _compiles += 1
