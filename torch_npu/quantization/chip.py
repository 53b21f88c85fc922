"""What a target allows a quantised program."""

import json
import os
import tempfile

import torch
from torch.export import ExportedProgram
from torch.fx import Graph, Node

from torch_npu.compat.private_isolation import alone
from torch_npu.compiler import fx
from torch_npu.compiler.capability import Capabilities
from torch_npu.deploy.api import export
from torch_npu.timing import targets
from torch_npu.timing.capture import capture
from torch_npu.timing.jobs import FileJob, GraphJob, Job
from torch_npu.timing.result import Estimate, Unrunnable

_MOST_LISTED = 8


class Chip:
    """With no target, anything is allowed, and costs are those of the process's own target."""

    def __init__(self, target: targets.TargetLike) -> None:
        self.is_given = target is not None
        self.target = targets.resolve(target)
        self.has_limits = self.is_given and self.target.has_limits
        self.name = self.target.name
        dtypes = json.loads(self.target.json).get("dtypes") if self.is_given else None
        self._lacks = set(self.target.unsupported_ops) if self.is_given else set()
        self.can_gather = "gather" not in self._lacks
        # The type of what is not in codes. None on a chip that has only integers.
        names = ["float32"] if dtypes is None else dtypes
        self.floats: torch.dtype | None = next((getattr(torch, x) for x in ("float32", "float16") if x in names), None)
        if dtypes is not None and not {"int8", "uint8"} <= set(dtypes):
            raise ValueError(
                f"{self.name} does not compute in both int8 and uint8, so nothing can be quantised for it."
            )

    @property
    def has_float32(self) -> bool:
        return self.floats == torch.float32

    def lacking(self, graph: Graph) -> list[Node]:
        """The ops that it could not run in any type."""
        if not self._lacks:
            return []
        nodes = [node for node in graph.nodes if fx.has_lowering(node) and fx.tensors_of(node)]
        reasons = fx.refusals(nodes, (), self.target, torch.int8)
        return [node for node in nodes if reasons.get(node, "").rpartition(" has no ")[2] in self._lacks]

    def refusal(self, problems: list[str]) -> ValueError:
        lines = list(dict.fromkeys(problems))
        more = [f"and {len(lines) - _MOST_LISTED} more"] * (len(lines) > _MOST_LISTED)
        return ValueError(
            "\n  ".join([f"The program cannot be quantised for {self.name}:", *lines[:_MOST_LISTED], *more])
        )

    def check(self, program: ExportedProgram) -> None:
        """Raises unless all of the program runs on the chip."""
        if self.has_limits:
            alone(lambda: self._check(program))

    def _check(self, program: ExportedProgram) -> None:
        if _depends_on_data(program):
            with tempfile.TemporaryDirectory() as folder:
                export(program, path := os.path.join(folder, "model.npu"))
                return self.check_job(FileJob(path, [], None))
        captured = capture(program, *program.example_inputs)
        refusals = Capabilities(captured.graph, captured.weights, self.target, home="meta").refusals
        if refusals:
            raise self.refusal([f"{place_of(node)}: {reason}" for node, reason in refusals.items()])
        self.check_job(GraphJob(captured, None))

    def check_job(self, job: Job) -> None:
        commands = job.commands(self.target)
        problems = [f"{each.op}: {each.reason}" for each in commands.fallbacks]
        if problems := problems + [f"{place}: {reason}" for reason, place in commands.shortfalls.items()]:
            raise self.refusal(problems)
        try:
            Estimate(job, self.target)
        except Unrunnable as error:
            raise self.refusal([str(error).partition(" To price")[0]]) from None


def _depends_on_data(program: ExportedProgram) -> bool:
    """In its path or its sizes. Only its file can then be priced."""
    return any(node.op == "get_attr" or node.meta.get("unbacked_bindings") for node in program.graph.nodes)


def place_of(node: Node) -> str:
    layer = fx.source_entry(node).module_path
    return f"{node.target}{f' in {layer}' * bool(layer)} at {fx.source_of(node)}"
