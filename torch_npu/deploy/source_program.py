"""An exported program, sorted into what a file holds: inputs, weights, states and outputs."""

import operator
from dataclasses import dataclass
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind
from torch.fx import Node

from torch_npu._C import compiler as native
from torch_npu.compat.private_compile import AtenOp, data_symbols, schema_of
from torch_npu.compat.private_export import decomposed
from torch_npu.compat.private_library import assumptions_about
from torch_npu.compat.private_torch import pytree
from torch_npu.compiler import fx
from torch_npu.compiler.decompositions import for_export
from torch_npu.deploy import guards, nesting
from torch_npu.deploy.dimensions import Dimensions
from torch_npu.deploy.dtypes import NAMES
from torch_npu.deploy.structure import argument_names, input_paths

_aten = torch.ops.aten


class UnsupportedOps(RuntimeError):
    """``problems`` has each node that the message lists, with the reason."""

    problems: list[tuple[Node, str]]


@dataclass
class Argument:
    """A tensor that the graph starts from."""

    name: str
    node: Node
    value: torch.Tensor | None  # None for an input.
    update: Node | None
    sizes: list[int | native.Extent]  # Of an input.


def _objection(node: Node) -> str | None:
    """Why the node cannot be in a file, whatever its lowering would say."""
    if fx.needs_a_whole_program(node):
        return None
    if node.target in (_aten.as_strided.default, _aten.as_strided_scatter.default):
        return "its argument has gaps or is itself a window, and a file holds no storage around it"
    if not fx.has_lowering(node) and not fx.is_arithmetic(node) and node.target is not operator.getitem:
        return "the compiler has no lowering for it"
    return None


def _depends_on_data(node: Node) -> bool:
    """Whether one of its sizes or of its numbers does."""
    values = pytree.tree_leaves([each.meta.get("val") for each in (node, *node.all_input_nodes)])
    numbers = (number for x in values for number in (x.shape if isinstance(x, torch.Tensor) else [x]))
    return fx.needs_a_whole_program(node) or any(map(data_symbols, numbers))


def _op_of(node: Node) -> object:
    """A custom op that changes its arguments is traced inside a wrapper."""
    return node.args[0] if node.args and isinstance(node.args[0], AtenOp) else node.target


def functional(given: ExportedProgram, decompositions: dict[Any, Any]) -> ExportedProgram:
    """One flat graph, with no op that works in place, that starts by asserting what it assumes of its sizes."""
    constants = given.graph_signature.inputs_to_lifted_tensor_constants
    for node in given.graph.nodes:
        is_in_place = isinstance(node.target, AtenOp) and schema_of(node.target).is_mutable
        if is_in_place and node.all_input_nodes and node.all_input_nodes[0].name in constants:
            raise ValueError(
                f"The program changes a tensor that torch.export took for a constant, at {fx.source_of(node)}. "
                "Use it through a buffer of the module. For transformers' static cache, export with strict=True."
            )
    program = decomposed(given, decompositions)
    guards.assert_in_graph(program, given)
    return program


