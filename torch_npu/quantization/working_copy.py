"""An exported program as a module that may be run, rewritten and exported again, with no effect on the original."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch.export import Dim, ExportedProgram, ShapesCollection
from torch.export.graph_signature import InputKind

from torch_npu.compat.private_torch import pytree
from torch_npu.deploy.dimensions import UNBOUNDED, Dimensions

Sample = tuple[tuple[Any, ...], dict[str, Any]]


def as_samples(program: ExportedProgram, given: Iterable[Any] | None) -> list[Sample]:
    if given is None and program.example_inputs is not None:
        return [program.example_inputs]
    if isinstance(given, torch.Tensor | Mapping):
        raise TypeError("samples must be a list of inputs. Put a single one in a list.")
    samples: list[Sample] = [
        ((), dict(each))
        if isinstance(each, Mapping)
        else (tuple(each) if isinstance(each, tuple | list) else (each,), {})
        for each in given or ()
    ]
    if not samples:
        raise ValueError("There are no samples to run the program on.")
    return samples


def _cloned(tree: Any) -> Any:
    return pytree.tree_map_only(torch.Tensor, lambda tensor: tensor.detach().clone(), tree)


class WorkingCopy:
    def __init__(self, program: ExportedProgram) -> None:
        self._program = program
        self.module = program.module(check_guards=False)
        self._first_buffers = dict(self.module.named_buffers(remove_duplicate=False))
        self._reset()

    def _reset(self) -> None:
        """A run may change buffers, as it does a key-value cache. Each sample starts from the first ones."""
        for name, _ in list(self.module.named_buffers(remove_duplicate=False)):
            if name in self._first_buffers:
                owner, _, attribute = name.rpartition(".")
                setattr(self.module.get_submodule(owner), attribute, self._first_buffers[name].clone())

    def _arranged(self, sample: Sample) -> Sample:
        """With the arguments by position or by keyword, as they were exported."""
        tree = self._program.call_spec.in_spec
        positions, keywords = tree.unflatten(range(tree.num_leaves))
        signature = self._program.module_call_graph[0].signature
        names = (signature and signature.forward_arg_names) or [*map(str, range(len(positions))), *keywords]
        named = dict(zip(names, sample[0], strict=False)) | sample[1]
        if len(sample[0]) + len(sample[1]) != len(names) or named.keys() != set(names):
            given = [*(type(each).__name__ for each in sample[0]), *sample[1]]
            raise ValueError(f"The program takes ({', '.join(names)}), but a sample has ({', '.join(given)}).")
        return tuple(_cloned(named[name]) for name in names[: len(positions)]), {x: _cloned(named[x]) for x in keywords}

    def run(self, sample: Sample) -> Any:
        self._reset()
        args, kwargs = self._arranged(sample)
        return self.module(*args, **kwargs)

    def flat_inputs(self, sample: Sample) -> list[Any]:
        """For running the module's graph."""
        self._reset()
        return pytree.tree_leaves(self._arranged(sample))

    def export(self, sample: Sample) -> ExportedProgram:
        """With the original's dynamic dimensions."""
        self._reset()
        args, kwargs = self._arranged(self._program.example_inputs or sample)
        specs, placeholders = (
            self._program.graph_signature.input_specs,
            self._program.graph.find_nodes(op="placeholder"),
        )
        inputs = [node for spec, node in zip(specs, placeholders, strict=True) if spec.kind is InputKind.USER_INPUT]
        dimensions, shapes = Dimensions(self._program.range_constraints), ShapesCollection()
        dims: list[Any] = []
        for node, leaf in zip(inputs, pytree.tree_leaves((args, kwargs)), strict=True):
            if not isinstance(leaf, torch.Tensor):
                continue
            extents = [
                dimensions.extent(f"{node.name}.shape[{axis}]", n) for axis, n in enumerate(node.meta["val"].shape)
            ]
            for new in dimensions.described[len(dims) :]:
                most = None if new["most"] == UNBOUNDED else new["most"]
                dims.append(Dim(f"dimension_{len(dims)}", min=new["least"], max=most))
            shapes[leaf] = [_derived(dims, **extent) for extent in extents]
        return torch.export.export(self.module, args, kwargs, dynamic_shapes=shapes)  # type: ignore[arg-type]


def _derived(dims: list[Any], dimension: int, scale: int, offset: int) -> Any:
    if dimension < 0:
        return Dim.STATIC
    scaled = dims[dimension] if scale == 1 else scale * dims[dimension]
    return scaled + offset if offset else scaled
