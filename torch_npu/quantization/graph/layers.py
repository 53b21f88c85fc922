"""Finds the products and the lookups, however they are spelled, and puts a slot in the place of each."""

import enum
import functools
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.fx import GraphModule, Node

from torch_npu.compiler import fx
from torch_npu.quantization.graph import convolutions, editing
from torch_npu.quantization.graph.editing import Constants, Role, insert, operand
from torch_npu.quantization.numerics.products import Operation

_aten = torch.ops.aten
_MATMULS = (_aten.mm.default, _aten.bmm.default, _aten.matmul.default)
_WITH_ADDEND = (_aten.addmm.default, _aten.baddbmm.default)
_REGROUPINGS = (_aten.expand.default, _aten.view.default, _aten._unsafe_view.default, _aten.clone.default)
PRODUCTS = (*_MATMULS, *_WITH_ADDEND, _aten.linear.default, _aten.convolution.default)


class Kind(enum.Enum):
    LINEAR = enum.auto()
    CONVOLUTION = enum.auto()
    BATCHED = enum.auto()  # By several stored matrices at once.
    TABLE = enum.auto()
    COMPUTED = enum.auto()  # Neither factor is stored, as in attention.


@dataclass(eq=False)
class Unit:
    """The layers that share a weight, and so a precision. The weight has a row for each output channel."""

    name: str
    rows: Tensor | None
    layers: list["Layer"] = field(default_factory=list)
    left_because: str | None = None

    def has(self, kind: Kind) -> bool:
        return any(layer.kind is kind for layer in self.layers)


@dataclass(eq=False)
class Layer:
    unit: Unit
    node: Node
    kind: Kind
    operation: Operation
    bias: Tensor | None = None
    groups: int = 1

    @property
    def slot(self) -> str:
        return str(self.node.target)

    @property
    def input(self) -> Node:
        return operand(self.node, 0)

    @property
    def dtype(self) -> torch.dtype:
        dtype: torch.dtype = self.node.meta["val"].dtype
        return dtype

    @property
    def rows(self) -> Tensor:
        assert self.unit.rows is not None
        return self.unit.rows


def _by_matrices(shape: torch.Size, x: Tensor, rows: Tensor, _bias: None) -> Tensor:
    matrices, extra = rows.reshape(shape).mT, x.dim() - len(shape)
    if extra <= 0:
        return torch.matmul(x, matrices)
    # The axes that the matrices lack become more rows, so that the matrices are not repeated.
    first, last = tuple(range(extra)), tuple(range(-2 - extra, -2))
    x = x.movedim(first, last)
    product = torch.matmul(x.flatten(-2 - extra, -2), matrices)
    result: Tensor = product.unflatten(-2, x.shape[-2 - extra : -1]).movedim(last, first).contiguous()
    return result


def _add_product(addend: Tensor, product: Tensor, beta: float, alpha: float) -> Tensor:
    product = product if alpha == 1 else product * alpha
    return product if beta == 0 else product + (addend if beta == 1 else addend * beta)


def _has_the_batch(factor: Node, product: Node) -> bool:
    """If not, a weight that only repeats gives the product some of its axes."""
    own, whole = (node.meta["val"].shape for node in (factor, product))
    return len(own) == len(whole) and list(map(str, own[:-2])) == list(map(str, whole[:-2]))


def _identity(rows: Tensor) -> object:
    return rows.data_ptr(), rows.shape, rows.stride(), rows.dtype


