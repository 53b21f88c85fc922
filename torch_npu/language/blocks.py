"""Rearranges GGUF's blocks into the device's, with the same values. docs/reference/block-formats.md has the layout."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

Bytes = npt.NDArray[Any]  # Of uint8, which NumPy's annotations lose in a shift.
PANEL_COLUMNS = 16
_PACKED_BYTES = 1 << 20  # At a time, so that the work stays in the host's caches.


class Parts(NamedTuple):
    """Each has a row for each block."""

    codes: Bytes  # A byte for each weight.
    halves: list[Bytes]  # The scale, and any offset.
    multipliers: Bytes | None = None  # A byte for each group, or a pair. Or else the exponent.


def _fields(packed: Bytes, bits: int, run: int) -> Bytes:
    """GGUF puts a run of consecutive numbers in the low bits of as many bytes, the next run above them, and so on."""
    shifts = np.arange(0, 8, bits, dtype=np.uint8)[:, None]
    return (packed.reshape(len(packed), -1, 1, run) >> shifts).reshape(len(packed), -1) & np.uint8((1 << bits) - 1)


def _negated(half: Bytes) -> Bytes:
    return half ^ np.array([0, 0x80], np.uint8)


def _five_bits(blocks: Bytes) -> Bytes:
    codes: Bytes = _fields(blocks[:, 4:], 4, 16) | _fields(blocks[:, :4], 1, 1) << 4
    return codes


def _q2_k(blocks: Bytes) -> Parts:
    return Parts(_fields(blocks[:, 16:80], 2, 32), [blocks[:, 80:82], _negated(blocks[:, 82:])], blocks[:, :16])


def _q3_k(blocks: Bytes) -> Parts:
    multipliers = (_fields(blocks[:, 96:104], 4, 8) | _fields(blocks[:, 104:108], 2, 4) << 4) - np.uint8(32)
    codes = _fields(blocks[:, 32:96], 2, 32) | _fields(blocks[:, :32], 1, 32) << 2
    return Parts(codes, [blocks[:, 108:]], multipliers)


def _with_six_bit_pairs(blocks: Bytes, codes: Bytes) -> Parts:
    """The first four groups have the low six bits of a byte. The others have a nibble, and those bytes' top bits."""
    first = blocks[:, 4:12].reshape(-1, 2, 4)
    last = _fields(blocks[:, 12:16], 4, 4).reshape(-1, 2, 4) | first >> 6 << 4
    pairs = np.concatenate([first & 63, last], axis=2).swapaxes(1, 2).reshape(-1, 16)
    return Parts(codes, [blocks[:, :2], _negated(blocks[:, 2:4])], pairs)


def _q5_k(blocks: Bytes) -> Parts:
    return _with_six_bit_pairs(blocks, _fields(blocks[:, 48:], 4, 32) | _fields(blocks[:, 16:48], 1, 32) << 4)


def _q6_k(blocks: Bytes) -> Parts:
    codes = _fields(blocks[:, :128], 4, 64) | _fields(blocks[:, 128:192], 2, 32) << 4
    return Parts(codes, [blocks[:, 208:]], blocks[:, 192:208])


class Format(NamedTuple):
    depth: int
    planes: tuple[int, ...]  # The bits of a code that each holds, from the lowest.
    source_bytes: int  # Of a block in GGUF.
    device_bytes: int  # Of one column's share of a block on the device.
    split: Callable[[Bytes], Parts]


FORMATS = {
    "Q8_0": Format(32, (8,), 34, 34, lambda x: Parts(x[:, 2:] ^ np.uint8(0x80), [x[:, :2]])),
    "Q4_0": Format(32, (4,), 18, 18, lambda x: Parts(_fields(x[:, 2:], 4, 16), [x[:, :2]])),
    "Q4_1": Format(32, (4,), 20, 20, lambda x: Parts(_fields(x[:, 4:], 4, 16), [x[:, :2], x[:, 2:4]])),
    "Q5_0": Format(32, (4, 1), 22, 22, lambda x: Parts(_five_bits(x[:, 2:]), [x[:, :2]])),
    "Q5_1": Format(32, (4, 1), 24, 24, lambda x: Parts(_five_bits(x[:, 4:]), [x[:, :2], x[:, 2:4]])),
    "Q2_K": Format(256, (2,), 84, 84, _q2_k),
    "Q3_K": Format(256, (2, 1), 110, 114, _q3_k),
    "Q4_K": Format(256, (4,), 144, 148, lambda x: _with_six_bit_pairs(x, _fields(x[:, 16:], 4, 32))),
    "Q5_K": Format(256, (4, 1), 176, 180, _q5_k),
    "Q6_K": Format(256, (4, 2), 210, 210, _q6_k),
    "MXFP4": Format(32, (4,), 17, 17, lambda x: Parts(_fields(x[:, 1:], 4, 16), [], x[:, :1])),
}


def packed_shape(kind: str, shape: tuple[int, ...]) -> list[int]:
    form = FORMATS[kind]
    return [-(-shape[0] // PANEL_COLUMNS), shape[1] // form.depth, PANEL_COLUMNS * form.device_bytes]


def _planes(codes: Bytes, widths: tuple[int, ...]) -> npt.NDArray[np.uint32]:
    """For each run of eight quads, the rows of each plane."""
    quads = np.ascontiguousarray(codes).view(np.uint32).reshape(-1, 8)
    rows, low = [], 0
    for bits in widths:
        fields, sharers = quads >> low & 0x01010101 * ((1 << bits) - 1), 8 // bits
        row = fields[:, ::sharers]
        for place in range(1, sharers):
            row = row | fields[:, place::sharers] << place * bits
        rows.append(row)
        low += bits
    return np.concatenate(rows, axis=1)


def _pack_panels(rows: Bytes, form: Format) -> Bytes:
    panels, blocks = len(rows) // PANEL_COLUMNS, rows.shape[1] // form.source_bytes
    codes, halves, multipliers = form.split(rows.reshape(-1, form.source_bytes))

    def side_by_side(elements: npt.NDArray[np.unsignedinteger]) -> Bytes:
        across = elements.reshape(panels, PANEL_COLUMNS, blocks, -1).transpose(0, 2, 3, 1)
        return np.ascontiguousarray(across).view(np.uint8).reshape(panels, blocks, -1)

    pieces = [side_by_side(np.ascontiguousarray(half).view(np.uint16)) for half in halves]
    pieces += [] if multipliers is None else [side_by_side(multipliers)]
    return np.concatenate([*pieces, side_by_side(_planes(codes, form.planes))], axis=2)


def pack(rows: Bytes, kind: str) -> Bytes:
    """Row ``n`` of the matrix becomes column ``n % 16`` of panel ``n // 16``. Spare columns have zero scales."""
    form = FORMATS[kind]
    packed = np.empty(packed_shape(kind, (len(rows), rows.shape[1] // form.source_bytes * form.depth)), np.uint8)
    step = max(1, _PACKED_BYTES // packed[0].size)
    for first in range(0, len(packed), step):
        some = rows[first * PANEL_COLUMNS : (first + step) * PANEL_COLUMNS]
        packed[first : first + step] = _pack_panels(np.pad(some, ((0, -len(some) % PANEL_COLUMNS), (0, 0))), form)
    return packed
