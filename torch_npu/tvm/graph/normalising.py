"""Rewrites Relax into equal Relax that patterns can match, with no tuples between layers, and simple sizes."""

import itertools

import tvm
from tvm import relax, tirx

from torch_npu.tvm.graph import ordering
from torch_npu.tvm.graph.expressions import Expr, are_equal, bindings, has_shape, op_name, shape_of
from torch_npu.tvm.graph.sizes import Sizes

_MARK = "_npu"


@relax.expr_functor.mutator
class _Normaliser(relax.PyExprMutator):
    def __init__(self, module: tvm.IRModule, function: relax.Function, sizes: Sizes) -> None:
        super().__init__(module)
        self._analyzer = sizes.analyzer
        # A copy matters if something may write to it, or to its source.
        self._drops_copies = function.is_pure and not any(map(ordering.is_in_place, bindings(function)))

    def _definition(self, value: Expr) -> Expr:
        found = self.builder_.lookup_binding(value) if isinstance(value, relax.Var) else None
        return value if found is None else found

    def visit_shape_expr_(self, shape: relax.ShapeExpr) -> Expr:
        return relax.ShapeExpr([self._analyzer.simplify(size) for size in shape.values])

    def visit_tuple_getitem_(self, item: relax.TupleGetItem) -> Expr:
        item = self.visit_expr_post_order(item)
        source, name = self._definition(item.tuple_value), op_name(self._definition(item.tuple_value))
        if isinstance(source, relax.Tuple):
            return source.fields[item.index]
        if name == "nn.dropout" and item.index == 0 and self._drops_copies:
            return source.args[0]
        if name == "nn.batch_norm" and item.index == 0 and not source.attrs.training and source.args[0].ty.ndim > 0:
            return _scaled_and_shifted(source)
        if name == "split" and has_shape(source.args[0]) and all(_is_known(x) for x in source.ty.fields):
            axis = source.attrs.axis % source.args[0].ty.ndim
            ends = [tirx.IntImm("int64", 0), *itertools.accumulate(x.shape.values[axis] for x in source.ty.fields)]
            first, end = ends[item.index : item.index + 2]
            return relax.op.strided_slice(source.args[0], [axis], [first], [end], assume_inbound=True)
        return item

    def visit_call_(self, call: relax.Call) -> Expr:
        call = self.visit_expr_post_order(call)
        name = op_name(call)
        if name == "shape_to_tensor" and (sizes := call.args[0].ty.values) is not None:
            is_fixed = all(isinstance(size, tirx.IntImm) for size in sizes)
            return relax.const([int(size) for size in sizes], "int64") if is_fixed else call
        if not name or not call.args or not has_shape(call.args[0]):
            return call
        x = call.args[0]
        if name in ("broadcast_to", "reshape") and isinstance(call.args[1], relax.ShapeExpr) and self._drops_copies:
            return x if are_equal(shape_of(x), list(call.args[1].values)) else call
        if (
            name == "matmul"
            and op_name(weight := self._definition(call.args[1])) == "broadcast_to"
            and self._drops_copies
        ):
            # PyTorch repeats a linear layer's weight for each of a batch, if the input is not contiguous.
            matrix = weight.args[0]
            if has_shape(matrix) and has_shape(weight) and matrix.ty.ndim == 2:
                repeated = shape_of(weight)
                if are_equal(shape_of(x)[:-2] + shape_of(matrix), repeated):
                    return relax.Call(call.op, [x, matrix], call.attrs)
        if name == "strided_slice" and not call.attrs.assume_inbound and self._is_inside(call):
            axes, firsts, ends, *steps = (list(operand.fields) for operand in call.args[1:])
            return relax.op.strided_slice(x, axes, firsts, ends, *steps, assume_inbound=True)
        return self._clamped(call) if has_loose_ends(call) and has_shape(call) else call

    def _clamped(self, call: relax.Call) -> Expr:
        """The same slice with its ends inside the tensor, if their signs are known."""
        axes, firsts, ends, *steps = (list(operand.fields) for operand in call.args[1:])
        shape, holds, simplify = shape_of(call.args[0]), self._analyzer.can_prove, self._analyzer.simplify
        if not all(holds(step > 0) for given in steps for step in given) or not all(
            holds(x >= 0) or holds(x < 0) for x in firsts + ends
        ):
            return call
        for index, axis in enumerate(axes):
            size = shape[int(axis)]
            first, end = (
                tirx.min(x, size) if holds(x >= 0) else tirx.max(x + size, 0) for x in (firsts[index], ends[index])
            )
            firsts[index], ends[index] = simplify(first), simplify(tirx.max(first, end))
        inside = self.builder_.normalize(
            relax.op.strided_slice(call.args[0], axes, firsts, ends, *steps, assume_inbound=True)
        )
        return inside if all(map(self._analyzer.can_prove_equal, shape_of(inside), shape_of(call))) else call

    def _is_inside(self, call: relax.Call) -> bool:
        """TVM does not use a size's bounds here, and then loses track of the shapes that follow."""
        if not all(isinstance(operand, relax.Tuple) for operand in call.args[1:]):
            return False
        axes, firsts, ends, *steps = (operand.fields for operand in call.args[1:])
        shape, holds = shape_of(call.args[0]), self._analyzer.can_prove
        return all(holds(step > 0) for given in steps for step in given) and all(
            holds(first >= 0) and holds(first <= end) and holds(end <= shape[int(axis)])
            for axis, first, end in zip(axes, firsts, ends, strict=True)
        )


