"""Checks each size against the range that was stated for it, in TVM's part of the library.

A region checks only the sizes that reach it, but the whole function was simplified for those ranges.
"""

import tvm
from tvm import relax, tirx
from tvm.script import tirx as T

from torch_npu.tvm.graph import ordering
from torch_npu.tvm.graph.sizes import Sizes


def _check(name: str, least: int, most: int) -> tirx.PrimFunc:
    too_small = f"The size {name!r} must be at least {least}, and no tensor may be empty."
    too_large = f"The size {name!r} must be at most {most}."

    @T.prim_func(private=True, s_tir=True)
    def check(size: T.int64) -> None:
        T.Assert(size >= least, too_small)
        T.Assert(size <= most, too_large)
        # TVM removes the call of a function that only asserts. It cannot see that this has no effect either.
        T.evaluate(T.call_extern("int32", "abs", 0))

    return check


def guard(module: tvm.IRModule, name: str, sizes: Sizes) -> tvm.IRModule:
    function, builder = module[name], relax.BlockBuilder(module)
    checks: dict[relax.Var | None, list[relax.Binding]] = {}
    for place, defined in ordering.new_sizes(function).items():
        for size in filter(sizes.is_stated, defined):
            check = builder.add_func(_check(str(size.name), *sizes.range(size)), f"{name}_npu_check")
            call = builder.normalize(relax.Call(check, [size]))
            checks.setdefault(place, []).append(relax.VarBinding(relax.Var("checked", call.ty), call))
    if not checks:
        return module
    blocks = [relax.BindingBlock(checks[None])] if None in checks else []
    for block in function.body.blocks:
        blocks.append(type(block)([y for x in block.bindings for y in (x, *checks.get(x.var, []))]))
    body = relax.SeqExpr(blocks, function.body.body)
    function = relax.Function(function.params, body, function.ret_ty, function.is_pure, _attributes(function, sizes))
    module = builder.get()
    module[name] = builder.normalize(function)
    return module


def _attributes(function: relax.Function, sizes: Sizes) -> tvm.ir.DictAttrs:
    """TVM plans its memory for the function's own bounds, so ``dimensions`` must replace those."""
    for side, key in enumerate(("tir_var_lower_bound", "tir_var_upper_bound")):
        if bounds := function.attrs.get(key):
            given = {name: sizes.given[name][side] for name in map(str, bounds) if name in sizes.given}
            function = function.with_attr(key, {**bounds, **given})
    # The checks count as effects.
    return (function.with_attr("relax.force_pure", True) if function.is_pure else function).attrs
