"""The ``options`` of ``torch.compile(backend="npu")``."""

import itertools
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import torch

from torch_npu._C import compiler as native

_program_numbers = itertools.count()


def _autocast_state() -> tuple[object, ...]:
    return tuple(torch.is_autocast_enabled(device) and torch.get_autocast_dtype(device) for device in ("npu", "cpu"))


@dataclass(frozen=True)
class Options:
    dump_dir: Path | None = None
    disabled_passes: frozenset[str] = frozenset()
    # As Dynamo calls the backend. AOTAutograd turns it off once the casts are in the graph.
    autocast: tuple[object, ...] = field(default_factory=_autocast_state)

    @classmethod
    def parse(cls, given: Mapping[str, object] | None) -> "Options":
        rest = dict(given or {})
        dump_dir, passes = rest.pop("dump_dir", None), rest.pop("disabled_passes", ())
        if rest:
            raise ValueError(f"The npu backend has no option {next(iter(rest))!r}. It has: dump_dir, disabled_passes.")
        if not isinstance(dump_dir, str | os.PathLike | None):
            raise TypeError(f"The option dump_dir must be a path, not {dump_dir!r}.")
        known = native.optional_passes()
        if not isinstance(passes, list | tuple | set | frozenset) or any(name not in known for name in passes):
            raise ValueError(f"The option disabled_passes must be a list of {', '.join(known)}; not {passes!r}.")
        return cls(None if dump_dir is None else Path(dump_dir).absolute(), frozenset(passes))

    def new_dump(self) -> Callable[[str, str], None] | None:
        """A function that writes each stage of one program to a numbered file, in a new folder."""
        if self.dump_dir is None:
            return None
        folder = self.dump_dir / f"program_{os.getpid()}_{next(_program_numbers)}"
        folder.mkdir(parents=True, exist_ok=True)
        stage_numbers = itertools.count()

        def write(stage: str, text: str) -> None:
            (folder / f"{next(stage_numbers):02}_{stage}.txt").write_text(text, encoding="utf-8")

        return write
