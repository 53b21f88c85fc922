"""A run of nodes that is one command buffer on the device."""

import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.fx import Node, map_arg

from torch_npu import npu
from torch_npu._C import compiler as native
from torch_npu._stats import count_compile
from torch_npu.compiler import lowering
from torch_npu.compiler.eager_call import EagerCall
from torch_npu.compiler.layout import strides_like, traced_strides
from torch_npu.compiler.options import Options

_log = logging.getLogger("torch_npu.compiler")


@dataclass(eq=False)
class Region:
    """Compiles its nodes for each new set of input shapes and numbers, when it first meets them."""

    device: torch.device
    options: Options
    nodes: list[Node]  # In order, with the free nodes that they need.
    inputs: list[Node]
    outputs: list[Node]
    static_inputs: set[Node]
    default_dtype: torch.dtype = field(default_factory=torch.get_default_dtype)

    def __post_init__(self) -> None:
        self.__name__ = "npu_region"  # What FX calls it.
        self._npu = self.device if self.device.type == "npu" else torch.device("npu", npu.current_device())
        self._programs = native.Specialisations(self._npu.index)

    def __call__(self, *inputs: object) -> Sequence[torch.Tensor]:
        if self.device == self._npu:
            return self._programs.run(inputs, self._compile) or self._run_eagerly(inputs)
        sent = tuple(given.to(self._npu) if isinstance(given, torch.Tensor) else given for given in inputs)
        results = self._programs.run(sent, self._compile)
        return self._run_eagerly(inputs) if results is None else [result.cpu() for result in results]

    def _compile(self, inputs: Sequence[object]) -> native.Program | None:
        importer = native.Importer(self.default_dtype)
        values: dict[Node, Any] = {}
        try:
            for node, given in zip(self.inputs, inputs, strict=True):
                importer.set_origin(lowering.origin_of(node))
                is_tensor = isinstance(given, torch.Tensor)
                values[node] = importer.input(given, node in self.static_inputs) if is_tensor else given  # type: ignore[arg-type]
            for node in self.nodes:
                importer.set_origin(lowering.origin_of(node))
                values[node] = lowering.lower(importer, node, values)
        except native.Refusal as refusal:
            # The lowerings took the traced sizes but not these. The eager kernels raise or fall back, as they should.
            _log.debug("A region runs op by op for these sizes: %s", refusal)
            return None
        for node in self.outputs:
            if lowering.is_update(node):
                values[node].mark_update(values[node.all_input_nodes[0]])
            else:
                values[node].mark_output(strides_like(traced_strides(node.meta["val"]), values[node].shape))
        start = time.perf_counter()
        program = importer.compile(set(self.options.disabled_passes), self.options.new_dump())
        _log.debug(
            "Compiled %(nodes)d nodes in %(seconds).3f s. Arena: %(arena_bytes)d bytes; live at most: %(live_bytes)d.",
            {
                "nodes": len(self.nodes),
                "seconds": time.perf_counter() - start,
                "arena_bytes": program.arena_bytes,
                "live_bytes": program.peak_live_bytes,
            },
        )
        count_compile()
        return program

    def _run_eagerly(self, inputs: Sequence[object]) -> list[torch.Tensor]:
        values: dict[Node, Any] = dict(zip(self.inputs, inputs, strict=True))
        for node in self.nodes:
            args, kwargs = map_arg((node.args, node.kwargs), values.__getitem__)
            values[node] = EagerCall(node)(*args, **kwargs)
        return [values[node] for node in self.outputs]
