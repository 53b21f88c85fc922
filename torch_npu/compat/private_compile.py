"""What the compile backend needs from PyTorch that has no public interface. Importing this imports Dynamo."""

import contextlib
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any
from unittest import mock

import sympy
import torch
from torch._decomp import _core_aten_decompositions_post_autograd
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.exc import UserError
from torch._functorch import partitioners
from torch._functorch.aot_autograd import make_boxed_func
from torch._guards import TracingContext
from torch._inductor import config as inductor_config
from torch._ops import OpOverload as AtenOp
from torch._prims.rng_prims import run_and_save_rng_state, run_with_rng_state
from torch._prims_common import is_non_overlapping_and_dense_or_false
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.utils._python_dispatch import TorchDispatchMode as DispatchMode
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves
from torch.utils._sympy.functions import FloorDiv

from torch_npu import _C
from torch_npu.compat.private_resizes import keeping_resizes_whole

__all__ = ["AtenOp", "DispatchMode", "FloorDiv", "UserError"]


def core_decompositions() -> dict[AtenOp, Callable[..., Any]]:
    """Those of ``torch.export``'s table that are for ops which autograd does not take apart."""
    table = _core_aten_decompositions_post_autograd()
    composite = torch._C.DispatchKey.CompositeImplicitAutograd
    return {
        op: rule
        for op, rule in table.items()
        if isinstance(op, AtenOp) and not op.has_kernel_for_dispatch_key(composite)
    }


def schema_of(op: AtenOp) -> torch.FunctionSchema:
    return op._schema


def traced_value(number: Any) -> Any:
    """The value that a possibly symbolic number had while tracing, or None. Unlike ``int()``, it adds no guard."""
    return number.node.hint if isinstance(number, torch.SymInt | torch.SymFloat | torch.SymBool) else number


def expression_of(number: torch.SymInt) -> Any:
    """As a SymPy expression."""
    return number.node.expr


def data_symbols(number: Any) -> set[Any]:
    """The symbols in a possibly symbolic number whose values depend on the data."""
    return (
        set(free_unbacked_symbols(number))
        if isinstance(number, torch.SymInt | torch.SymFloat | torch.SymBool)
        else set()
    )


def range_of(number: int | torch.SymInt) -> tuple[int | None, int | None]:
    """The least and the greatest value that tracing allows it, where there is one."""
    if not isinstance(number, torch.SymInt):
        return number, number
    bounds = number.node.shape_env.bound_sympy(number.node.expr)
    least, most = (int(bound) if isinstance(bound, sympy.Integer) else None for bound in (bounds.lower, bounds.upper))
    return least, most


def is_dense(traced: torch.Tensor) -> bool:
    """Whether the tensor is known to fill its storage from the start, with no gaps."""
    return traced_value(traced.storage_offset()) == 0 and is_non_overlapping_and_dense_or_false(traced)


@contextlib.contextmanager
def fake_tensors() -> Iterator[None]:
    """New tensors have no memory, on any device, and no mode from outside sees them."""
    with _disable_current_modes(), torch._C.DisableTorchFunction(), FakeTensorMode(allow_fallback_kernels=False):
        yield


def never_giving_up() -> contextlib.AbstractContextManager[object]:
    """After a few compilations of one function, Dynamo would leave it to eager mode."""
    return torch._dynamo.config.patch(recompile_limit=1 << 20, accumulated_recompile_limit=1 << 20)  # type: ignore[no-any-return]


def _unchanging_inputs() -> list[int]:
    """The positions of the parameters and buffers, but for those that the graph itself changes."""
    context = TracingContext.try_get()
    metadata = context.fw_metadata if context is not None else None
    if metadata is None:
        return []
    changed = {index for index, facts in enumerate(metadata.input_info) if facts.mutates_data}
    return sorted(set(metadata.static_input_indices) - changed)


def _draw_and_save_state(device: torch.device, op: AtenOp, /, *args: object, **kwargs: object) -> tuple[object, object]:
    return _C.default_generator(device.index).get_state(), op(*args, **kwargs)


