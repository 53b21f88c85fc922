"""Schedules the layer with TVM's own primitives: tiles, copies into SRAM, and the chip's intrinsics."""

import dataclasses
import functools
import importlib.metadata
from collections.abc import Iterable
from typing import Any

from tvm.s_tir import Schedule

from torch_npu.tvm.tiles import intrinsics
from torch_npu.tvm.tiles.linear import Form

BUFFERED = ("x", "weight", "y")


@dataclasses.dataclass(frozen=True)
class Tiling:
    """A tile's sizes, which must divide the layer's. The loop over the depth is always the innermost.

    ``double`` names the operands that have two buffers, so that their transfers overlap the array's work. The scale and
    the bias go with the weight.
    """

    rows: int
    columns: int
    depth: int
    rows_outermost: bool = True
    double: tuple[str, ...] = BUFFERED

    def __str__(self) -> str:
        outer = "rows" if self.rows_outermost else "columns"
        return f"{self.rows}x{self.columns}x{self.depth}, {outer} outermost, double: {' '.join(self.double) or 'none'}"


def check(tiling: Tiling, form: Form) -> None:
    if not isinstance(tiling, Tiling):
        raise TypeError(f"Expected a Tiling, not a {type(tiling).__name__}.")
    for axis in ("rows", "columns", "depth"):
        size, whole = getattr(tiling, axis), getattr(form, axis)
        if type(size) is not int:
            raise ValueError(f"A tile's {axis} must be a Python int, not {size!r}.")
        if size < 1 or whole % size != 0:
            raise ValueError(f"A tile's {axis} must divide the layer's {whole}, and {size!r} does not.")
        if size == 1 and axis != "rows":
            raise ValueError(f"A tile's {axis} must be at least 2.")
    if (
        not isinstance(tiling.double, Iterable)
        or isinstance(tiling.double, str)
        or not set(tiling.double) <= set(BUFFERED)
    ):
        raise ValueError(f"double is a tuple of names from {BUFFERED}, not {tiling.double!r}.")


@functools.cache
def _check_ffi() -> None:
    version = importlib.metadata.version("apache-tvm-ffi")
    if importlib.metadata.version("apache-tvm").startswith("0.27.") and not version.startswith("0.1.14"):
        raise RuntimeError(
            f"TVM crashes in tensorize with apache-tvm-ffi {version}. Run: pip install apache-tvm-ffi==0.1.14.post1"
        )


def tensorize(schedule: Schedule, block: Any, form: Form, is_double: bool) -> None:
    """Replaces the block's innermost loops, one for each of its axes, by the intrinsic that does the same."""
    _check_ffi()
    statement = schedule.get(block)
    loops = schedule.get_loops(block)[-len(statement.iter_vars) :]
    sizes = tuple(int(schedule.get(loop).extent) for loop in loops)
    written = statement.writes[0].source
    if not statement.reads:
        intrinsic = intrinsics.clear(*sizes)
    elif len(statement.reads) == 1:
        intrinsic = intrinsics.transfer(written.scope() == intrinsics.SRAM, sizes, str(written.dtype))
    else:
        intrinsic = (intrinsics.array if len(sizes) == 3 else intrinsics.requantize)(*sizes, form)
    tile = schedule.blockize(loops[1 if len(loops) > 1 and sizes[0] == 1 else 0])
    schedule.tensorize(tile, intrinsic)
    if is_double:
        schedule.annotate(tile, intrinsics.DOUBLE_BUFFER, 1)


def apply(schedule: Schedule, tiling: Tiling, form: Form) -> None:
    tile = {"i": tiling.rows, "j": tiling.columns, "k": tiling.depth}
    whole = {"i": form.rows, "j": form.columns, "k": form.depth}
    product, requantize = schedule.get_sblock("product"), schedule.get_sblock("requantize")
    outer, inner = {}, {}
    for axis, loop in zip(tile, schedule.get_loops(product), strict=True):
        outer[axis], inner[axis] = schedule.split(loop, [None, tile[axis]])
    order = "ijk" if tiling.rows_outermost else "jik"
    schedule.reorder(*(outer[axis] for axis in order), *inner.values())
    schedule.reverse_compute_at(requantize, outer[order[1]], preserve_unit_loops=True)

    transfers = []
    for block, index, axes, name in [
        (product, 0, "ik", "x"),
        (product, 1, "jk", "weight"),
        (requantize, 1, "j", "weight"),
        (requantize, 2, "j", "weight"),
    ]:
        load = schedule.cache_read(block, index, intrinsics.SRAM)
        # Inside the last loop that changes its box, and no deeper.
        if changing := [axis for axis in order if axis in axes and tile[axis] < whole[axis]]:
            schedule.compute_at(load, outer[changing[-1]], preserve_unit_loops=True)
        transfers.append((load, name))
    store = schedule.cache_write(requantize, 0, intrinsics.SRAM)
    schedule.reverse_compute_at(store, outer[order[1]], preserve_unit_loops=True)
    clear = schedule.decompose_reduction(product, outer["k"])
    for block, name in [*transfers, (store, "y"), (clear, ""), (product, ""), (requantize, "")]:
        tensorize(schedule, block, form, name in tiling.double)
