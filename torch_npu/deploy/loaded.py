"""A ``.npu`` file on a device, and the way to each of its entries."""

import io
import mmap
import operator
import os
from typing import IO, Any

import torch

from torch_npu import npu
from torch_npu._C import deploy
from torch_npu._files import drafts
from torch_npu.deploy.loaded_entry import LoadedEntry

ModelSource = str | os.PathLike[str] | bytes | bytearray | memoryview | mmap.mmap | IO[bytes]
_MAX_PATH_BYTES = 4096


def _is_path(source: object) -> bool:
    """A path may be given as bytes too. It has no null byte, and every model has some."""
    if isinstance(source, bytes):
        return 0 < len(source) < _MAX_PATH_BYTES and b"\0" not in source
    return isinstance(source, str | os.PathLike)


def _open(source: Any, device: int) -> tuple[deploy.Model, str]:
    """Also gives what messages call it."""
    if _is_path(source):
        with drafts.naming(source):
            return deploy.Model(os.fsencode(source), device), os.fsdecode(source)
    is_file = hasattr(source, "read") and not isinstance(source, mmap.mmap | io.TextIOBase)
    held = source.read() if is_file else source
    try:
        content = memoryview(held)
    except TypeError:
        raise TypeError(f"load takes a path, bytes or a binary file, not a {type(source).__name__}") from None
    with content:
        return deploy.Model.from_memory(content, device), "the model in memory"


class LoadedModel:
    """Call it if it has one entry. Otherwise call one by its name: ``model.encode(x)``, or ``model["encode"](x)``."""

    def __init__(self, path: ModelSource) -> None:
        device = torch.device("npu", npu.current_device())
        self._model, name = _open(path, device.index)
        self._entries: dict[str, LoadedEntry] = {}
        try:
            for index, signature in enumerate(self._model.entries):
                self._entries[signature["name"]] = LoadedEntry(self._model, index, signature, device)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise RuntimeError(f"{name} is malformed: its call structure cannot be read") from error

    @property
    def entries(self) -> tuple[str, ...]:
        """The names of its entries, which share its weights and state."""
        return tuple(self._entries)

    def __call__(self, /, *args: object, **kwargs: object) -> Any:
        """The outputs are on the NPU if any input is, and otherwise on the CPU."""
        (name, entry), *others = self._entries.items()
        if others:
            example = f"model.{name}" if name.isidentifier() else f"model[{name!r}]"
            raise TypeError(
                f"The model has several entries ({', '.join(self._entries)}). Call one, as in {example}(...)."
            )
        return entry(*args, **kwargs)

    def __getitem__(self, name: str) -> LoadedEntry:
        if name not in self._entries:
            raise KeyError(self._lacks(name))
        return self._entries[name]

    def __contains__(self, name: object) -> bool:
        return name in self._entries

    def __getattr__(self, name: str) -> LoadedEntry:
        if name.startswith("_"):  # As `copy` asks, before there are any entries.
            raise AttributeError(name)
        if name not in self._entries:
            raise AttributeError(self._lacks(name))
        return self._entries[name]

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._entries]

    def reset(self, seed: int = 0) -> None:
        """Gives the buffers that its programs change, such as a key-value cache, their exported values.

        Its random numbers start again, from ``seed``.
        """
        if not 0 <= operator.index(seed) < 1 << 64:
            raise ValueError(f"A seed must be from 0 to 2**64 - 1, not {seed}.")
        self._model.reset()
        self._model.seed(seed)

    def _lacks(self, name: object) -> str:
        return f"The model has no entry {name!r}. It has {', '.join(self._entries)}."