def _draw_again(device: torch.device, state: torch.Tensor, op: AtenOp, /, *args: object, **kwargs: object) -> object:
    generator = _C.default_generator(device.index)
    present = generator.get_state()
    generator.set_state(state)
    try:
        return op(*args, **kwargs)
    finally:
        generator.set_state(present)


def _replay_draws_on_the_npu(module: GraphModule) -> None:
    """Checkpointing repeats a random op through two wrappers, which know only PyTorch's own devices."""
    for node in module.graph.nodes:
        if node.target is run_and_save_rng_state:
            replacement, draws = _draw_and_save_state, [user for user in node.users if user.args[1] == 1]
        elif node.target is run_with_rng_state:
            replacement, draws = _draw_again, [node]  # type: ignore[assignment]
        else:
            continue
        # The wrapper has no traced value, but those who take its results do.
        near = [*draws, *(user for draw in draws for user in draw.users), *node.all_input_nodes]
        values = tree_leaves([other.meta.get("val") for other in near])
        devices = [node.kwargs.get("device"), *(value.device for value in values if isinstance(value, torch.Tensor))]
        if device := next((each for each in devices if isinstance(each, torch.device) and each.type == "npu"), None):
            if device.index is None:
                device = torch.device("npu", torch.accelerator.current_device_index())
            node.target, node.args = replacement, (device, *node.args)


def _split_keeping_draws(joint: GraphModule, inputs: object, **options: Any) -> tuple[GraphModule, GraphModule]:
    """The default split copies a node to each pass that has its inputs. An unused draw would then be made twice."""
    in_forward, in_backward = partitioners._must_be_in_forward, partitioners._must_be_in_backward

    def draws_once(node: Node) -> bool:
        is_seeded = isinstance(node.target, AtenOp) and torch.Tag.nondeterministic_seeded in node.target.tags
        return is_seeded and not partitioners.must_recompute(node)

    def stays_in_forward(node: Node) -> bool:
        return in_forward(node) or (draws_once(node) and partitioners._has_tag_is_forward(node))

    def stays_in_backward(node: Node) -> bool:
        return in_backward(node) or (draws_once(node) and not partitioners._has_tag_is_forward(node))

    # It knows an op with several results only by their uses.
    for node in [node for node in joint.graph.nodes if not node.users and isinstance(node.meta.get("val"), tuple)]:
        with joint.graph.inserting_after(node):
            joint.graph.call_function(operator.getitem, (node, 0)).meta = node.meta | {"val": node.meta["val"][0]}
    with mock.patch.multiple(
        partitioners, _must_be_in_forward=stays_in_forward, _must_be_in_backward=stays_in_backward
    ):
        return partitioners.default_partition(joint, inputs, **options)


def through_aot_autograd(
    module: GraphModule,
    example_inputs: Sequence[object],
    compile_aten_graph: Callable[[GraphModule, str, list[int]], Callable[..., Any]],
    decompositions: Mapping[Any, Callable[..., Any]] | None = None,
) -> Callable[..., Any]:
    """Calls ``compile_aten_graph`` with each functional ATen graph, its kind, and the positions of its weights.

    Weights are named only for inference: in training they change with every step.
    """

    def compiler(kind: str) -> Callable[[GraphModule, object], Callable[..., Any]]:
        def compile_kind(graph: GraphModule, _inputs: object) -> Callable[..., Any]:
            _replay_draws_on_the_npu(graph)
            count = len(graph.graph.find_nodes(op="placeholder"))
            weights = [index for index in _unchanging_inputs() if index < count] if kind == "inference" else []
            return make_boxed_func(compile_aten_graph(graph, kind, weights))

        return compile_kind

    backend = aot_autograd(
        partition_fn=_split_keeping_draws,
        fw_compiler=compiler("forward"),
        bw_compiler=compiler("backward"),
        inference_compiler=compiler("inference"),
        keep_inference_input_mutations=True,
        decompositions=dict(decompositions or {}),
    )
    # Despite its owner, this setting is what stops FX from removing a draw whose result is unused.
    with inductor_config.patch(fallback_random=True), keeping_resizes_whole():
        return backend(module, example_inputs)
