"""The three runs of a comparison."""

import contextlib
import contextvars
import copy
import tempfile
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import OutputKind
from torch.fx import GraphModule
from torch.overrides import TorchFunctionMode

from torch_npu import npu
from torch_npu._source import innermost
from torch_npu.comparison.locating import EagerTrace, GraphCall, first_divergence
from torch_npu.comparison.result import Divergence
from torch_npu.comparison.tolerance import Tolerance
from torch_npu.compat.private_compile import never_giving_up, through_aot_autograd
from torch_npu.compat.private_export import decomposed, exported_graph, whole_stack_traces
from torch_npu.compiler import fx
from torch_npu.compiler.decompositions import for_compile, for_export
from torch_npu.compiler.options import Options
from torch_npu.compiler.partition import partition
from torch_npu.compiler.streams import compile_on_streams
from torch_npu.deploy.api import export, load
from torch_npu.deploy.source_program import UnsupportedOps

_calls: contextvars.ContextVar[list[GraphCall]] = contextvars.ContextVar("calls")


def _compile_and_watch(module: GraphModule, kind: str, weights: list[int]) -> Callable[..., Any]:
    compiled = partition(module, kind, weights, Options())

    def run(*inputs: object) -> Any:
        _calls.get().append(GraphCall(module, weights, inputs, npu.get_rng_state()))
        return compiled(*inputs)

    return run


def _watching_backend(module: GraphModule, example_inputs: Sequence[object]) -> Callable[..., Any]:
    def compile_piece(piece: GraphModule, inputs: Sequence[object]) -> Callable[..., Any]:
        return through_aot_autograd(piece, inputs, _compile_and_watch, for_compile())

    return compile_on_streams(module, example_inputs, compile_piece)


class _NotExported(Exception):
    """It names the function that raised its cause."""

    def divergence(self) -> Divergence:
        cause = self.__cause__
        assert cause is not None
        if isinstance(cause, UnsupportedOps):
            node, reason = cause.problems[0]
            return Divergence(
                f"{self} refuses it, as {reason}", *fx.source_of(node), node=node.name, op=str(node.target)
            )
        place = innermost((frame.filename, frame.lineno) for frame in traceback.extract_tb(cause.__traceback__))
        summary = str(cause).strip().partition("\n")[0]
        return Divergence(f"{self} raised {type(cause).__name__}: {summary}", *place, node="", op="")


@contextlib.contextmanager
def _as_step(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise _NotExported(name) from error


class _Function(torch.nn.Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self._function = function

    def forward(self, *args: object, **kwargs: object) -> Any:
        return self._function(*args, **kwargs)


class _CopyingAnyTensor(TorchFunctionMode):
    """``deepcopy`` refuses a tensor that has a history."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.Tensor.__deepcopy__ and not args[0].is_leaf:
            return args[0].detach().clone()
        return func(*args, **(kwargs or {}))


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
            npu.manual_seed_all(npu.initial_seed())  # A file starts at the first of a seed's numbers.
            with _CopyingAnyTensor():
                copies = copy.deepcopy((self.model, self.args, self.kwargs))
            yield copies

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
        def run(model: Any, args: tuple[object, ...], kwargs: dict[str, object]) -> object:
            with never_giving_up():
                compiled = torch.compile(model, backend=_watching_backend, isolate_recompiles=True)  # type: ignore[call-overload]
                return compiled(*args, **kwargs)

        return self._check(run)

    def check_exported(self, dynamic_shapes: Any) -> Divergence | None:
        """The graph goes first, as its nodes can be watched. Only a file that is written and run shows agreement."""
        programs: list[ExportedProgram] = []
        flat: list[ExportedProgram] = []

        def run_graph(model: Any, args: tuple[object, ...], kwargs: dict[str, object]) -> list[object]:
            module = model if isinstance(model, torch.nn.Module) else _Function(model)
            with _as_step("torch.export"), whole_stack_traces():
                programs.append(torch.export.export(module, args, kwargs, dynamic_shapes=dynamic_shapes))
            with _as_step("torch_npu.export"):
                flat.append(program := decomposed(programs[0], for_export(programs[0])))
            graph, weights, inputs = exported_graph(program, args, kwargs)
            results = _compile_and_watch(graph, "inference", weights)(*inputs)
            pairs = zip(results, program.graph_signature.output_specs, strict=True)
            return [result for result, spec in pairs if spec.kind is OutputKind.USER_OUTPUT]

        def run_file(_model: Any, args: tuple[object, ...], kwargs: dict[str, object]) -> object:
            with tempfile.TemporaryDirectory() as folder, _as_step("torch_npu.export"):
                export(programs[0], Path(folder) / "model.npu")
                loaded = load(Path(folder) / "model.npu")
            with _as_step("the loaded file"):
                loaded.reset(npu.initial_seed())
                for node in filter(fx.is_random, flat[0].graph.nodes):
                    if (drawn := fx.tensors_of(node)) and drawn[0].is_cpu:
                        raise ValueError(f"it cannot draw the CPU's random numbers, as {fx.source_of(node)} does")
                return loaded(*args, **kwargs)

        try:
            return self._check(run_graph) or self._check(run_file)
        except _NotExported as failure:
            return failure.divergence()
