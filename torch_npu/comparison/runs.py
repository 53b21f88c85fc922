"""The three runs of a comparison."""

import contextlib
import contextvars
import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.export.graph_signature import OutputKind
from torch.fx import GraphModule

from torch_npu import npu
from torch_npu.comparison.locating import EagerTrace, GraphCall, first_divergence
from torch_npu.comparison.result import Divergence
from torch_npu.comparison.tolerance import Tolerance
from torch_npu.compat.private_compile import exported_graph, through_aot_autograd, whole_stack_traces
from torch_npu.compiler.options import Options
from torch_npu.compiler.partition import partition

_calls: contextvars.ContextVar[list[GraphCall]] = contextvars.ContextVar("calls")


def _compile_and_watch(module: GraphModule, kind: str, weights: list[int]) -> Callable[..., Any]:
    compiled = partition(module, kind, weights, Options())

    def run(*inputs: object) -> Any:
        _calls.get().append(GraphCall(module, weights, inputs, npu.get_rng_state()))
        return compiled(*inputs)

    return run


# One function for all comparisons, since Dynamo keeps only a few compilations of a frame.
def _watching_backend(module: GraphModule, example_inputs: Sequence[object]) -> Callable[..., Any]:
    return through_aot_autograd(module, example_inputs, _compile_and_watch)


class _Function(torch.nn.Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.forward = function


@dataclass
class Experiment:
    model: Callable[..., Any]
    args: tuple[object, ...]
    kwargs: dict[str, object]
    tolerance: Tolerance

    def __post_init__(self) -> None:
        with self._afresh() as (model, args, kwargs):
            self._expected = model(*args, **kwargs)

    @contextlib.contextmanager
    def _afresh(self) -> Iterator[tuple[Any, tuple[object, ...], dict[str, object]]]:
        with torch.no_grad(), torch.random.fork_rng(range(npu.device_count()), device_type="npu"):
            yield copy.deepcopy((self.model, self.args, self.kwargs))

    def _check(self, run: Callable[..., object]) -> Divergence | None:
        calls: list[GraphCall] = []
        token = _calls.set(calls)
        try:
            with self._afresh() as copies:
                difference = self.tolerance.difference(run(*copies), self._expected)
        finally:
            _calls.reset(token)
        if difference is None:
            return None
        with self._afresh() as (model, args, kwargs):
            with EagerTrace() as trace:
                model(*args, **kwargs)
            return first_divergence(calls, trace, self.tolerance) or Divergence(difference, "", 0, node="", op="")

    def check_compiled(self) -> Divergence | None:
        return self._check(lambda model, args, kwargs: torch.compile(model, backend=_watching_backend)(*args, **kwargs))

    def check_exported(self, dynamic_shapes: Any) -> Divergence | None:
        def run(model: Any, args: tuple[object, ...], kwargs: dict[str, object]) -> list[object]:
            module = model if isinstance(model, torch.nn.Module) else _Function(model)
            with whole_stack_traces():
                program = torch.export.export(module, args, kwargs, dynamic_shapes=dynamic_shapes)
            program = program.run_decompositions({})
            graph, weights, inputs = exported_graph(program, args, kwargs)
            results = _compile_and_watch(graph, "inference", weights)(*inputs)
            pairs = zip(results, program.graph_signature.output_specs, strict=True)
            return [result for result, spec in pairs if spec.kind is OutputKind.USER_OUTPUT]

        return self._check(run)
