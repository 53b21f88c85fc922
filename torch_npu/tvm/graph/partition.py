"""Decides which calls the NPU takes, and which patterns may match them."""

import dataclasses
import functools
from collections.abc import Container

from tvm import relax, tirx

from torch_npu._C import compiler as native
from torch_npu._C import timing
from torch_npu.tvm.graph import normalising, operators, patterns
from torch_npu.tvm.graph.expressions import Expr, bindings, dtype_of, has_shape, op_name, shape_of
from torch_npu.tvm.graph.recorder import Recorder
from torch_npu.tvm.graph.regions import multiply_adds
from torch_npu.tvm.graph.sizes import Sizes

_VIEWS = ("broadcast_to", "expand_dims", "flatten", "permute_dims", "reshape", "squeeze", "strided_slice")


@dataclasses.dataclass
class Survey:
    taken: set[str]  # The names of variables. TVM's passes replace the variables themselves.
    reasons: dict[relax.Binding, str]


def survey(function: relax.Function, sizes: Sizes, target: timing.Target) -> Survey:
    """Records the whole function, and asks the compiler about each call."""
    recorder = Recorder(sizes)
    owners: dict[int, relax.Binding] = {}
    reasons = {}
    values = {binding.var: binding.value for binding in bindings(function)}
    for block in function.body.blocks:
        for binding in block.bindings:
            if isinstance(binding.value, relax.If):
                reasons[binding] = "a branch stays with TVM, with all that is inside it"
            if not isinstance(binding.value, relax.Call):
                continue
            first = len(recorder.statements)
            try:
                if op_name(binding.value) in operators.CONVERTERS:
                    _check_form(binding, block)
                if target.has_limits and multiply_adds(binding.value, sizes):
                    _check_floats(binding.value, values, sizes, target)
                result = operators.convert(recorder, binding.value)
                shape = [sizes.example(size) for size in shape_of(binding.var)]
                recorder.module.expect(result, dtype_of(binding.var), shape)
                recorder.values[binding.var] = result
                owners |= dict.fromkeys(recorder.statements[first:], binding)
            except native.Refusal as refusal:
                reasons[binding] = str(refusal)
    for statement, reason in sorted(recorder.module.support(target, None).items()):
        if statement in owners:
            reasons.setdefault(owners[statement], reason)
    taken = {str(binding.var.name) for binding in owners.values() if binding not in reasons}
    return Survey(taken, {binding: reasons[binding] for binding in bindings(function) if binding in reasons})


def _check_floats(product: relax.Call, values: dict[Expr, Expr], sizes: Sizes, target: timing.Target) -> None:
    """A chip of integers takes floats that come from codes and weights, but multiplies only codes."""

    def is_codes(value: Expr) -> bool:
        call: Expr = values.get(value)
        return op_name(call) == "dequantize" or (op_name(call) in _VIEWS and is_codes(call.args[0]))

    if not all(map(is_codes, product.args)):
        alone = Recorder(sizes)
        operators.convert(alone, product)
        for reason in alone.module.support(target, None).values():
            raise native.Refusal(reason)


def _check_form(binding: relax.Binding, block: relax.BindingBlock) -> None:
    if not isinstance(binding, relax.VarBinding) or not isinstance(block, relax.DataflowBlock):
        raise native.Refusal("it is not a plain binding in a dataflow block")
    if normalising.has_loose_ends(binding.value):
        raise native.Refusal("its ends are symbolic, and may be outside the tensor")
    tensors = [x for value in (binding.var, *binding.value.args) for x in getattr(value, "fields", [value])]
    if any(
        isinstance(size, tirx.IntImm) and size.value == 0 for x in filter(has_shape, tensors) for size in shape_of(x)
    ):
        raise native.Refusal("it has an empty tensor")


def _accepts(composite: patterns.Composite, taken: Container[str], match: relax.transform.PatternCheckContext) -> bool:
    """Nothing outside a composite may use a value from its middle."""
    inside = set(match.matched_bindings.keys())
    middle = inside - {match.value_to_bound_var[match.matched_expr]}
    return (
        all(str(variable.name) in taken for variable in inside)
        and all(isinstance(x, relax.DataflowVar) and set(match.var_usages.get(x, [])) <= inside for x in middle)
        and composite.accepts(dict(match.annotated_expr.items()))
    )


def fusions(function: relax.Function, taken: set[str]) -> list[relax.transform.FusionPattern]:
    calls = [binding.value for binding in bindings(function) if binding.var.name in taken]
    singles = [patterns.single(*kind) for kind in sorted({(op_name(call), len(call.args)) for call in calls})]
    return [
        relax.transform.FusionPattern(x.name, x.pattern, x.parts, functools.partial(_accepts, x, taken))
        for x in [*patterns.COMPOSITES, *singles]
    ]
