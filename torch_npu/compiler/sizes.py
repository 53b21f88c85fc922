"""Tells the importer which sizes of a region's inputs may change, and how they depend on each other."""

import functools
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import sympy
import torch
from torch.fx import Node

from torch_npu._C import compiler as native
from torch_npu.compat.private_compile import FloorDiv, expression_of

# Dynamo makes another graph for a size of 0 or 1.
_LEAST_SIZE = 2


def _facts(traced: object, given: object) -> Iterator[tuple[int, object, int]]:
    """The place, the traced value and the least value of each integer that describes an input."""
    if isinstance(traced, torch.Tensor) and isinstance(given, torch.Tensor) and traced.dim() == given.dim():
        for axis, (size, stride) in enumerate(zip(traced.shape, traced.stride(), strict=True)):
            yield 2 * axis, size, _LEAST_SIZE
            yield 2 * axis + 1, stride, 1
    elif type(given) is int:
        yield 0, traced, 0


def _evaluate(expression: sympy.Expr, known: dict[sympy.Expr, Any]) -> Any:
    """None if it has a symbol that is not known, or a function that sizes do not have."""
    if expression in known or expression.is_Integer:
        return known[expression] if expression in known else int(expression)
    terms = [_evaluate(term, known) for term in expression.args]
    if not terms or any(term is None for term in terms):
        return None
    if expression.is_Pow and isinstance(terms[1], int) and terms[1] > 0:
        return functools.reduce(operator.mul, [terms[0]] * terms[1])
    if isinstance(expression, FloorDiv):
        return terms[0] // terms[1]
    if expression.is_Add or expression.is_Mul:
        return functools.reduce(operator.add if expression.is_Add else operator.mul, terms)
    return None


def declare_variables(importer: native.Importer, nodes: Sequence[Node], inputs: Sequence[object]) -> None:
    """What tracing says is only a guess here: the executable checks each relation at launch."""
    facts = [
        (index, place, expression_of(traced), least)
        for index, (node, given) in enumerate(zip(nodes, inputs, strict=True))
        for place, traced, least in _facts(node.meta.get("val"), given)
        if isinstance(traced, torch.SymInt) and expression_of(traced).free_symbols
    ]
    known: dict[sympy.Expr, Any] = {}
    # Symbols go first, so that the rest can be made of them, and sizes before integers, whose range is wider.
    for index, place, expression, least in sorted(facts, key=lambda fact: (not fact[2].is_Symbol, -fact[3])):
        size = _evaluate(expression, known)
        if size is None or not importer.relate(index, place, size):
            known.setdefault(expression, importer.vary(index, place, least))
