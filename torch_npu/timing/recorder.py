"""Writes the ATen ops that run on meta tensors into a graph. It takes a tenth of the time of an export."""

import functools
import math
import operator
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch
from torch.fx import Graph, Node, map_arg
from torch.fx.node import map_aggregate

from torch_npu._source import Source, behind
from torch_npu.compat.private_capture import call_functionalized, generic_kernel
from torch_npu.compat.private_compile import AtenOp
from torch_npu.compat.private_isolation import HostDraws, ThreadDispatchMode
from torch_npu.compat.private_torch import pytree
from torch_npu.compiler import custom_ops, decompositions, fx

_aten = torch.ops.aten
_IDENTITIES = (_aten.detach.default, _aten.lift_fresh.default, _aten.alias.default)
_CHECKS = (_aten._assert_tensor_metadata.default, _aten._assert_async.default, _aten._assert_async.msg)


@functools.cache
def _standard_decompositions() -> dict[Any, Callable[..., Any]]:
    # The NPU draws these in place, as eager ops between regions. All cost about what a compiled Bernoulli draw does.
    draws = (_aten.bernoulli.p, _aten.uniform.default, _aten.normal_functional.default)
    return decompositions.for_export() | dict.fromkeys(draws, lambda x, *_, **__: torch.full_like(x, 0.5).bernoulli())


def _needs_data() -> ValueError:
    return ValueError(
        f"The program reads a tensor's value at {behind(sys._getframe())}, and an estimate has no data. "
        "Run it on the NPU and read torch_npu.stats() instead."
    )


def _layout(tensor: torch.Tensor) -> Any:
    return tuple(tensor.shape), tensor.stride(), tensor.dtype


def _only_moves(op: AtenOp, args: Any, kwargs: dict[str, Any]) -> bool:
    return op is _aten._to_copy.default and "device" in kwargs and kwargs.get("dtype") in (None, args[0].dtype)


