"""A program as the commands that a target would run, compiled once for each set of limits."""

import math
import os
import re
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import torch
from torch.fx import Node

from torch_npu._C import deploy, timing
from torch_npu._files import drafts
from torch_npu.compiler import fx
from torch_npu.compiler.capability import Capabilities, Role
from torch_npu.compiler.fx import tensors_of
from torch_npu.compiler.partition import Partition
from torch_npu.compiler.region import record_region
from torch_npu.reporting.entries import Refusal
from torch_npu.timing.capture import Captured
from torch_npu.timing.file_stages import example_dimensions, guesses, largest_stages
from torch_npu.timing.places import Format1Places, Place, Places

_PRODUCTS = re.compile(r"\b(add|b|badd|_int_)?mm|convolution|attention")
_UNBOUNDED = 1 << 48


@dataclass
class Launch:
    workload: timing.Workload
    places: Places


@dataclass
class Transfer:
    size_bytes: int
    place: Place


@dataclass
class Commands:
    commands: list[Launch | Transfer]
    fallbacks: list[Refusal]
    device_ops: int
    memory_bytes: int  # Of its inputs, its weights and its largest arena.
    has_products: bool = False
    dimensions: dict[str, int] = field(default_factory=dict)  # Of a file, by name.
    # A file is never split, so it keeps the ops that the target lacks. Each reason, and where it first applies.
    shortfalls: dict[str, Place] = field(default_factory=dict)
    assumed: tuple[str, ...] = ()  # Those of the dimensions that nobody chose.
    guesses: tuple[str, ...] = ()  # Sentences on what the data decides.


class Job(Protocol):
    def commands(self, target: timing.Target) -> Commands: ...


def _place_of(node: Node) -> Place:
    _, op, layer, *_ = fx.source_entry(node)
    return Place(layer, op.partition(".")[0] * fx.has_lowering(node), fx.source_of(node))


class GraphJob:
    def __init__(self, captured: Captured, precision: torch.dtype | None) -> None:
        self._captured = captured
        self._precision = precision
        self._default_dtype = torch.get_default_dtype()
        self._by_limits: dict[object, Commands] = {}

    def commands(self, target: timing.Target) -> Commands:
        limits = (target.name, target.dtypes, *target.unsupported_ops) if target.has_limits else None
        if limits not in self._by_limits:
            self._by_limits[limits] = self._compile(target)
        return self._by_limits[limits]

    def _size_bytes(self, node: Node) -> int:
        def element_bytes(tensor: torch.Tensor) -> int:
            narrows = self._precision is not None and tensor.is_floating_point()
            return min(tensor.itemsize, self._precision.itemsize) if self._precision and narrows else tensor.itemsize

        return sum(tensor.numel() * element_bytes(tensor) for tensor in tensors_of(node))

    def _compile(self, target: timing.Target) -> Commands:
        graph = self._captured.graph
        capabilities = Capabilities(graph, self._captured.weights, target, self._precision, home="meta")
        plan = Partition(capabilities.roles)
        commands: list[Launch | Transfer] = []
        crossed: set[Node] = set()
        for step, inputs in zip(plan.steps, plan.inputs, strict=True):
            # The inputs start on the device, and the outputs end there.
            is_on_host = isinstance(step, Node) and step in capabilities.refusals
            if is_on_host or isinstance(step, set) or step.op == "output":
                for node in plan.ordered(inputs - crossed):
                    if (node.op == "call_function" and plan.roles[node] is Role.EAGER) != is_on_host:
                        crossed.add(node)
                        commands.append(Transfer(self._size_bytes(node), _place_of(node)))
            if isinstance(step, set) and (outputs := plan.ordered(step & plan.needed)):
                nodes = plan.ordered(step | plan.free_nodes_for(step))
                commands.append(self._launch(plan.ordered(inputs), nodes, outputs))
        fallbacks = [
            Refusal(capabilities.refusals[node], *fx.source_of(node), op=str(node.target))
            for node in plan.ordered(capabilities.refusals)
        ]
        arenas = [command.workload.arena_bytes for command in commands if isinstance(command, Launch)]
        memory_bytes = sum(map(self._size_bytes, graph.find_nodes(op="placeholder"))) + max(arenas, default=0)
        compiled = [node for node, role in plan.roles.items() if role is Role.COMPILED]
        has_products = any(_PRODUCTS.search(str(x.target)) and tensors_of(x)[0].numel() for x in compiled)
        return Commands(commands, fallbacks, len(compiled), memory_bytes, has_products)

    def _launch(self, inputs: list[Node], nodes: list[Node], outputs: list[Node]) -> Launch:
        given = tuple(node.meta["val"] for node in inputs)
        importer = fx.Importer(self._default_dtype)
        fx.declare_inputs(importer, inputs, given, self._captured.weights)
        executable = record_region(importer, nodes, outputs).compile(set(), None, [])[0]
        return Launch(timing.Workload(executable, given, self._precision), Places(executable))


