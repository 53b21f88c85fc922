"""Turns a schedule's calls into tiles with places in SRAM, and checks that they compute the whole layer, once.

The interpreter takes its sums from the engines, so it would not notice a pass that is repeated. These checks do.
"""

import dataclasses
import math

import numpy as np

from torch_npu.tvm.tiles.linear import Form
from torch_npu.tvm.tiles.walking import Box, Buffer, Call

# The axes of the function's parameters, which are also the instruction's accesses, among rows, columns and depth.
_AXES = ((0, 2), (1, 2), (1,), (1,), (0, 1))
_X, _WEIGHT, _SCALE, _BIAS, _Y = range(5)
# Whether each operand is in SRAM.
_ON_CHIP = {
    "npu_dma_load": (False, True),
    "npu_dma_store": (True, False),
    "npu_clear": (True,),
    "npu_array": (True,) * 3,
    "npu_requantize": (True,) * 4,
}
_ELEMENT_BYTES = (1, 1, 4, 4, 1)  # Of each access.

Part = tuple[int, Box, int]  # The access, its box along all three axes, and its offset in SRAM.
Operand = tuple[Buffer, Box]


@dataclasses.dataclass
class _Tile:
    loads: list[Part]
    box: Box
    operands: list[Part]
    stores: list[Part]


def _require(holds: object, problem: str) -> None:
    if not holds:
        raise ValueError(f"The schedule cannot run on the chip: {problem}.")


def _named(buffer: Buffer, box: Box) -> str:
    return f"{buffer.name}[{', '.join(f'{first}:{first + count}' for first, count in box)}]"


