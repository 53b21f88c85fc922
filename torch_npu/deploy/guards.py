"""Writes what tracing assumed of a program's inputs into its graph, as assertions.

``torch.export`` keeps only the branch that it traced, and keeps the condition beside the graph, as Python text.
"""

import ast
import functools
import math
import operator
import re
from collections.abc import Callable, Iterator
from typing import Any

import sympy
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.fx import Graph, Node

from torch_npu.compat.private_compile import expression_of
from torch_npu.compat.private_export import assumed_guards, declared_expression, recorded_guards
from torch_npu.compat.private_torch import pytree
from torch_npu.deploy.structure import input_paths

_aten = torch.ops.aten
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod, ast.Pow: operator.pow, ast.USub: operator.neg,
    ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt,
    ast.GtE: operator.ge, ast.And: operator.and_, ast.Or: operator.or_, ast.Not: torch.sym_not,
}  # fmt: skip
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "abs": operator.abs, "max": torch.sym_max, "min": torch.sym_min, "round": round, "math.ceil": math.ceil,
    "math.floor": math.floor, "math.trunc": math.trunc, "torch.sym_float": torch.sym_float,
    "torch._sym_sqrt": torch.sym_sqrt,
}  # fmt: skip
# What stands for an axis of an input in the text of a condition.
_SIZE = re.compile(r"\bsize_(\d+)_(\d+)\b")


def input_nodes(program: ExportedProgram) -> list[Node]:
    pairs = zip(program.graph_signature.input_specs, program.graph.find_nodes(op="placeholder"), strict=True)
    return [node for spec, node in pairs if spec.kind is InputKind.USER_INPUT]


def _sizes(program: ExportedProgram) -> dict[tuple[int, int], Any]:
    """By input and axis."""
    values = [node.meta.get("val") for node in input_nodes(program)]
    return {
        (index, axis): size
        for index, value in enumerate(values)
        if isinstance(value, torch.Tensor)
        for axis, size in enumerate(value.shape)
    }


class _Arithmetic:
    """Adds the nodes that compute Python's expressions of sizes. Raises ``NotImplementedError`` for any other."""

    def __init__(self, graph: Graph, inputs: list[Node]) -> None:
        self._graph, self._inputs = graph, inputs
        self._known: dict[tuple[object, ...], Node] = {}

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        if not any(isinstance(argument, Node) for argument in arguments):
            return function(*arguments)
        key = function, *map(repr, arguments)
        if key not in self._known:
            traced = function(*(x.meta["val"] if isinstance(x, Node) else x for x in arguments))
            self._known[key] = self._graph.call_function(function, arguments)
            self._known[key].meta["val"] = traced
        return self._known[key]

    def _fold(self, function: Callable[..., Any], operands: list[ast.expr]) -> Any:
        return functools.reduce(functools.partial(self.call, function), map(self.of, operands))

    def of(self, expression: ast.expr) -> Any:
        match expression:
            case ast.Constant(int() | float() as number):
                return number
            case ast.Name(name) if size := _SIZE.fullmatch(name):
                return self.call(_aten.sym_size.int, self._inputs[int(size[1])], int(size[2]))
            case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
                return self.call(_OPERATORS[type(op)], self.of(operand))
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                return self._fold(_OPERATORS[type(op)], [left, right])
            case ast.Compare(left, [op], [right]) if type(op) in _OPERATORS:
                return self._fold(_OPERATORS[type(op)], [left, right])
            case ast.BoolOp(op, operands):
                return self._fold(_OPERATORS[type(op)], operands)
            case ast.Call(ast.Name("max" | "min" as name), operands, []):
                return self._fold(_FUNCTIONS[name], operands)
            case ast.Call(function, operands, []) if ast.unparse(function) in _FUNCTIONS:
                return self.call(_FUNCTIONS[ast.unparse(function)], *map(self.of, operands))
        raise NotImplementedError