class FileJob:
    """A ``.npu`` file, at the sizes of ``shapes`` or else at those that it was exported with."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        shapes: list[torch.Size],
        precision: torch.dtype | None,
        entry_name: object = None,
    ) -> None:
        with drafts.naming(path):
            model = deploy.read_model(os.fsencode(path))
        entry = _entry(model["entries"], entry_name, path)
        sizes = _dimensions(entry, shapes) if shapes else example_dimensions(entry)
        stages = largest_stages(entry, sizes)
        if stages is None:
            raise ValueError(f"{os.fspath(path)} has no program for the shapes {[list(shape) for shape in shapes]}")
        stored_bytes = sum(blob["size_bytes"] for blob in model["weights"] + model["states"])
        stored_bytes += sum(weight["program"]["arguments"][-1]["size_bytes"] for weight in model["derived"])
        places = Format1Places if model["format_version"] == 1 else Places
        self._launches = [
            Launch(timing.Workload(x.executable, x.facts, precision), places(x.executable)) for x in stages
        ]
        self._commands = Commands(
            [*self._launches],
            [],
            sum(len(stage.executable.origins) for stage in stages),
            stored_bytes + max(launch.workload.arena_bytes for launch in self._launches),
            dimensions={each["name"]: value for each, value in zip(entry["dimensions"], sizes, strict=True)},
            guesses=guesses(entry, stages),
        )

    def commands(self, target: timing.Target) -> Commands:
        shortfalls: dict[str, Place] = {}
        for launch in self._launches:
            for instruction, op, reason in launch.workload.shortfalls(target):
                if reason not in shortfalls:
                    shortfalls[reason] = launch.places.of_op(instruction, op)
        return replace(self._commands, shortfalls=shortfalls)


def _entry(entries: list[dict[str, Any]], name: object, path: str | os.PathLike[str]) -> dict[str, Any]:
    chosen = [entry for entry in entries if name is None or name == entry["name"]]
    if len(chosen) == 1:
        return chosen[0]
    problem = "has several entries" if name is None else f"has no entry {name!r}"
    names = ", ".join(entry["name"] for entry in entries)
    raise ValueError(f"{os.fspath(path)} {problem}. Give entry= or --entry one of these: {names}.")


def _dimensions(model: dict[str, Any], shapes: list[torch.Size]) -> list[int]:
    if len(shapes) != len(model["inputs"]):
        raise ValueError(f"The model has {len(model['inputs'])} inputs, but {len(shapes)} shapes were given.")
    values = [dimension["least"] for dimension in model["dimensions"]]
    for declared, shape in zip(model["inputs"], shapes, strict=True):
        for extent, size in zip(declared["sizes"], shape, strict=False):
            if extent["dimension"] >= 0:
                values[extent["dimension"]] = (size - extent["offset"]) // extent["scale"]
    is_in_range = [
        each["least"] <= value <= each["most"] for each, value in zip(model["dimensions"], values, strict=True)
    ]
    for declared, shape in zip(model["inputs"], shapes, strict=True):
        sizes = [
            x["offset"]
            if x["dimension"] < 0
            else x["scale"] * values[x["dimension"]] + x["offset"]
            if is_in_range[x["dimension"]]
            else math.nan
            for x in declared["sizes"]
        ]
        if sizes != list(shape):
            raise ValueError(
                f"The input {declared['name']!r} cannot have the shape {list(shape)}. "
                f"It takes {_declared_shape(declared['sizes'], model['dimensions'])}."
            )
    return values


def _declared_shape(extents: list[dict[str, int]], dimensions: list[dict[str, Any]]) -> str:
    sizes, ranges = [], {}
    for extent in extents:
        if extent["dimension"] < 0:
            sizes.append(str(extent["offset"]))
            continue
        name, least, most = (dimensions[extent["dimension"]][key] for key in ("name", "least", "most"))
        scale = f"{extent['scale']}*" * (extent["scale"] != 1)
        sizes.append(scale + name + f"{extent['offset']:+}" * bool(extent["offset"]))
        ranges[name] = f", with {name} from {least} " + (f"to {most}" if most < _UNBOUNDED else "up")
    return f"[{', '.join(sizes)}]" + "".join(ranges.values())
