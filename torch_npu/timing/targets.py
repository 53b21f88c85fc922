"""Targets by name, path or dictionary."""

import hashlib
import json
import os
from collections.abc import Mapping
from typing import Any

from torch_npu._C import timing

TargetLike = str | os.PathLike[str] | Mapping[str, object] | None
_NOTES = ("name", "description", "source", "validation", "calibrated")


def resolve(target: TargetLike) -> timing.Target:
    """``None`` is the process's own, from ``TORCH_NPU_TARGET``. Raises ``ValueError``, naming the key at fault."""
    if target is None:
        return timing.current_target()
    if isinstance(target, str | os.PathLike):
        return timing.load_target(os.fsencode(target))
    if not isinstance(target, Mapping):
        raise TypeError(f"A target is a name, a path or a dictionary, not a {type(target).__name__}.")
    try:
        return timing.parse_target(json.dumps(dict(target), default=repr))
    except (ValueError, RecursionError) as error:
        raise ValueError(f"the target cannot be used: {error}") from None


def _digest(target: timing.Target) -> str:
    document = json.loads(target.json, parse_int=float)
    figures = {key: value for key, value in document.items() if key not in (*_NOTES, "version", "error", "digest")}
    return hashlib.sha256(json.dumps(figures, sort_keys=True).encode()).hexdigest()[:16]


def _notes(target: timing.Target) -> dict[str, Any]:
    document: dict[str, Any] = json.loads(target.json)
    if "digest" in document and document["digest"] != _digest(target):
        return {"validation": "Not validated: its figures have been edited.", "error": {}}
    return document


def validation(target: timing.Target) -> str:
    """What its figures have been compared with."""
    return str(_notes(target).get("validation", "Not validated."))


def error_factors(target: timing.Target) -> dict[str, float]:
    return dict(_notes(target).get("error", {}))


def sealed(target: timing.Target) -> dict[str, Any]:
    """For a file that may be edited. Its ``digest`` ties its validation to the figures that it has now."""
    return {**json.loads(target.json), **_notes(target), "digest": _digest(target)}


def changed(target: timing.Target, changes: Mapping[str, object]) -> timing.Target:
    """``changes`` has keys such as ``"sram.size_bytes"``. A chip that differs loses the error that was found for it."""
    document = json.loads(target.json) | _notes(target)
    document.pop("digest", None)
    for key, value in changes.items():
        *sections, last = key.split(".")
        place = document
        for section in sections:
            place = place.setdefault(section, {})
            if not isinstance(place, dict):
                raise ValueError(f"{key!r} is not a parameter of a target, as {section!r} is not a section")
        if place.get(last) != value and key not in _NOTES and not any(x.startswith("error") for x in changes):
            document.pop("error", None)
            document["validation"] = "Not validated."
        place[last] = value
    try:
        return timing.parse_target(json.dumps(document))
    except ValueError as error:
        raise ValueError(f"{target.name}: {error}") from None