def has_loose_ends(call: relax.Call) -> bool:
    """A slice with a symbolic end that may be outside the tensor. TVM's FuseOpsByPattern fails on those."""
    if op_name(call) != "strided_slice" or call.attrs.assume_inbound:
        return False
    operands = call.args[1:]
    return all(isinstance(x, relax.Tuple) for x in operands) and not all(
        isinstance(x, tirx.IntImm) for operand in operands for x in operand.fields
    )


def _is_known(type_: relax.TensorType) -> bool:
    return isinstance(type_.shape, relax.ShapeExpr)


def _scaled_and_shifted(norm: relax.Call) -> Expr:
    x, gamma, beta, mean, variance = norm.args
    scale = relax.op.rsqrt(variance + relax.const(norm.attrs.epsilon, str(variance.ty.dtype)))
    scale = scale * gamma if norm.attrs.scale else scale
    shift = beta - mean * scale if norm.attrs.center else relax.op.negative(mean * scale)
    if trailing := list(range(1, x.ty.ndim - norm.attrs.axis % x.ty.ndim)):
        scale, shift = relax.op.expand_dims(scale, trailing), relax.op.expand_dims(shift, trailing)
    return x * scale + shift


@relax.expr_functor.mutator
class _Numberer(relax.PyExprMutator):
    """Gives each variable that is bound a name of its own."""

    def __init__(self, module: tvm.IRModule) -> None:
        super().__init__(module)
        self._numbers = itertools.count()

    def visit_var_binding_(self, binding: relax.VarBinding) -> None:
        old, value = binding.var, self.visit_expr(binding.value)
        new = type(old)(f"{old.name}{_MARK}{next(self._numbers)}", value.ty)
        self.set_var_remap(old, new)
        self.builder_.emit_normalized(relax.VarBinding(new, value))


def given_name(variable: relax.Var) -> str:
    """The name that it had before it was numbered."""
    return str(variable.name).rsplit(_MARK, 1)[0]


def normalise(module: tvm.IRModule, sizes: dict[str, Sizes]) -> tvm.IRModule:
    """Of the functions that ``sizes`` names."""
    module = relax.transform.ConvertToDataflow(1)(module).clone()
    for name, own in sizes.items():
        module[name] = ordering.separated(_Normaliser(module, module[name], own).visit_expr(module[name]))
    module = relax.transform.CanonicalizeBindings()(module).clone()
    numberer = _Numberer(module)
    for name in sizes:
        module[name] = numberer.visit_expr(relax.analysis.remove_all_unused(module[name]))
    return module
