"""``legalize``, the layer that it gives, and that layer's tile programs."""

import dataclasses
from typing import Any

import numpy as np
import numpy.typing as npt
import tvm

from torch_npu._C import simulation
from torch_npu._C import tiles as native
from torch_npu._simulation import board
from torch_npu.timing import targets
from torch_npu.tvm.tiles import intrinsics, linear, lowering, scheduling, walking

Codes = npt.NDArray[np.int8]


@dataclasses.dataclass(frozen=True)
class TileProgram:
    """``seconds`` and ``dram_bytes`` are modelled, for one launch."""

    passes: int
    seconds: float
    dram_bytes: float
    _layer: "Layer" = dataclasses.field(repr=False)
    _program: native.Program = dataclasses.field(repr=False)

    def run(self, x: npt.ArrayLike) -> Codes:
        """On the tile interpreter, whose time grows with the passes times the layer's size."""
        return self._layer._result(self._layer._product.run(self._program, self._layer._arguments(x)))

    def simulate(self, x: npt.ArrayLike) -> tuple[Codes, int]:
        """On the RTL, which also gives its cycles. The layer's target must be ``rtl-8x8``."""
        layer = self._layer
        if layer._target.name != simulation.TARGET:
            raise ValueError(f"The RTL runs the tiles of the target {simulation.TARGET}, not of {layer._target.name}.")
        result, cycles = board.run_tiles(layer._executable, layer._arguments(x), self._program)
        return layer._result(result), cycles


class Layer:
    """One quantised linear layer, for one target."""

    def __init__(self, found: linear.Linear, target: targets.TargetLike) -> None:
        self._linear, self._form, self._target = found, found.form, targets.resolve(target)
        self._executable = found.compile()
        self._product = native.Product(self._executable, self._target)
        rows, columns, depth = self.sizes = found.form.rows, found.form.columns, found.form.depth
        if self._product.operand_bytes != [rows * depth, columns * depth, 4 * columns, 4 * columns, rows * columns]:
            raise ValueError("The layer does not compile to one product of bytes with a scale and a bias.")
        self.function = intrinsics.linear_function(found.form)
        self.key = intrinsics.workload_key(found.form)
        self.sram_bytes = self._product.area_bytes  # That the tiles may take.

    def schedule(self, tiling: scheduling.Tiling) -> tvm.s_tir.Schedule:
        scheduling.check(tiling, self._form)
        schedule = tvm.s_tir.Schedule(self.function)
        scheduling.apply(schedule, tiling, self._form)
        return schedule

    def tensorize(self, schedule: tvm.s_tir.Schedule, block: Any, *, double: bool = False) -> None:
        """For a schedule of your own. ``double`` gives a transfer two buffers."""
        scheduling.tensorize(schedule, block, self._form, double)

    def lower(self, scheduled: tvm.s_tir.Schedule | tvm.tirx.PrimFunc) -> TileProgram:
        """Raises ``ValueError`` if it is out of bounds, does not fit SRAM, or does not compute the layer."""
        function = scheduled.mod["main"] if isinstance(scheduled, tvm.s_tir.Schedule) else scheduled
        if not isinstance(function, tvm.tirx.PrimFunc):
            raise TypeError(f"Expected a Schedule or a PrimFunc, not a {type(scheduled).__name__}.")
        if function.attrs.get(intrinsics.WORKLOAD) != self.key:
            raise ValueError(f"This is not a schedule of the layer {self.key}.")
        if _signature(function) != _signature(self.function):
            raise ValueError(f"The schedule changes the shapes or the types of the parameters of {self.key}.")
        lowered = lowering.Lowering(walking.calls_of(function), self._form, self.sram_bytes)
        program = self._product.assemble(lowered.tiles(), lowered.sums_offset_bytes, lowered.sums_bytes)
        return TileProgram(len(program), *self._product.cost(program), self, program)

    def planned(self) -> TileProgram:
        """What the compiler's own planner writes."""
        program = self._product.planned()
        return TileProgram(len(program), *self._product.planned_cost(), self, program)

    def run(self, x: npt.ArrayLike) -> Codes:
        """On the engines, with no tiles."""
        return self._result(self._product.run(None, self._arguments(x)))

    def _arguments(self, x: npt.ArrayLike) -> list[bytes]:
        rows, _, depth = self.sizes
        codes = np.asarray(x)
        if codes.dtype != np.int8 or codes.shape != (rows, depth):
            raise ValueError(f"The layer takes int8 of the shape {(rows, depth)}, not {codes.dtype} of {codes.shape}.")
        stored = (self._linear.weight, self._linear.weight_scale, self._linear.bias)
        return [codes.tobytes(), *(tensor.numpy().tobytes() for tensor in stored)]

    def _result(self, content: bytes) -> Codes:
        return np.frombuffer(content, np.int8).reshape(self.sizes[:2]).copy()


def _signature(function: tvm.tirx.PrimFunc) -> list[tuple[str, ...]]:
    return [(str(buffer.dtype), *map(str, buffer.shape)) for buffer in function.params]


def legalize(module: tvm.IRModule, *, target: targets.TargetLike = None) -> Layer:
    """Takes a Relax module that is one ``npu.quantized_matmul`` down to TensorIR."""
    return Layer(linear.read(module), target)
