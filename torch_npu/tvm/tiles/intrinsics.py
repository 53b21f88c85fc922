"""The layer in TensorIR, and the chip as TensorIR sees it: one memory scope, and five kinds of tensor intrinsic.

An intrinsic has fixed sizes, so each is registered for a tile's sizes when it is first needed.
"""

import dataclasses
import functools
import hashlib
from collections.abc import Callable
from typing import Any

import tvm
from tvm.script import tirx as T

from torch_npu.tvm.tiles.linear import Form

SRAM = "global.sram"
WORKLOAD = "npu.workload"  # An attribute of the function.
DOUBLE_BUFFER = "npu.double_buffer"  # An annotation of a transfer's block.


def workload_key(form: Form) -> str:
    digest = hashlib.sha256(repr(dataclasses.astuple(form)).encode()).hexdigest()
    return f"linear_{form.rows}x{form.columns}x{form.depth}_{digest[:8]}"


def _centred(code: Any, form: Form) -> Any:
    return T.Cast("int32", code) - form.input_zero


def _requantized(total: Any, scale: Any, bias: Any, form: Form) -> Any:
    y = T.Cast("float32", total) * scale + bias
    y = T.max(y, T.float32(0)) if form.has_relu else y
    code = T.nearbyint(y / T.float32(form.output_scale)) + T.float32(form.output_zero)
    return T.Cast("int8", T.min(T.max(code, T.float32(-128)), T.float32(127)))


def linear_function(form: Form) -> tvm.tirx.PrimFunc:
    """``scale`` is the input's scale times the weight's."""
    rows, columns, depth = form.rows, form.columns, form.depth

    @T.prim_func(s_tir=True)
    def linear(
        x: T.Buffer((rows, depth), "int8"),
        weight: T.Buffer((columns, depth), "int8"),
        scale: T.Buffer((columns,), "float32"),
        bias: T.Buffer((columns,), "float32"),
        y: T.Buffer((rows, columns), "int8"),
    ) -> None:
        sums = T.sblock_alloc_buffer((rows, columns), "int32", scope=SRAM)
        for row, column, step in T.grid(rows, columns, depth):
            with T.sblock("product"):
                i, j, k = T.axis.remap("SSR", [row, column, step])
                with T.init():
                    sums[i, j] = 0
                sums[i, j] = sums[i, j] + _centred(x[i, k], form) * T.Cast("int32", weight[j, k])
        for row, column in T.grid(rows, columns):
            with T.sblock("requantize"):
                i, j = T.axis.remap("SS", [row, column])
                y[i, j] = _requantized(sums[i, j], scale[j], bias[j], form)

    return linear.with_attr(WORKLOAD, workload_key(form))


Operand = tuple[tuple[int, ...], str, str]  # The shape, the type and the scope.


def _register(
    name: str, kinds: str, sizes: tuple[int, ...], operands: list[Operand], update: Callable[..., Any]
) -> str:
    """``update`` takes the buffers and a point, and gives the indices and the value for the last buffer."""
    tirx, s_tir = tvm.tirx, tvm.s_tir

    def function(is_description: bool) -> tvm.tirx.PrimFunc:
        buffers = [tirx.decl_buffer(shape, dtype, scope=scope, offset_factor=1) for shape, dtype, scope in operands]
        whole = [tirx.BufferRegion(x, [tvm.ir.Range(0, size) for size in x.shape]) for x in buffers]
        reads, writes = whole[-1:] * ("R" in kinds) + whole[:-1], whole[-1:]
        if is_description:
            kind_of = {"S": tirx.IterVar.DataPar, "R": tirx.IterVar.CommReduce}
            every = [tirx.IterVar((0, size), f"v{n}", kind_of[kinds[n]]) for n, size in enumerate(sizes)]
            # TVM drops a loop of one turn from the block that it compares with this.
            axes = [axis for axis, size in zip(every, sizes, strict=True) if size > 1]
            point = [axis.var if size > 1 else 0 for axis, size in zip(every, sizes, strict=True)]
            loops = [tirx.Var(f"i{n}", "int32") for n in range(len(axes))]
            store = tirx.BufferStore(buffers[-1], *update(*buffers, *point))
            block = s_tir.SBlock(axes, [], [], "point", store)
            found = s_tir.analysis.get_sblock_read_write_region(block, {x: x for x in buffers})
            body = s_tir.SBlockRealize(loops, True, s_tir.SBlock(axes, found[0], found[1], "point", store))
            for loop, axis in zip(loops[::-1], axes[::-1], strict=True):
                body = tirx.For(loop, 0, axis.dom.extent, tirx.ForKind.SERIAL, body)
        else:
            body = tirx.Evaluate(tirx.call_extern("int32", name.split("/")[0], *(x.access_ptr("rw") for x in buffers)))
        return tirx.PrimFunc(buffers, s_tir.SBlockRealize([], True, s_tir.SBlock([], reads, writes, "root", body)))

    s_tir.TensorIntrin.register(name, function(True), function(False), override=True)
    return name


@functools.cache
def transfer(is_load: bool, shape: tuple[int, ...], dtype: str) -> str:
    """The DMA engine copies a box between DRAM and SRAM."""
    scopes = ["global", SRAM] if is_load else [SRAM, "global"]
    name = f"npu_dma_{'load' if is_load else 'store'}/{shape}/{dtype}"
    operands = [(shape, dtype, scope) for scope in scopes]
    return _register(name, "S" * len(shape), shape, operands, lambda source, _, *at: (source[at], list(at)))


@functools.cache
def clear(rows: int, columns: int) -> str:
    operands: list[Operand] = [((rows, columns), "int32", SRAM)]
    return _register(f"npu_clear/{rows}x{columns}", "SS", (rows, columns), operands, lambda _, i, j: (0, [i, j]))


@functools.cache
def array(rows: int, columns: int, depth: int, form: Form) -> str:
    """The array adds the products of two boxes to the sums. A box may be larger than the array."""

    def update(x: Any, weight: Any, sums: Any, i: Any, j: Any, k: Any) -> Any:
        return sums[i, j] + _centred(x[i, k], form) * T.Cast("int32", weight[j, k]), [i, j]

    operands: list[Operand] = [((size, depth), "int8", SRAM) for size in (rows, columns)]
    operands.append(((rows, columns), "int32", SRAM))
    name = f"npu_array/{rows}x{columns}x{depth}/{workload_key(form)}"
    return _register(name, "SSR", (rows, columns, depth), operands, update)


@functools.cache
def requantize(rows: int, columns: int, form: Form) -> str:
    """The lanes turn finished sums into bytes."""

    def update(sums: Any, scale: Any, bias: Any, _: Any, i: Any, j: Any) -> Any:
        return _requantized(sums[i, j], scale[j], bias[j], form), [i, j]

    by_column: Operand = ((columns,), "float32", SRAM)
    operands: list[Operand] = [((rows, columns), "int32", SRAM), by_column, by_column, ((rows, columns), "int8", SRAM)]
    return _register(f"npu_requantize/{rows}x{columns}/{workload_key(form)}", "SS", (rows, columns), operands, update)