class _Finder:
    def __init__(self, module: GraphModule, can_gather: bool) -> None:
        self.module, self.can_gather = module, can_gather
        self.constants = Constants(module)
        self.units: dict[object, Unit] = {}
        self.layers: list[Layer] = []

    def visit(self, node: Node, with_constant_inputs: bool = False) -> None:
        if not editing.holds_floats(node):
            return
        if node.target is _aten.embedding.default:
            self._table(node)
        elif node in self.constants and not with_constant_inputs:
            return
        elif node.target is _aten.convolution.default:
            self._convolution(node)
        elif node.target is _aten.linear.default:
            weight = operand(node, 1)
            if weight.meta["val"].dim() == 2 and self._weight(weight) is not None:
                self._linear(node, operand(node, 0), weight, False, node.args[2] if len(node.args) > 2 else None)
        elif node.target in _MATMULS:
            self._matmul(node, operand(node, 0), operand(node, 1), None)
        elif node.target in _WITH_ADDEND:
            self._matmul(node, operand(node, 1), operand(node, 2), node.args[0])

    def _weight(self, node: Node) -> Node | None:
        """The constant that the node is, or that it repeats for a batch whose size varies."""
        while node not in self.constants and node.target in _REGROUPINGS:
            source = operand(node, 0)
            sizes = [each.meta["val"].shape[-2:] for each in (source, node)]
            if not all(isinstance(size, int) for size in (*sizes[0], *sizes[1])) or sizes[0] != sizes[1]:
                return None
            if source in self.constants and source.meta["val"].shape[:-2].numel() != 1:
                return None
            node = source
        has_values = self.constants.weight_name(node) is not None and node.meta["val"].numel() > 0
        return node if has_values else None

    def _add(self, node: Node, name: str, rows: Tensor, inputs: tuple[Node, ...], *rest: Any, like: Any = None) -> Node:
        key = _identity(rows) if self.can_gather else (_identity(rows), rest[0])
        unit = self.units.setdefault(key, Unit(name, rows))
        self.layers.append(make_slot(self.module, unit, node, inputs, *rest, like=like))
        return self.layers[-1].node

    def _named(self, weight: Node) -> tuple[str, Tensor]:
        return self.constants.weight_name(weight) or weight.name, self.constants.value(weight)

    def _table(self, node: Node) -> None:
        table, indices = operand(node, 0), operand(node, 1)
        if self._weight(table) is not table:
            return
        name, rows = self._named(table)
        if indices in self.constants and not self.can_gather:
            taken = F.embedding(self.constants.value(indices), rows)
            slot = self._add(
                node, name, taken.reshape(-1, rows.shape[1]), (), Kind.TABLE, lambda x: x.view(taken.shape)
            )
        else:
            slot = self._add(node, name, rows, (indices,), Kind.TABLE, _aten.embedding.default)
        # What follows is no longer constant, so that its layers are found.
        editing.replace(node, slot)
        if node in self.constants:
            self.constants = Constants(self.module)

    def _convolution(self, node: Node) -> None:
        weight, bias = operand(node, 1), node.args[2]
        if self._weight(weight) is not weight:
            return
        name, filters = self._named(weight)
        known = self.constants.value(bias) if isinstance(bias, Node) and bias in self.constants else None

        def add(x: Node, filters: Tensor, bias: Tensor | None, operation: Operation, groups: int, like: Any) -> Node:
            return self._add(node, name, filters.flatten(1), (x,), Kind.CONVOLUTION, operation, bias, groups, like=like)

        result = convolutions.as_plain(node, filters, known, add)
        if bias is not None and known is None:
            addend = insert(node, _aten.view.default, bias, [-1, *[1] * (filters.dim() - 2)])
            result = insert(node, _aten.add.Tensor, result, addend)
        editing.replace(node, result)

    def _matmul(self, node: Node, left: Node, right: Node, addend: Any) -> None:
        if min(left.meta["val"].dim(), right.meta["val"].dim()) < 2 and right.meta["val"].dim() != 2:
            return
        if (weight := self._factor(right, left, node)) is not None:
            self._linear(node, left, weight, True, addend)
        elif (weight := self._factor(left, right, node)) is not None and left.meta["val"].dim() > 1:
            self._linear(node, insert(node, _aten.transpose.int, right, -1, -2), weight, False, addend, flips=True)

    def _factor(self, node: Node, other: Node, product: Node) -> Node | None:
        weight = self._weight(node)
        return weight if weight is node or _has_the_batch(other, product) else None

    def _linear(self, node: Node, x: Node, weight: Node, transposes: bool, addend: Any, flips: bool = False) -> None:
        name, matrices = self._named(weight)
        matrices = matrices.mT if transposes else matrices
        beta, alpha = node.kwargs.get("beta", 1), node.kwargs.get("alpha", 1)
        like = node.meta["val"].mT if flips else node.meta["val"]
        batch = zip(matrices.shape[:-2], matrices.stride(), strict=False)
        if all(size == 1 or stride == 0 for size, stride in batch) and _has_the_batch(x, node):
            rows = matrices[(0,) * (matrices.dim() - 2)]
            is_bias = addend in self.constants and addend.meta["val"].shape == rows.shape[:1] and not flips
            bias = self.constants.value(addend) if is_bias and beta == alpha == 1 else None
            addend = addend if bias is None else None
            result = self._add(node, name, rows, (x,), Kind.LINEAR, F.linear, bias, like=like)
        else:
            while matrices.dim() > 3 and len(matrices) == 1 and x.meta["val"].dim() >= matrices.dim():
                matrices = matrices[0]
            operation = functools.partial(_by_matrices, matrices.shape)
            result = self._add(node, name, matrices.flatten(0, -2), (x,), Kind.BATCHED, operation, like=like)
        if flips:
            result = insert(node, _contiguous_transpose, result, role=Role.POINTWISE, like=node.meta["val"])
        if addend is not None:
            result = insert(node, _add_product, addend, result, beta, alpha, role=Role.POINTWISE, like=node.meta["val"])
        editing.replace(node, result)


