"""An ``.onnx`` file as the commands that a target would run. Its nodes' names are the layers."""

import itertools
import json
import os
from typing import Any

import torch

from torch_npu._C import compiler, timing
from torch_npu._C import onnx as native
from torch_npu._sizes import examples
from torch_npu._sizes.bounds import Ranges
from torch_npu._source import Source
from torch_npu.onnx.placement import Placement
from torch_npu.onnx.reading import graphs, native_graph, tensors
from torch_npu.onnx.source_model import SourceModel, describe
from torch_npu.reporting.entries import Refusal
from torch_npu.timing import targets
from torch_npu.timing.jobs import Commands, Launch, Transfer
from torch_npu.timing.places import Place, Places

_MAX_PIECES = 16
_FLOATS = (torch.float64, torch.float32, torch.float16, torch.bfloat16)


class OnnxJob:
    """A dimension that has a range is priced at its upper bound."""

    def __init__(self, source: SourceModel, precision: torch.dtype | None) -> None:
        source.check_sound()
        self._source, self._precision = source, precision
        ranges, _ = examples.find(source.dimensions, lambda x: source.survey(x, whole=False), at_most=True)
        self._ranges: Ranges = {name: (size, size, size) for name, (_, _, size) in ranges.items()}
        self._initializers = {tensor.name: tensor for tensor in source.model.graph.initializer}
        self._by_limits: dict[object, Commands] = {}

    def commands(self, target: timing.Target) -> Commands:
        limits = (target.name, target.dtypes, *target.unsupported_ops) if target.has_limits else None
        if limits not in self._by_limits:
            self._by_limits[limits] = self._compile(target)
        return self._by_limits[limits]

    def _as_converted(self, target: timing.Target) -> timing.Target:
        """With a precision, a target that computes in it takes the wider floats too."""
        dtypes = json.loads(target.json).get("dtypes")
        if self._precision is None or dtypes is None or str(self._precision).removeprefix("torch.") not in dtypes:
            return target
        wider = [str(each).removeprefix("torch.") for each in _FLOATS if each.itemsize > self._precision.itemsize]
        return targets.changed(target, {"dtypes": list(dict.fromkeys([*dtypes, *wider]))})

    def _compile(self, target: timing.Target) -> Commands:
        source = self._source
        verdicts = source.survey(self._ranges, self._as_converted(target), whole=False)
        declared = native_graph.declared_values(source.model.graph)
        plan = Placement(source.graph, source.nodes, declared, verdicts, self._ranges, set(), target, takes_all=True)
        on_host = [index for index, reason in enumerate(plan.reasons) if reason]
        to_host = {name for index in on_host for name in plan.reads[index]}
        inputs = [value.name for value in graphs.fed_inputs(source.model.graph)]
        commands: list[Launch | Transfer] = [self._transfer(plan, name) for name in inputs if name in to_host]
        from_host = dict.fromkeys(name for index in on_host for name in source.nodes[index].output)
        for region in plan.regions:
            commands += [self._transfer(plan, name) for name in region.inputs if from_host.pop(name, 0) is None]
            commands += [self._launch(plan, region)] if region.outputs else []
            commands += [self._transfer(plan, name) for name in region.outputs if name in to_host]
        commands += [self._transfer(plan, value.name) for value in source.model.graph.output if value.name in from_host]
        arenas = [command.workload.arena_bytes for command in commands if isinstance(command, Launch)]
        memory_bytes = sum(map(tensors.stored_bytes, self._initializers.values())) + max(arenas, default=0)
        return Commands(
            commands,
            [self._fallback(plan, index) for index in on_host],
            sum(not verdict.refusal and not verdict.is_folded for verdict in verdicts),
            memory_bytes,
            dimensions={name: size for name, (size, _, _) in self._ranges.items()},
            assumed=tuple(dimension.name for dimension in source.dimensions if dimension.most is None),
        )

    def _line(self, index: int) -> Source:
        """A node's place in the graph, from 1, stands for its line."""
        return Source(os.fspath(self._source.path), index + 1)

    def _fallback(self, plan: Placement, index: int) -> Refusal:
        entry = Refusal(
            plan.reasons[index], "", 0, op=describe(plan.nodes[index])
        )  # Or it would read the file as text.
        entry.filename, entry.lineno = self._line(index)
        return entry

    def _named(self, plan: Placement, index: int) -> tuple[str, str, str, str, int]:
        """An op in pieces is recorded at the last of them, but goes by its product, if it has one."""
        idiom, pieces = plan.verdicts[index].idiom, [index]
        for piece in itertools.islice(pieces, _MAX_PIECES if idiom else 0):
            makers = (plan.makers[name] for name in plan.reads[piece] if name in plan.makers)
            pieces += [maker for maker in makers if plan.verdicts[maker].idiom == idiom]
        main = next((piece for piece in pieces if plan.verdicts[piece].multiply_adds), index)
        return plan.nodes[main].name, idiom or plan.nodes[main].op_type, plan.nodes[main].name, *self._line(main)

    def _unpriced(self, what: str) -> ValueError:
        return ValueError(
            f"The size of {what} is not known until {self._source.path} runs, and an estimate has no data. "
            "Run it with torch_npu.onnx.add_provider, and read torch_npu.stats() instead."
        )

    def _value(self, plan: Placement, name: str) -> native_graph.Value:
        element, shape = plan.known(name)
        if shape is None:
            maker = f", from {describe(plan.nodes[plan.makers[name]])}," if name in plan.makers else ""
            raise self._unpriced(f"{name!r}{maker}")
        return name, element, list(shape)

    def _transfer(self, plan: Placement, name: str) -> Transfer:
        element, size_bytes = self._value(plan, name)[1], plan.known(name).size_bytes or 0
        if self._precision is not None and "float" in (tensors.dtype_name(element) or ""):
            size_bytes = min(size_bytes, size_bytes * self._precision.itemsize // (tensors.size_bytes(element, 1) or 1))
        if (index := plan.makers.get(name)) is None:
            return Transfer(size_bytes, Place(name))
        return Transfer(size_bytes, Place(plan.nodes[index].name, plan.nodes[index].op_type, self._line(index)))

    def _launch(self, plan: Placement, region: native.Region) -> Launch:
        """Arithmetic on sizes is done again in each region that needs it."""
        members, waiting = set(region.nodes), list(region.inputs)
        while waiting:
            index = plan.makers.get(waiting.pop())
            if index is not None and index not in members and plan.verdicts[index].is_folded:
                members.add(index)
                waiting += plan.reads[index]
        order = sorted(members)
        if (needy := next((index for index in order if plan.verdicts[index].needs), None)) is not None:
            raise self._unpriced(f"the result of {describe(plan.nodes[needy])}")
        outer = dict.fromkeys(x for index in order for x in plan.reads[index] if plan.makers.get(x) not in members)
        graph = self._source.translator.part(
            [self._value(plan, name) for name in outer if name not in self._initializers],
            [(name, plan.known(name).element, None) for name in region.outputs],
            [],
            [self._initializers[name] for name in outer if name in self._initializers],
            [plan.nodes[index] for index in order],
        )
        try:
            executable = native.import_graph(graph, {}).compile(set(), None, [])[0]
        except compiler.Refusal as refusal:
            raise ValueError(f"{self._source.path} cannot be compiled: {refusal}") from None
        named = [self._named(plan, index) for index in order]
        executable.sources = [*named, *executable.sources[len(named) :]]
        return Launch(timing.Workload(executable, [], self._precision), Places(executable))


def job_of_file(
    path: str | os.PathLike[str], args: tuple[Any, ...], kwargs: dict[str, Any], precision: torch.dtype | None
) -> OnnxJob:
    named = {name: value for name, value in kwargs.items() if value is not None}
    bounds = named.pop("dimensions", None)
    if "entry" in named and isinstance(named["entry"], str):
        raise ValueError("only a .npu file has entries")
    if not all(hasattr(each, "shape") for each in (*args, *named.values())):
        raise TypeError("An .onnx file takes its inputs as tensors or arrays, or else the keyword dimensions.")
    shapes: dict[Any, Any] = {key: tuple(each.shape) for key, each in (*enumerate(args), *named.items())}
    return OnnxJob(SourceModel(path, bounds, shapes), precision)