class Lowering:
    """Each buffer in SRAM shrinks to its largest box, and has one place of that size, or two that take turns."""

    def __init__(self, calls: list[Call], form: Form, area_bytes: int) -> None:
        self._depth = form.depth
        self._place(calls, area_bytes)
        self._tiles: list[_Tile] = []
        self._loads: list[Part] = []  # Since the last pass.
        self._held: dict[Buffer, Part] = {}
        self._fills = dict.fromkeys(self._places, 0)
        self._sums: tuple[Buffer, Box] | None = None
        self._summed = 0  # How much of the depth they have.
        self._first_pass = 0
        self._stored = np.zeros((form.rows, form.columns), bool)
        for name, operands in calls:
            getattr(self, name.removeprefix("npu"))(*operands)
        _require(self._stored.all(), "some of the results are never stored")
        _require(self._sums is None and not self._loads, "it goes on working after the last result")

    def tiles(self) -> list[tuple[list[Part], Box, list[Part], list[Part]]]:
        return [(tile.loads, tile.box, tile.operands, tile.stores) for tile in self._tiles]

    def _place(self, calls: list[Call], area_bytes: int) -> None:
        sizes: dict[Buffer, int] = {}
        self.sums_bytes = 0  # Sums that one pass finishes stay in the array.
        for name, operands in calls:
            _require(len(_ON_CHIP.get(name, ())) == len(operands) > 0, f"{name!r} is not one of its intrinsics")
            for (buffer, box), is_on_chip in zip(operands, _ON_CHIP[name], strict=True):
                if buffer.is_on_chip != is_on_chip:
                    _require(False, f"{name} needs {buffer.name} to be in {'SRAM' if is_on_chip else 'DRAM'}")
                if not all(0 <= x <= x + count <= size for (x, count), size in zip(box, buffer.shape, strict=True)):
                    _require(False, f"{_named(buffer, box)} is out of bounds")
                if buffer.is_on_chip:
                    sizes[buffer] = max(sizes.get(buffer, 0), buffer.element_bytes * math.prod(x for _, x in box))
            if name == "npu_array" and operands[0][1][-1][1] < self._depth:
                self.sums_bytes = max(self.sums_bytes, sizes.get(operands[2][0], 0))
        sums = {operands[0][0] for name, operands in calls if name == "npu_clear"}
        self._places: dict[Buffer, list[int]] = {}
        self.sums_offset_bytes = 0
        for buffer, size_bytes in sizes.items():
            if buffer not in sums:
                self._places[buffer] = [
                    self.sums_offset_bytes + turn * size_bytes for turn in range(1 + buffer.is_double)
                ]
                self.sums_offset_bytes = self._places[buffer][-1] + size_bytes
        self.sram_bytes = self.sums_offset_bytes + self.sums_bytes
        _require(self.sram_bytes <= area_bytes, f"its tiles take {self.sram_bytes:,} bytes of SRAM, of {area_bytes:,}")

    def _fill(self, access: int, buffer: Buffer, box: Box) -> Part:
        _require(buffer in self._places, f"{buffer.name} holds both sums and an operand")
        _require(buffer.element_bytes == _ELEMENT_BYTES[access], f"{buffer.name} has the wrong type")
        places = self._places[buffer]
        self._held[buffer] = (access, self._widened(access, box), places[self._fills[buffer] % len(places)])
        self._fills[buffer] += 1
        return self._held[buffer]

    @staticmethod
    def _widened(access: int, box: Box) -> Box:
        given = dict(zip(_AXES[access], box, strict=True))
        return tuple(given.get(axis, (0, 1)) for axis in range(3))

    def _read(self, access: int, buffer: Buffer, box: Box) -> Part:
        part = self._held.get(buffer)
        if part is None or part[:2] != (access, self._widened(access, box)):
            _require(False, f"it uses {_named(buffer, box)}, which is not exactly the box that was last put there")
        return self._held[buffer]

    def _dma_load(self, source: Operand, place: Operand) -> None:
        access = source[0].parameter
        _require(access in (_X, _WEIGHT, _SCALE, _BIAS) and source[1] == place[1], "a load is not a copy of an input")
        assert access is not None
        _require(all(load[0] != access for load in self._loads), f"it loads {source[0].name} twice for one pass")
        self._loads.append(self._fill(access, *place))

    def _clear(self, sums: Operand) -> None:
        _require(self._sums is None, "it starts new sums before it has finished the last. The depth must be innermost")
        _require(sums[0].element_bytes == 4, f"{sums[0].name} has the wrong type")
        self._sums, self._summed, self._first_pass = sums, 0, len(self._tiles)

    def _array(self, x: Operand, weight: Operand, sums: Operand) -> None:
        (rows, depth), (columns, weight_depth) = x[1], weight[1]
        is_next = sums == self._sums and sums[1] == (rows, columns) and depth == weight_depth
        _require(is_next and depth[0] == self._summed, "a pass does not continue the sums where the last one stopped")
        self._summed += depth[1]
        self._tiles.append(
            _Tile(self._loads, (rows, columns, depth), [self._read(_X, *x), self._read(_WEIGHT, *weight)], [])
        )
        self._loads = []

    def _requantize(self, sums: Operand, scale: Operand, bias: Operand, y: Operand) -> None:
        _require(sums == self._sums and self._summed == self._depth, "it requantises sums that are not finished")
        _require(y[1] == sums[1] and scale[1] == bias[1] == y[1][1:], "it requantises with another tile's operands")
        # The epilogue is part of the last pass, so what it needs arrives with that.
        late = [load for load in self._loads if load[0] in (_SCALE, _BIAS)]
        self._tiles[-1].loads += late
        self._loads = [load for load in self._loads if load not in late]
        operands = [self._read(_SCALE, *scale), self._read(_BIAS, *bias), self._fill(_Y, *y)]
        for tile in self._tiles[self._first_pass :]:
            tile.operands += operands
        self._sums = None

    def _dma_store(self, place: Operand, result: Operand) -> None:
        _require(result[0].parameter == _Y and result[1] == place[1], "a store is not a copy to the result")
        part = self._read(_Y, *place)
        _require(self._tiles[-1].operands[-1] == part, "a tile is not stored before the next pass")
        covered = self._stored[tuple(slice(first, first + count) for first, count in result[1])]
        _require(not covered.any(), "a result is stored twice")
        covered[...] = True
        self._tiles[-1].stores.append(part)