def _contiguous_transpose(x: Tensor) -> Tensor:
    return x.mT.contiguous()


def make_slot(
    module: GraphModule, unit: Unit, before: Node, inputs: tuple[Node, ...], *rest: Any, like: Any = None
) -> Layer:
    name = editing.free_name(module, unit.name)
    module.add_module(name, torch.nn.Identity())
    with module.graph.inserting_before(before):
        node = module.graph.call_module(name, inputs)
    unit.layers.append(
        Layer(unit, editing.placed_like(node, before, before.meta["val"] if like is None else like), *rest)
    )
    return unit.layers[-1]


def find_layers(module: GraphModule, can_gather: bool) -> list[Layer]:
    """Those that have a stored weight. A table that a chip cannot gather from shares its codes with no product."""
    finder = _Finder(module, can_gather)
    for node in list(module.graph.nodes):
        finder.visit(node)
    # A product of constants is best left to be computed once. It is a layer only in a program that has no other.
    for node in [] if finder.layers else [node for node in module.graph.nodes if node.target in PRODUCTS]:
        finder.constants = Constants(module)
        finder.visit(node, with_constant_inputs=True)
    module.graph.eliminate_dead_code()
    for unit in finder.units.values():
        assert unit.rows is not None
        if unit.rows.dtype == torch.float64:
            raise ValueError(f"{unit.name} is float64. Export the model in float32 to quantise it.")
        if unit.rows.is_meta or not unit.rows.sum(dtype=torch.float64).isfinite():
            raise ValueError(f"{unit.name} has no values, or some that are not finite, and cannot be quantised.")
    return finder.layers


def find_computed_products(module: GraphModule) -> list[Layer]:
    """The products that are left, unless their author has quantised them."""
    constants, layers = Constants(module), []
    for node in list(module.graph.nodes):
        if node.target not in PRODUCTS or node in constants or not editing.holds_floats(node):
            continue
        has_addend = node.target in _WITH_ADDEND
        factors = operand(node, has_addend), operand(node, has_addend + 1)
        if node.target is _aten.convolution.default or all(map(_is_dequantized, factors)):
            continue
        is_linear = node.target is _aten.linear.default
        addend = node.args[0] if has_addend else node.args[2] if len(node.args) > 2 else None
        unit = Unit(
            ".".join(filter(None, [fx.source_entry(node).module_path, node.meta.get("label", node.name)])), None
        )
        layers.append(make_slot(module, unit, node, factors, Kind.COMPUTED, F.linear if is_linear else torch.matmul))
        result = layers[-1].node
        if addend is not None:
            scaling = node.kwargs.get("beta", 1), node.kwargs.get("alpha", 1)
            result = insert(node, _add_product, addend, result, *scaling, role=Role.POINTWISE, like=node.meta["val"])
        editing.replace(node, result)
    return layers


def _is_dequantized(node: Node) -> bool:
    while fx.is_view(node):
        node = operand(node, 0)
    return "quantize" in str(node.target)
