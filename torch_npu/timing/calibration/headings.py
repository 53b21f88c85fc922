"""Which column of a table of measurements holds what, and in which unit."""

import re
import unicodedata
from dataclasses import dataclass

_WORDS = {
    "model": ("model", "network"),
    "chip": ("chip", "board", "device"),
    "precision": ("precision", "dtype"),
    "time": ("time", "latency"),
    "energy": ("energy",),
    "clock": ("clock", "frequency"),
}
_PREFIXES = {("", ""): 1.0, ("m", "milli"): 1e-3, ("u", "micro"): 1e-6, ("n", "nano"): 1e-9}
UNITS = {
    "time": {
        name: scale
        for (short, long), scale in _PREFIXES.items()
        for name in (f"{short}s", f"{short}sec", f"{long}second", f"{long}seconds")
    },
    "energy": {
        name: scale
        for (short, long), scale in _PREFIXES.items()
        for name in (f"{short}j", f"{long}joule", f"{long}joules")
    },
    "clock": {"hz": 1.0, "khz": 1e3, "mhz": 1e6, "ghz": 1e9},
}
# These leave a heading's meaning as it is. Any other word may change it, as in "compile time".
_QUALIFIER = re.compile(
    "mean|median|average|avg|min|minimum|best|p50|total|measured|used|consumed|consumption|"
    "npu|inference|inf|run|execution|elapsed|wallclock|per|of|file|path"
)


@dataclass(frozen=True)
class Column:
    place: int
    unit: str
    is_doubtful: bool = False


def plain(cell: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", cell).lower().replace("\N{GREEK SMALL LETTER MU}", "u").split())


def _words(heading: str) -> list[str]:
    """A prefix that stands apart, as in ``energy_m_j``, joins its unit."""
    spaced = re.sub("[^a-z0-9]+", " ", plain(heading).replace("/", " per "))
    spaced = re.sub(r"\bwall( clock)?\b", "wallclock", spaced)
    joined = re.sub(r"\b([munkg]|milli|micro|nano) (?=(s|sec|seconds?|j|joules?|hz)\b)", r"\1", spaced)
    return [word for word in joined.split() if word not in ("in", "name")]


def _column(place: int, words: list[str], kind: str) -> tuple[int, Column] | None:
    """With a rank, which is lower for a plainer heading."""
    names, units = _WORDS[kind], [word for word in words if word in UNITS.get(kind, ())]
    unit = units[0] if len(units) == 1 else ""
    others = [word for word in words if word not in names and word not in units]
    if words and not others:
        return 0, Column(place, unit)
    if kind == "chip" or not any(word in names for word in words):
        return None
    # "time / ms" gives a unit, and "time (runs / ms)" a rate.
    is_rate = any(
        y == "per" and z in units and x not in names for x, y, z in zip(words, words[1:], words[2:], strict=False)
    )
    is_doubtful = is_rate or not all(map(_QUALIFIER.fullmatch, others))
    return 1 + is_doubtful, Column(place, unit, is_doubtful)


def columns_of(header: list[str]) -> dict[str, list[Column]]:
    """By kind. A heading with other words, such as ``Mean latency (ms)``, counts only if none is plainer."""
    found = {}
    for kind in _WORDS:
        if ranked := [each for place, cell in enumerate(header) if (each := _column(place, _words(cell), kind))]:
            best = min(rank for rank, _ in ranked)
            found[kind] = [column for rank, column in ranked if rank == best]
    return found
