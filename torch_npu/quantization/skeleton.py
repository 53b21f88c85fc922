"""A program as a graph with an empty slot for each layer, and for each rounding between the layers."""

import fnmatch
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import nn
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node

from torch_npu.compat.private_quantization import copied_graph
from torch_npu.compiler import export_forms, fx
from torch_npu.compiler.decompositions import for_export
from torch_npu.deploy.source_program import functional
from torch_npu.quantization.chip import Chip, place_of
from torch_npu.quantization.graph import attention, batch_norms, editing, lookups, stored_values
from torch_npu.quantization.graph.between_layers import SELECTIONS, byte_readers
from torch_npu.quantization.graph.editing import Constants, Role, operand
from torch_npu.quantization.graph.layers import PRODUCTS, Kind, Layer, Unit, find_computed_products, find_layers
from torch_npu.quantization.graph.stored_values import Edge, base_of, role_of
from torch_npu.quantization.numerics.roundings import converted
from torch_npu.quantization.samples import Sample
from torch_npu.quantization.schemes import SCHEMES, Settings
from torch_npu.quantization.working_copy import WorkingCopy

_aten = torch.ops.aten
# Their parts would hide which layers read the same value, and what a pool selects from.
_KEPT_WHOLE = (
    _aten.linear.default, _aten.matmul.default, _aten.scaled_dot_product_attention.default, _aten.max_pool2d.default,
)  # fmt: skip
Filling = Mapping[str, nn.Module]  # What fills each slot.


@dataclass(eq=False)
class Site:
    """A rounding between layers: to ``bytes`` as its owner does, to what the chip ``stores``, or for a ``table``."""

    slot: str
    source: Node
    purpose: Literal["bytes", "stores", "table"]
    owner: Unit | None = None


def range_source(node: Node) -> Node:
    """The value whose range serves for the node. A pool that only selects keeps its input's codes."""
    while node.target in SELECTIONS or "site" in node.meta:
        source = operand(node, 0)
        if node.target in SELECTIONS and source.meta.get("site") != "bytes":
            break
        node = source
    return node


def _decompositions(program: ExportedProgram, chip: Chip) -> dict[Any, Any]:
    """Those of export, but for its special forms, some of which only a file can run."""
    kept = {*_KEPT_WHOLE, *export_forms.decompositions(None)}
    recurrences = export_forms.recurrences.decompositions()
    nodes = [node for node in program.graph.nodes if node.target in recurrences]
    if all(isinstance(operand(node, 0).meta["val"].shape[bool(node.args[-1])], int) for node in nodes):
        kept -= recurrences.keys()
    table = {op: function for op, function in for_export(program).items() if op not in kept}
    # A chip is asked about the fixed form of a resize. PyTorch takes that apart at the next export, if it interpolates.
    resizes = export_forms.resizes.decompositions()
    resizes = {op: function for op, function in resizes.items() if chip.is_given or "nearest" in str(op)}
    return table | resizes | export_forms.strided_views.decompositions(program)


