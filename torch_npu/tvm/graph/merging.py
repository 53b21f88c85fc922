"""Runs TVM's two passes that make regions, on one function.

MergeCompositeFunctions takes only a lone ``main``, does not stop at the end of a dataflow block, and fails on branches,
casts of shapes and packed functions. So while it runs, a plain call stands in for all that stays with TVM.
"""

from collections.abc import Container

import tvm
from tvm import relax

from torch_npu.tvm.graph import ordering
from torch_npu.tvm.graph.expressions import Expr

_MATCH_CAST = "npu.hidden.match_cast"
Hidden = dict[str, tuple[list[relax.Var], Expr]]  # By its stand-in's name: the variables that each uses, and itself.


@relax.expr_functor.mutator
class _Hider(relax.PyExprMutator):
    def __init__(self, module: tvm.IRModule, taken: Container[str]) -> None:
        super().__init__(module)
        self._taken = taken
        self.hidden: Hidden = {}

    def _stand_in(self, value: Expr) -> Expr:
        name = f"npu.hidden.{len(self.hidden)}"
        used = [variable for variable in relax.analysis.free_vars(value) if not tvm.ir.is_prim_expr(variable)]
        self.hidden[name] = used, value
        return self.builder_.normalize(
            relax.Call(relax.ExternFunc(name), [*map(self.visit_expr, used)], ty_args=[value.ty])
        )

    def visit_var_binding_(self, binding: relax.VarBinding) -> None:
        is_nested = isinstance(binding.value, relax.If | relax.Function)
        value = binding.value if is_nested else self.visit_expr(binding.value)
        if is_nested or (isinstance(value, relax.Call) and binding.var.name not in self._taken):
            value = self._stand_in(value)
        self.builder_.emit_normalized(relax.VarBinding(binding.var, value))

    def visit_match_cast_(self, binding: relax.MatchCast) -> None:
        call = relax.Call(relax.ExternFunc(_MATCH_CAST), [self.visit_expr(binding.value)], ty_args=[binding.ty])
        self.builder_.emit_normalized(relax.VarBinding(binding.var, self.builder_.normalize(call)))

    def hide(self, function: relax.Function) -> relax.Function:
        blocks = []
        for block in function.body.blocks:
            blocks.append(self.visit_binding_block(block))
            if isinstance(block, relax.DataflowBlock) and not block.same_as(function.body.blocks[-1]):
                blocks.append(relax.BindingBlock(list(map(self._fence, _outputs(block)))))
        body = relax.SeqExpr(blocks, self.visit_expr(function.body.body))
        # The passes must see where each size comes from, even if that is a cast that is now hidden.
        sizes = [
            x
            for each in ordering.new_sizes(function).values()
            for x in each
            if not any(map(x.same_as, function.params))
        ]
        return relax.Function([*function.params, *sizes], body, function.ret_ty, function.is_pure, function.attrs)

    def _fence(self, output: relax.Var) -> relax.VarBinding:
        later = relax.Var(f"{output.name}_later", output.ty)
        binding = relax.VarBinding(later, self._stand_in(output))
        self.set_var_remap(output, later)
        return binding


def _outputs(block: relax.DataflowBlock) -> list[relax.Var]:
    return [binding.var for binding in block.bindings if not isinstance(binding.var, relax.DataflowVar)]


@relax.expr_functor.mutator
class _Restorer(relax.PyExprMutator):
    def __init__(self, module: tvm.IRModule, hidden: Hidden, regions: dict[str, tvm.ir.GlobalVar]) -> None:
        super().__init__(module)
        self._hidden, self._regions = hidden, regions

    def visit_var_binding_(self, binding: relax.VarBinding) -> None:
        value = self.visit_expr(binding.value)
        if isinstance(value, relax.Call) and getattr(value.op, "global_symbol", None) == _MATCH_CAST:
            self.builder_.emit_normalized(relax.MatchCast(binding.var, value.args[0], value.ty_args[0]))
        else:
            self.builder_.emit_normalized(relax.VarBinding(binding.var, value))

    def visit_call_(self, call: relax.Call) -> Expr:
        call = self.visit_expr_post_order(call)
        if isinstance(call.op, tvm.ir.GlobalVar) and call.op.name_hint in self._regions:
            return relax.Call(self._regions[call.op.name_hint], call.args)
        if not isinstance(call.op, relax.ExternFunc) or call.op.global_symbol not in self._hidden:
            return call
        used, value = self._hidden[call.op.global_symbol]
        for variable, argument in zip(used, call.args, strict=True):
            if not variable.same_as(argument):
                self.set_var_remap(variable, argument)
        return self.visit_expr(value)


def merge(module: tvm.IRModule, name: str, taken: Container[str], fusions: list[Expr]) -> tvm.IRModule:
    """Each region of the function becomes a function whose ``Codegen`` is ``npu``."""
    hider, original = _Hider(module, taken), module[name]
    alone = tvm.IRModule({"main": hider.hide(original).with_attr("global_symbol", "main")})
    merged = relax.transform.MergeCompositeFunctions()(relax.transform.FuseOpsByPattern(fusions)(alone))
    builder, regions = relax.BlockBuilder(module), {}
    for variable, region in sorted(merged.functions_items(), key=lambda item: item[0].name_hint):
        if "Codegen" in region.attrs:
            regions[variable.name_hint] = builder.add_func(region.without_attr("global_symbol"), f"{name}_npu")
    module = builder.get()
    main = _Restorer(module, hider.hidden, regions).visit_expr(merged["main"])
    parameters = main.params[: len(original.params)]
    module[name] = relax.Function(parameters, main.body, original.ret_ty, original.is_pure, original.attrs)
    return module
