"""Runs a skeleton with given modules in its slots, and with no effect on its inputs or its state."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.fx import Node, map_arg

from torch_npu.compat.private_torch import pytree
from torch_npu.quantization.chip import place_of
from torch_npu.quantization.graph.editing import is_written, operand, owner_of
from torch_npu.quantization.samples import Sample, cloned
from torch_npu.quantization.skeleton import Filling, Skeleton

_aten = torch.ops.aten
Watcher = Callable[[Node, tuple[Any, ...], Any], None]  # Sees each slot's node, inputs and result.


class Run:
    """One run, which can stop before any node and be forked there."""

    def __init__(self, skeleton: Skeleton, sample: Sample) -> None:
        self._skeleton = skeleton
        graph = skeleton.module.graph
        self._values = dict(zip(graph.find_nodes(op="placeholder"), pytree.tree_leaves(sample), strict=True))
        self._nodes = [node for node in graph.nodes if node.op != "placeholder"]
        self._last_readers = {source: node for node in self._nodes for source in node.all_input_nodes}
        self._place = 0
        self.state = next((state for each, state in skeleton.states if each is sample), {})

    def fork(self) -> "Run":
        other = object.__new__(Run)
        vars(other).update(vars(self), _values=dict(self._values))
        return other

    def steps(self, filling: Filling, watch: Watcher | None = None) -> Iterator[Node]:
        """Gives each node just before it is computed."""
        while (node := self._nodes[self._place]).op != "output":
            yield node
            args, kwargs = map_arg((node.args, node.kwargs), self._values.__getitem__)
            try:
                self._values[node] = self._compute(node, args, kwargs, filling)
            except IndexError as error:
                raise ValueError(f"A sample does not fit the program, at {place_of(node)}: {error}") from None
            if watch is not None and node.op == "call_module":
                watch(node, args, self._values[node])
            for source in node.all_input_nodes:
                if self._last_readers[source] is node:
                    del self._values[source]
            self._place += 1

    def finish(self, filling: Filling, watch: Watcher | None = None) -> Any:
        """The outputs, as the program returns them."""
        for _ in self.steps(filling, watch):
            pass
        leaves = map_arg(self._nodes[-1].args[0], self._values.__getitem__)
        return self._skeleton.out_spec.unflatten(pytree.tree_leaves(leaves))

    def _compute(self, node: Node, args: Any, kwargs: Any, filling: Filling) -> Any:
        if node.op == "get_attr":
            return self.state.get(str(node.target), getattr(*owner_of(self._skeleton.module, str(node.target))))
        if node.op == "call_module":
            return filling[str(node.target)](*args)
        if node.target is _aten.copy_.default:
            result = args[0].clone().copy_(args[1])
            if (written := operand(node, 0)).op == "get_attr":
                self.state = self.state | {str(written.target): result}
            return result
        if node.target is _aten._assert_scalar.default and not args[0]:
            raise ValueError(f"A sample does not fit the program, which needs {args[1]}.")
        assert callable(node.target)
        return node.target(*args, **kwargs)


def carry_state(skeleton: Skeleton, samples: list[Sample], floats: Filling) -> list[Sample]:
    """Has each sample start from the state that the one before leaves. A lone sample is given twice."""
    if not any(map(is_written, skeleton.module.graph.find_nodes(op="get_attr"))):
        return samples
    samples = [cloned(sample) for sample in samples * (2 if len(samples) == 1 else 1)]
    state: dict[str, torch.Tensor] = {}
    for sample in samples:
        skeleton.states.append((sample, state))
        try:
            (run := Run(skeleton, sample)).finish(floats)
        except (ValueError, RuntimeError):  # A cache is full, so the sample begins a new sequence.
            skeleton.states.pop()
            (run := Run(skeleton, sample)).finish(floats)
        state = run.state
    return samples
