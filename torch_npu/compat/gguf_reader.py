"""The ``gguf`` package's reader, made safe and quick.

Its ``_get`` gives a short array past the end of the file, so a damaged count of elements makes it loop until memory
runs out. It also slices a ``numpy.memmap`` for every token, which is most of its time.
"""

from typing import Any, Literal

import gguf
import numpy as np
import numpy.typing as npt

MAX_READS = 8_000_000  # A string takes two. The largest vocabularies, with their merges, take under two million.


class Reader(gguf.GGUFReader):
    """Raises ``EOFError`` for a truncated file, and ``OverflowError`` for one with too much metadata."""

    _reads = 0
    _bytes: memoryview | None = None

    def _get(
        self, offset: int, dtype: npt.DTypeLike, count: int = 1, override_order: Literal["I", "S", "<"] | None = None
    ) -> npt.NDArray[Any]:
        if self._bytes is None:
            self._bytes = self.data.data
        self._reads += 1
        if self._reads > MAX_READS:
            raise OverflowError(f"its metadata has over {MAX_READS // 2:,} elements")
        element, order = np.dtype(dtype), override_order or self.byte_order
        end = int(offset) + element.itemsize * int(count)
        if count < 0 or end > len(self._bytes):
            raise EOFError(f"it has {len(self._bytes):,} bytes, and needs at least {end:,}")
        return np.frombuffer(self._bytes, element if order == "I" else element.newbyteorder(order), count, offset)
