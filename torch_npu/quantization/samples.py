"""Checks the user's samples against an exported program's inputs."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Node

from torch_npu.compat.private_torch import pytree
from torch_npu.deploy.guards import input_nodes

Sample = tuple[tuple[Any, ...], dict[str, Any]]


def _fitted(leaf: object, node: Node) -> object:
    traced = node.meta.get("val")
    if not isinstance(traced, torch.Tensor):
        if isinstance(traced, int | float | str) and (isinstance(leaf, torch.Tensor) or leaf != traced):
            raise ValueError(f"{node.name} was exported as {traced!r}, and cannot be {leaf!r:.60}")
        return leaf
    if not isinstance(leaf, torch.Tensor):
        raise ValueError(f"{node.name} must be a tensor, not a {type(leaf).__name__}")
    sizes = zip(traced.shape, leaf.shape, strict=False)
    if leaf.dtype != traced.dtype or leaf.dim() != traced.dim() or any(isinstance(n, int) and n != m for n, m in sizes):
        wanted = ", ".join(str(size) if isinstance(size, int) else "any" for size in traced.shape)
        raise ValueError(f"{node.name} must be {traced.dtype} [{wanted}], not {leaf.dtype} {list(leaf.shape)}")
    return leaf.detach().to(traced.device)


def _argument_names(program: ExportedProgram) -> list[str]:
    tree, signature = program.call_spec.in_spec, program.module_call_graph[0].signature
    positions, keywords = tree.unflatten(range(tree.num_leaves))
    return (signature and signature.forward_arg_names) or [*map(str, range(len(positions))), *keywords]


def arranged(program: ExportedProgram, args: Iterable[Any], kwargs: Mapping[str, Any]) -> Sample:
    """On the program's device, and by position or by keyword as the arguments were exported."""
    args, tree = tuple(args), program.call_spec.in_spec
    positions, keywords = tree.unflatten(range(tree.num_leaves))
    names = _argument_names(program)
    named = dict(zip(names, args, strict=False)) | dict(kwargs)
    if len(args) + len(kwargs) != len(names) or named.keys() != set(names):
        given = [*(type(each).__name__ for each in args), *kwargs]
        raise ValueError(f"the program takes ({', '.join(names)}), not ({', '.join(given)})")
    ordered = tuple(named[name] for name in names[: len(positions)]), {name: named[name] for name in keywords}
    leaves = tree.flatten_up_to(ordered)
    sample: Sample = tree.unflatten(map(_fitted, leaves, input_nodes(program)))
    return sample


def cloned(sample: Sample) -> Sample:
    """A program may write to its inputs."""
    copy: Sample = pytree.tree_map_only(torch.Tensor, torch.clone, sample)
    return copy


def as_samples(program: ExportedProgram, given: Iterable[Any] | None) -> list[Sample]:
    if given is None and program.example_inputs is not None:
        return [arranged(program, *program.example_inputs)]
    if isinstance(given, torch.Tensor | Mapping):
        raise TypeError("samples must be a list of inputs. Put a single one in a list.")
    samples = []
    for index, each in enumerate(() if given is None else given):
        try:
            args = () if isinstance(each, Mapping) else each if isinstance(each, tuple | list) else [each]
            samples.append(arranged(program, args, each if isinstance(each, Mapping) else {}))
        except ValueError as error:
            raise ValueError(f"Sample {index} does not fit: {error}.") from None
    if not samples:
        raise ValueError("There are no samples to run the program on.")
    for node, *leaves in zip(input_nodes(program), *map(pytree.tree_leaves, samples), strict=True):
        is_empty = all(isinstance(leaf, torch.Tensor) and not leaf.numel() for leaf in leaves)
        if is_empty and not any(isinstance(size, int) and size == 0 for size in node.meta["val"].shape):
            raise ValueError(f"{node.name} is empty in every sample, so they show nothing of its values.")
    return samples


def tensor_inputs(program: ExportedProgram) -> dict[str, torch.Tensor]:
    """As they were traced, by name."""
    traced = {node.name: node.meta.get("val") for node in input_nodes(program)}
    return {name: value for name, value in traced.items() if isinstance(value, torch.Tensor)}


def from_tensors(program: ExportedProgram, tensors: Iterable[torch.Tensor]) -> dict[str, Any]:
    """A sample that has ``tensors`` for the ``tensor_inputs``, and the other inputs as they were traced."""
    given = dict(zip(tensor_inputs(program), tensors, strict=True))
    leaves = [given.get(node.name, node.meta.get("val")) for node in input_nodes(program)]
    args, kwargs = program.call_spec.in_spec.unflatten(leaves)
    return dict(zip(_argument_names(program), args, strict=False)) | dict(kwargs)
