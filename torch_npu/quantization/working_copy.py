"""A functional program as a module that may be rewritten and exported again, with no effect on the original."""

from collections.abc import Callable
from typing import Any

import torch
from torch.export import Dim, ExportedProgram, ShapesCollection
from torch.fx import GraphModule

from torch_npu.compat.private_compile import UserError
from torch_npu.compat.private_export import as_module
from torch_npu.compat.private_torch import pytree
from torch_npu.deploy.dimensions import UNBOUNDED, Dimensions
from torch_npu.deploy.guards import input_nodes
from torch_npu.quantization.graph.editing import is_written, owner_of
from torch_npu.quantization.samples import Sample, arranged, cloned


class WorkingCopy:
    def __init__(self, program: ExportedProgram) -> None:
        self._program = program
        self.module = as_module(program)

    def export(self, module: GraphModule, sample: Sample) -> ExportedProgram:
        """A rewritten module, with the original's dynamic dimensions and with a state of its own."""
        for node in module.graph.find_nodes(op="get_attr"):
            if is_written(node):
                owner, name = owner_of(module, node.target)
                value = getattr(owner, name).detach().clone()
                delattr(owner, name)
                owner.register_buffer(name, value)
        if self._program.example_inputs is not None:
            sample = arranged(self._program, *self._program.example_inputs)
        try:
            return self._export(module, sample, _named)
        except UserError:  # Named dimensions keep their relations, but refuse the guards that Dim.AUTO accepted.
            return self._export(module, sample, _hinted)

    def _export(self, module: GraphModule, sample: Sample, dimension: Callable[..., Any]) -> ExportedProgram:
        args, kwargs = cloned(sample)
        dimensions, shapes = Dimensions(self._program.range_constraints), ShapesCollection()
        for node, leaf in zip(input_nodes(self._program), pytree.tree_leaves((args, kwargs)), strict=True):
            if isinstance(leaf, torch.Tensor):
                sizes = enumerate(node.meta["val"].shape)
                extents = [dimensions.extent(f"{node.name}.shape[{axis}]", size) for axis, size in sizes]
                shapes[leaf] = [
                    Dim.STATIC if x["dimension"] < 0 else dimension(dimensions.described, **x) for x in extents
                ]
        return torch.export.export(module, args, kwargs, dynamic_shapes=shapes)  # type: ignore[arg-type]


def _named(described: list[dict[str, Any]], dimension: int, scale: int, offset: int) -> Any:
    least, most = described[dimension]["least"], described[dimension]["most"]
    root = Dim(f"dimension_{dimension}", min=least, max=None if most == UNBOUNDED else most)
    scaled = root if scale == 1 else scale * root
    return scaled + offset if offset else scaled


def _hinted(described: list[dict[str, Any]], dimension: int, scale: int, offset: int) -> Any:
    least, most = described[dimension]["least"], described[dimension]["most"]
    return Dim.DYNAMIC(min=least * scale + offset, max=None if most == UNBOUNDED else most * scale + offset)
