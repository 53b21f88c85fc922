"""Keeps the order that no tensor shows. Regions stay inside a dataflow block, so these bindings go between two blocks.

A call that works in place must follow all that reads the old values, and a cast must precede all that uses its sizes.
"""

import itertools

import tvm
from tvm import relax

from torch_npu.tvm.graph.expressions import bindings, op_name


def is_in_place(binding: relax.Binding) -> bool:
    return op_name(binding.value) in ("call_tir_inplace", "call_inplace_packed")


def new_sizes(function: relax.Function) -> dict[relax.Var | None, list[tvm.ir.Var]]:
    """The sizes that each cast defines, by its variable. Those of the parameters are under None."""
    known = {x for parameter in function.params for x in _defined_by(parameter)}
    found: dict[relax.Var | None, list[tvm.ir.Var]] = {None: sorted(known, key=lambda size: str(size.name))}
    for binding in bindings(function):
        if isinstance(binding, relax.MatchCast) and (sizes := [x for x in _defined_by(binding.var) if x not in known]):
            found[binding.var] = sizes
            known.update(sizes)
    return found


def _defined_by(variable: relax.Var) -> list[tvm.ir.Var]:
    return [variable] if tvm.ir.is_prim_expr(variable) else list(relax.analysis.definable_tir_vars_in_type(variable.ty))


def separated(function: relax.Function) -> relax.Function:
    """Any variable may now be used in another block. CanonicalizeBindings finds those that are not."""
    if len(new_sizes(function)) == 1 and not any(map(is_in_place, bindings(function))):
        return function
    plain = relax.transform.ToNonDataflow()(tvm.IRModule({"main": function}))["main"]
    casts = new_sizes(plain)
    may_move = [
        isinstance(block, relax.DataflowBlock) for block in function.body.blocks for _ in range(len(block.bindings))
    ]
    runs = itertools.groupby(
        zip(bindings(plain), may_move, strict=True),
        lambda pair: pair[1] and pair[0].var not in casts and not is_in_place(pair[0]),
    )
    blocks = [(relax.DataflowBlock if moves else relax.BindingBlock)([x for x, _ in run]) for moves, run in runs]
    return relax.Function(
        plain.params, relax.SeqExpr(blocks, plain.body.body), plain.ret_ty, plain.is_pure, plain.attrs
    )