class Skeleton:
    def __init__(self, program: ExportedProgram, settings: Settings, chip: Chip) -> None:
        self.copy = WorkingCopy(functional(program, _decompositions(program, chip)))
        self.module, self.chip = self.copy.module, chip
        self.states: list[tuple[Sample, dict[str, torch.Tensor]]] = []  # Where a sample's differs from the first.
        self.out_spec = program.call_spec.out_spec
        self.scheme = SCHEMES[settings.scheme]
        graph = self.module.graph
        for node in graph.find_nodes(op="call_function", target=_aten._assert_tensor_metadata.default):
            graph.erase_node(node)
        self.layers = find_layers(self.module, chip.can_gather)
        if self.scheme.activations:
            batch_norms.fold(self.module, self.layers)
        self._left_alone = self._stored_matrices()
        if not chip.has_float32:
            attention.rewrite(self.module, in_half=chip.floats is not None)
            self.layers = sorted(self.layers + find_computed_products(self.module), key=lambda layer: layer.node)
        self.units = list(dict.fromkeys(layer.unit for layer in self.layers))
        self._leave_units(settings)
        self.sites: list[Site] = []
        tables = self._replace_lacking_ops()
        self.may_be_masked = attention.softmax_inputs(self.module)
        self._place_roundings(tables)
        graph.eliminate_dead_code()

    @property
    def quantized_units(self) -> list[Unit]:
        return [unit for unit in self.units if unit.left_because is None]

    def slots_of(self, unit: Unit) -> list[str]:
        return [layer.slot for layer in unit.layers] + [site.slot for site in self.sites if site.owner is unit]

    def left(self) -> list[tuple[str, str]]:
        """The name of each stored matrix that stays in floats, and the reason."""
        units = [(unit.name, unit.left_because) for unit in self.units if unit.left_because and unit.rows is not None]
        return list(dict.fromkeys([*units, *self._left_alone]))

    def assembled(self, filling: Filling) -> GraphModule:
        """With only the tensors that it reads, and with a graph of its own."""
        graph = copied_graph(self.module.graph)
        stored = {
            str(node.target): getattr(*editing.owner_of(self.module, str(node.target)))
            for node in graph.find_nodes(op="get_attr")
        }
        return GraphModule(stored | dict(filling), graph)

    def _stored_matrices(self) -> list[tuple[str, str]]:
        constants, found = Constants(self.module), []
        for node in self.module.graph.find_nodes(op="get_attr"):
            if not editing.holds_floats(node) or sum(size > 1 for size in node.meta["val"].shape) < 2:
                continue
            reader = next(iter(node.users), None)
            while reader is not None and reader.target not in PRODUCTS and (reader in constants or fx.is_view(reader)):
                reader = next(iter(reader.users), None)
            if editing.is_written(node):
                found.append((str(node.target), "the program changes it"))
            elif reader in constants:
                is_layer = any(layer.unit.name == node.target for layer in self.layers)
                found += [(str(node.target), "it multiplies only constants, so a file holds the result")] * (
                    not is_layer
                )
            elif reader is not None and "quantize" not in str(reader.target):
                op = (
                    "a layer, as its input"
                    if reader.op == "call_module"
                    else getattr(reader.target, "__name__", "output")
                )
                found.append((str(node.target), f"it is read by {op.partition('.')[0]}, and is not a layer's weight"))
        return found

    def _leave_units(self, settings: Settings) -> None:
        names = [unit.name for unit in self.units]
        for pattern in settings.skip:
            if not fnmatch.filter(names, pattern):
                example = f", such as {names[0]!r}" if names else ""
                raise ValueError(f"skip has {pattern!r}, which matches no name of a layer's weight{example}.")
        for unit in self.units:
            if any(fnmatch.fnmatchcase(unit.name, pattern) for pattern in settings.skip):
                unit.left_because = "skip names it"
            elif unit.has(Kind.CONVOLUTION) and not self.scheme.activations:
                unit.left_because = f"{settings.scheme} is not for convolutions"
            elif unit.has(Kind.COMPUTED) and self.chip.floats is not None:
                unit.left_because = "it is in float16"
        if all(unit.rows is None for unit in self.quantized_units):
            kinds = "convolution or " * bool(self.scheme.activations)
            reasons = "".join(f" {name} stays, as {reason}." for name, reason in self.left()[:1])
            raise ValueError(f"The program has no {kinds}linear layer left to quantise.{reasons}")
        problems = [f"{unit.name}: {reason}" for unit in self.units if (reason := self._objection(unit, settings))]
        for body in () if self.chip.has_float32 else self.module.modules():
            nodes = body.graph.nodes if isinstance(body, GraphModule) and body is not self.module else ()
            inner = [node for node in nodes if node.target in PRODUCTS or "attention" in str(node.target)]
            problems += [f"{place_of(node)}: a product inside a loop or a branch stays in floats" for node in inner]
        if problems:
            raise self.chip.refusal(problems)

    def can_stay_float(self, unit: Unit) -> bool:
        if unit.has(Kind.TABLE):
            return self.chip.can_gather or not unit.layers[0].node.args
        return self.chip.floats is not None

    def _objection(self, unit: Unit, settings: Settings) -> str | None:
        is_table = all(layer.kind is Kind.TABLE for layer in unit.layers)
        if self.chip.floats is None and not is_table:
            if not self.scheme.is_static:
                return f'{settings.scheme} needs floats, and the chip has only integers. Use "int8" or "int16"'
            if unit.left_because:
                return f"{unit.left_because}, and the chip cannot multiply floats"
        if unit.left_because and not self.can_stay_float(unit):
            return f"{unit.left_because}, and the chip has no gather, so it can look up only codes"
        return None

    def _replace_lacking_ops(self) -> list[Node]:
        """Returns the functions that have to be tables."""
        constants, tables = Constants(self.module), []
        for node in self.chip.lacking(self.module.graph):
            if node in constants and isinstance(node.meta["val"], torch.Tensor):
                constants.fold(node)
            elif role_of(node) is Role.POINTWISE:
                if len(node.all_input_nodes) == 1 and editing.holds_floats(node.all_input_nodes[0]):
                    tables.append(_in_float32(node))
            else:
                lookups.rewrite(node, constants)
        return tables

    def _place_roundings(self, tables: list[Node]) -> None:
        layers = [layer for layer in self.layers if layer.unit.left_because is None and layer.kind is not Kind.TABLE]
        in_bytes = list(dict.fromkeys(byte_readers(layers))) if self.scheme.is_static and layers else []
        in_tables = [(node, node.all_input_nodes[0]) for node in tables]
        stored: list[Edge] = []
        if not self.chip.has_float32:
            rounding = {*in_bytes, *in_tables}
            for node in self.module.graph.nodes:
                if node.op == "call_module" or node.meta.get("rounds_inputs"):
                    rounding |= {(node, x) for x in node.all_input_nodes if self._can_round(x)}
            stored = list(stored_values.stored_edges(self.module.graph, rounding))
        owners = {layer.input: layer.unit for layer in reversed(layers)}
        for reader, source in in_bytes:
            before = [layer.unit for layer in layers if layer.node < reader]
            self._round(reader, source, source, "bytes", owners.get(source) or (before or [layers[0].unit])[-1])
        for reader, view in stored:
            if view in reader.all_input_nodes:
                self._round(reader, view, base_of(view), "stores")
        for reader in tables:
            self._round(reader, reader.all_input_nodes[0], reader.all_input_nodes[0], "table")

    def _can_round(self, node: Node) -> bool:
        """A float input must be rounded before anything is computed from it, such as its range."""
        return self.scheme.is_static or not stored_values.is_input(base_of(node))

    def _round(
        self,
        reader: Node,
        view: Node,
        base: Node,
        purpose: Literal["bytes", "stores", "table"],
        owner: Unit | None = None,
    ) -> None:
        """Has ``reader`` take its ``view`` of ``base`` from a rounded one."""
        graph = self.module.graph
        rounded = next((user for user in base.users if user.meta.get("site") == purpose), None)
        if rounded is None:
            self.sites.append(Site(editing.free_name(self.module, f"{base.name}_{purpose}"), base, purpose, owner))
            self.module.add_module(self.sites[-1].slot, nn.Identity())
            place = base.next
            while place.op == "placeholder":
                place = place.next
            with graph.inserting_before(place):
                rounded = graph.call_module(self.sites[-1].slot, (base,))
            editing.placed_like(rounded, base if base.op.startswith("call") else reader, base.meta["val"])
            rounded.meta["site"] = purpose

        def viewed(node: Node) -> Node:
            if node is base:
                return rounded
            source = viewed(operand(node, 0))
            with graph.inserting_before(reader):
                return graph.node_copy(node, lambda x: source if x is node.args[0] else x)

        reader.replace_input_with(view, viewed(view))


