"""What the compile backend needs from PyTorch that has no public interface. Importing this imports Dynamo."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func
from torch._guards import TracingContext
from torch._ops import OpOverload as AtenOp
from torch._prims_common import is_non_overlapping_and_dense_or_false
from torch.fx import GraphModule

__all__ = ["AtenOp", "is_dense", "schema_of", "through_aot_autograd", "traced_value"]


def schema_of(op: AtenOp) -> torch.FunctionSchema:
    return op._schema


def traced_value(number: Any) -> Any:
    """The value that a possibly symbolic number had while tracing, or None. Unlike ``int()``, it adds no guard."""
    return number.node.hint if isinstance(number, torch.SymInt | torch.SymFloat | torch.SymBool) else number


def is_dense(traced: torch.Tensor) -> bool:
    """Whether the tensor is known to fill its storage from the start, with no gaps."""
    return traced_value(traced.storage_offset()) == 0 and is_non_overlapping_and_dense_or_false(traced)


def _unchanging_inputs() -> list[int]:
    """The positions of the parameters and buffers, but for those that the graph itself changes."""
    context = TracingContext.try_get()
    metadata = context.fw_metadata if context is not None else None
    if metadata is None:
        return []
    return sorted(set(metadata.static_input_indices) - set(metadata.mutated_inp_runtime_indices))


def through_aot_autograd(
    module: GraphModule,
    example_inputs: Sequence[object],
    compile_aten_graph: Callable[[GraphModule, list[int]], Callable[..., Any]],
) -> Callable[..., Any]:
    """Calls ``compile_aten_graph`` with each functional ATen graph and the positions of its weights.

    Weights are named only for inference: in training they change with every step.
    """

    def for_training(graph: GraphModule, _inputs: object) -> Callable[..., Any]:
        return make_boxed_func(compile_aten_graph(graph, []))

    def for_inference(graph: GraphModule, _inputs: object) -> Callable[..., Any]:
        count = len(graph.graph.find_nodes(op="placeholder"))
        return make_boxed_func(compile_aten_graph(graph, [index for index in _unchanging_inputs() if index < count]))

    return aot_autograd(fw_compiler=for_training, inference_compiler=for_inference)(module, example_inputs)