class SourceProgram:
    def __init__(self, given: ExportedProgram) -> None:
        program = functional(given, for_export(given))
        self.graph = program.graph
        self.nodes = list(fx.all_calls_in(program.graph))
        self._refuse_unsupported_ops()
        self.dimensions = Dimensions(program.range_constraints)
        self.arguments: list[Argument] = []
        self.results: list[tuple[str, Node]] = []
        self.structure: dict[str, Any] = {"constants": {}, "leaves": []}
        self._sort_arguments(program, self._sort_results(program))
        self._refuse_branches_on_sizes()

    def _refuse_unsupported_ops(self) -> None:
        reasons = {node: reason for node in self.nodes if (reason := _objection(node))}
        # The others are tried when the whole is compiled, as they have no traced sizes.
        ordinary = (node for node in self.nodes if fx.has_lowering(node) and not _depends_on_data(node))
        reasons |= fx.refusals([node for node in ordinary if node not in reasons])
        problems = [(node, reasons[node]) for node in self.nodes if node in reasons]
        lines = dict.fromkeys(f"  {_op_of(node)} at {fx.source_of(node)}: {reason}" for node, reason in problems)
        if lines:
            error = UnsupportedOps(
                "\n".join(["The program cannot be exported, as these ops cannot run on the NPU:", *lines])
            )
            error.problems = problems
            raise error

    def _refuse_branches_on_sizes(self) -> None:
        """torch.export has checked the program's own branches against its dimensions, but not those of lowerings."""
        for op, condition in assumptions_about([argument.node.meta["val"] for argument in self.arguments]):
            if point := self.dimensions.counterexample(condition):
                raise RuntimeError(
                    f"The NPU lowering of {op} branches on a size, and would be wrong at "
                    f"{self.dimensions.describe(point)}. Narrow that dimension, or do without the branch, as with "
                    "torch.sym_min. Then start again from torch.export.export."
                )

    def _sort_results(self, program: ExportedProgram) -> dict[tuple[bool, str], Node]:
        """Returns the new value of each tensor that the program changes, by whether it is an input and its name."""
        updates = {}
        tree = program.call_spec.out_spec
        paths = (path for path, _ in pytree.tree_flatten_with_path(tree.unflatten(range(tree.num_leaves)))[0])
        results: Any = program.graph.output_node().args[0]
        for spec, node in zip(program.graph_signature.output_specs, results, strict=True):
            if spec.kind is not OutputKind.USER_OUTPUT:
                if spec.target is None or not spec.kind.name.endswith("MUTATION"):
                    raise ValueError(f"The program has an output of the kind {spec.kind.name}, which is not supported.")
                updates[spec.kind is OutputKind.USER_INPUT_MUTATION, spec.target] = node
                continue
            name = "output" + pytree.keystr(next(paths))
            if not isinstance(node, Node):
                self.structure["leaves"].append(("constant", node))
                continue
            value = node.meta["val"]
            is_tensor = isinstance(value, torch.Tensor)
            if not is_tensor and not isinstance(value, int | torch.SymInt) and not data_symbols(value):
                raise ValueError(f"{name} is computed, but is not a tensor or an integer.")
            self.structure["leaves"].append(("tensor" if is_tensor else "integer", len(self.results)))
            if is_tensor:
                _check_type(name, value)
            self.results.append((name, node))
        self.structure["tree"] = nesting.dumps(tree)
        return updates

    def _sort_arguments(self, program: ExportedProgram, updates: dict[tuple[bool, str], Node]) -> None:
        self.structure["arguments"] = argument_names(program)
        names = (argument + pytree.keystr(path) for argument, path in input_paths(program))
        stored = {**program.constants, **program.state_dict}
        placeholders = program.graph.find_nodes(op="placeholder")
        self.constants: dict[Node, object] = {}
        for spec, node in zip(program.graph_signature.input_specs, placeholders, strict=True):
            is_input = spec.kind is InputKind.USER_INPUT
            name, traced = next(names) if is_input else spec.target or node.name, node.meta.get("val")
            if isinstance(spec.arg, ConstantArgument):
                self.structure["constants"][name] = self.constants[node] = spec.arg.value
                continue
            if not isinstance(traced, torch.Tensor):
                raise ValueError(f"{name} varies but is not a tensor. Pass a number as a tensor with no dimensions.")
            update = updates.get((is_input, node.name if is_input else name))
            value = None if is_input else stored[name].detach()
            if value is not None and value.is_complex() and update is None:
                value = traced = torch.view_as_real(value.resolve_conj())
            if value is not None and fx.is_float8(value.dtype) and update is None:
                value = traced = value.view(torch.uint8)
            _check_type(name, traced)
            if value is not None and value.is_meta:
                raise ValueError(f"{name} is on the meta device, and has no values to export.")
            shape = traced.shape if is_input else ()
            sizes = [self.dimensions.operand(f"{name}.shape[{axis}]", size) for axis, size in enumerate(shape)]
            self.arguments.append(Argument(name, node, value, update, sizes))


def _check_type(name: str, tensor: torch.Tensor) -> None:
    if tensor.dtype not in NAMES or tensor.layout != torch.strided:
        advice = " Pass its two parts, as torch.view_as_real gives them." * tensor.is_complex()
        advice += " Pass its bits, as view(torch.uint8) gives them." * fx.is_float8(tensor.dtype)
        raise ValueError(f"{name} has {tensor.dtype} and {tensor.layout}, which an exported model cannot have.{advice}")