def _in_float32(function: Node) -> Node:
    """A conversion to a half type would come between the codes and their table."""
    (source,), traced = function.all_input_nodes, function.meta["val"]
    if traced.dtype.itemsize == 2:
        function.replace_input_with(
            source, editing.insert(function, converted, source, torch.float32, role=Role.POINTWISE)
        )
        result = editing.insert(function.next, converted, function, traced.dtype, role=Role.POINTWISE, like=traced)
        function.replace_all_uses_with(result, lambda user: user is not result)
        function.meta["val"] = traced.float()
    return function


def sole_producer(layer: Layer, layers: list[Layer]) -> Layer | None:
    """The layer whose channels reach this one, and nothing else, through ops that a positive scale passes through."""
    node = layer.input
    passes = (_aten.relu.default, _aten.leaky_relu.default, _aten.clone.default)
    while len(node.users) == 1:
        is_border = node.target is _aten.constant_pad_nd.default and not any(node.args[2:])
        if node.target not in passes and not (is_border and _keeps_channels(node)):
            return next((each for each in layers if each.node is node), None)
        node = operand(node, 0)
    return None


def _keeps_channels(pad: Node) -> bool:
    amounts: Any = pad.args[1]
    return bool(len(amounts) <= 2 * (pad.meta["val"].dim() - 2))