class Recorder(ThreadDispatchMode):
    """Ops on CPU tensors alone are run, and their results are inputs."""

    def __init__(self) -> None:
        super().__init__()
        self.graph = Graph()
        self.weights: dict[Node, torch.Tensor] = {}  # The inputs that stay the same, with their real tensors.
        self.place: tuple[str, str] | None = None  # The layer and the stack trace, if not those of the callers.
        self.conditions: list[torch.Tensor] = []  # What an exported program asserts, and so its file computes.
        self._nodes: dict[int, tuple[torch.Tensor, Node]] = {}  # By id. Holding the tensor keeps that unique.
        self._layers: dict[torch.nn.Module, str] = {}
        self._results: dict[object, list[Any]] = {}
        self._decomposing: set[AtenOp] = set()
        self._buffers: set[int] = set()
        self._custom_ops = custom_ops.functions()
        self._host = HostDraws()

    def add_input(self, real: torch.Tensor, is_weight: bool) -> Node:
        if real.layout != torch.strided or real.is_nested:
            raise ValueError(f"An estimate takes plain strided tensors, not a {real.layout} or nested one.")
        node = self.graph.create_node("placeholder", "input")
        self._bind(node, torch.empty_strided(real.shape, real.stride(), dtype=real.dtype, device="meta"))
        if is_weight:
            self.weights[node] = real
        return node

    def node_of(self, tensor: torch.Tensor) -> Node:
        """A matrix that the host made may be an input, whose layers must not be folded away as constant."""
        if id(tensor) not in self._nodes:
            self._nodes[id(tensor)] = tensor, self.add_input(tensor, is_weight=tensor.dim() < 2)
        return self._nodes[id(tensor)][1]

    def is_weight(self, tensor: torch.Tensor) -> bool:
        """Whether it belongs to a module that is running."""
        self._layer(sys._getframe())
        return isinstance(tensor, torch.nn.Parameter) or id(tensor) in self._buffers

    def add(self, op: Callable[..., Any], args: Any, kwargs: Any, result: object) -> Node:
        node = self.graph.create_node("call_function", op, args, kwargs)
        frame = sys._getframe()
        source = behind(frame) or Source()
        place = self.place or (self._layer(frame), f'File "{source.filename}", line {source.lineno}')
        layer, node.meta["stack_trace"] = place
        node.meta["nn_module_stack"] = {layer: (layer, "")}
        self._bind(node, result)
        return node

    def __torch_dispatch__(self, func: AtenOp, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or {})
        if func in _CHECKS:
            self.conditions += [args[0]] * (self.place is not None and func is not _CHECKS[0] and args[0].is_meta)
            return None
        tensors = [leaf for leaf in pytree.arg_tree_leaves(*args, **kwargs) if isinstance(leaf, torch.Tensor)]
        if all(tensor.is_cpu for tensor in tensors) and str(kwargs.get("device") or "cpu") == "cpu":
            return self._host.run(func, args, kwargs)
        if func is _aten._local_scalar_dense.default:
            raise _needs_data()
        if func is _aten.empty.memory_format and not math.prod(args[0]):  # Batch norm makes one, and drops it.
            return func(*args, **(kwargs | {"device": "meta"}))
        if func in _IDENTITIES or _only_moves(func, args, kwargs):
            node = self.node_of(args[0])
            alias = node.meta["val"].detach()
            self._nodes[id(alias)] = alias, node
            return alias
        if func is _aten.native_batch_norm.default and args[5] and args[3] is not None:
            with self:  # Its schema hides that it changes the running statistics.
                return _aten._native_batch_norm_legit_functional.default(*args)[:3]
        if not fx.is_in_table(func):
            with self:
                result = self._decompose(func, args, kwargs)
            if result is not NotImplemented:
                return result
        if "device" in kwargs:
            kwargs["device"] = torch.device("meta")
        nodes: Any = map_aggregate((args, kwargs), lambda x: self.node_of(x) if isinstance(x, torch.Tensor) else x)
        result = self._run(func, nodes)
        node = self.add(func, nodes[0], nodes[1], result)
        for index, element in enumerate(result if isinstance(result, list | tuple) else ()):
            self.add(operator.getitem, (node, index), {}, element)
        return result

    def _run(self, op: AtenOp, nodes: Any) -> Any:
        """Many meta kernels are slow Python, and layers repeat, so the layouts of their results are remembered."""
        key = None if op.is_view else (op, repr(map_arg(nodes, lambda node: _layout(node.meta["val"]))))
        if layouts := self._results.get(key):
            results = tuple(torch.empty_strided(x, y, dtype=dtype, device="meta") for x, y, dtype in layouts)
            return results if len(results) > 1 else results[0]
        args, kwargs = map_arg(nodes, lambda node: node.meta["val"])
        try:
            result = op(*args, **kwargs)
        except RuntimeError as error:
            if torch.Tag.dynamic_output_shape in op.tags:
                raise _needs_data() from error
            raise
        results = result if isinstance(result, tuple) and len(result) > 1 else (result,)
        if key is not None and all(isinstance(each, torch.Tensor) for each in results):
            self._results[key] = list(map(_layout, results))
        return result

    def _decompose(self, op: AtenOp, args: Any, kwargs: dict[str, Any]) -> Any:
        function = self._custom_ops.get(op)
        if function is None and op.namespace in ("aten", "prims"):
            function = _standard_decompositions().get(op) or generic_kernel(op)
        # A generic kernel may call the op's in-place form, which comes back as the op.
        if function is None or op in self._decomposing:
            return NotImplemented
        self._decomposing.add(op)
        try:
            return call_functionalized(function, args, kwargs)
        finally:
            self._decomposing.remove(op)

    def _bind(self, node: Node, value: object) -> None:
        node.meta["val"] = value
        if isinstance(value, torch.Tensor):
            self._nodes[id(value)] = value, node

    def _layer(self, frame: FrameType | None) -> str:
        running = []
        while frame is not None:
            if frame.f_code.co_name == "_call_impl" and isinstance(frame.f_locals.get("self"), torch.nn.Module):
                running.append(frame.f_locals["self"])
                if running[0] in self._layers:
                    break
            frame = frame.f_back
        for module in reversed(running):
            if module not in self._layers:
                self._layers |= {child: name for name, child in module.named_modules() if child not in self._layers}
                self._buffers.update(map(id, module.buffers()))
        return self._layers[running[0]] if running else ""