def _conditions(program: ExportedProgram, given: ExportedProgram) -> Iterator[str]:
    sizes = _sizes(program)
    names = {place: "size_{}_{}".format(*place) for place in sizes}
    varying = {place: size for place, size in sizes.items() if isinstance(size, torch.SymInt)}
    if not varying:
        return
    # A program that is exported again, as a quantised one is, keeps the ties between its sizes only by these.
    symbols: dict[sympy.Symbol, str] = {}
    for place, size in sorted(varying.items(), key=lambda item: not expression_of(item[1]).is_Symbol):
        expression = expression_of(size)
        if len(expression.free_symbols) != 1:
            continue
        (symbol,) = expression.free_symbols
        offset, scale = expression.subs(symbol, 0), expression.coeff(symbol)
        if not (scale.is_Integer and expression == scale * symbol + offset):
            continue  # It is refused with the inputs.
        shifted = f"({names[place]} - {offset})" if offset else names[place]
        if scale != 1:
            yield f"{shifted} % {scale} == 0"
        value = shifted if scale == 1 else f"({shifted} // {scale})"
        if symbols.setdefault(symbol, value) != value:
            yield f"{value} == {symbols[symbol]}"
    yield from recorded_guards(given, input_paths(given), names)
    yield from assumed_guards(next(iter(varying.values())), symbols)


def _refuse_fixed_sizes(given: ExportedProgram, names: list[str]) -> None:
    for (index, axis), size in _sizes(given).items():
        if isinstance(size, torch.SymInt) and expression_of(size).is_Integer:
            ranges = map(given.range_constraints.get, declared_expression(size).free_symbols)
            if any(bounds is not None and bounds.lower < bounds.upper for bounds in ranges):
                raise RuntimeError(
                    f"{names[index]}.shape[{axis}] was exported as dynamic, but an op of the program works only with "
                    f"the example's {expression_of(size)}. Export that size as static."
                )


def _is_read(node: Node) -> bool:
    """Whether its elements are, and not only its sizes."""
    return any(user.target is not _aten._assert_tensor_metadata.default and not _measures(user) for user in node.users)


def _measures(node: Node) -> bool:
    return node.target in (
        _aten.sym_size.int,
        _aten.sym_numel.default,
        _aten.sym_stride.int,
        _aten.sym_storage_offset.default,
    )


def _assert_twins_equal(arithmetic: _Arithmetic, program: ExportedProgram, names: list[str]) -> None:
    """Where the example gives one tensor for several inputs, ``torch.export`` reads only one of them, for all."""
    examples = program.call_spec.in_spec.flatten_up_to(program.example_inputs) if program.example_inputs else []
    inputs = [each for each in zip(names, input_nodes(program), examples, strict=False) if torch.is_tensor(each[2])]
    read = {id(example): (name, node) for name, node, example in inputs if _is_read(node)}
    for name, node, example in inputs:
        if _is_read(node) or id(example) not in read:
            continue
        twin_name, twin = read[id(example)]
        both_nan = arithmetic.call(
            _aten.logical_and.default, *(arithmetic.call(_aten.ne.Tensor, x, x) for x in (node, twin))
        )
        same = arithmetic.call(_aten.logical_or.default, arithmetic.call(_aten.eq.Tensor, node, twin), both_nan)
        message = (
            f"input {name!r} must equal input {twin_name!r}, as the example gave one tensor for both. "
            "Export with a tensor for each."
        )
        arithmetic.call(_aten._assert_async.msg, arithmetic.call(_aten.all.default, same), message)


def assert_in_graph(program: ExportedProgram, given: ExportedProgram) -> None:
    """``program`` is ``given`` after decompositions, which assume things of their own."""
    names = [argument + pytree.keystr(path) for argument, path in input_paths(given)]
    _refuse_fixed_sizes(given, names)
    graph, asserted = program.graph, set()
    arithmetic = _Arithmetic(graph, input_nodes(program))
    with graph.inserting_before(next(node for node in graph.nodes if node.op != "placeholder")):
        _assert_twins_equal(arithmetic, program, names)
        for code in _conditions(program, given):
            expression = ast.parse(code, mode="eval").body
            text = _SIZE.sub(lambda size: f"{names[int(size[1])]}.shape[{size[2]}]", ast.unparse(expression))
            try:
                holds = arithmetic.of(expression)
            except NotImplementedError:
                raise RuntimeError(
                    f"The program is right only if {text}, which an exported model cannot check. "
                    "Export the sizes in that as static."
                ) from None
            if holds is not True and holds not in asserted:
                asserted.add(holds)
                graph.call_function(_aten._assert_scalar.default, (holds, text)).meta["val"] = None
    program.graph_module.recompile()
