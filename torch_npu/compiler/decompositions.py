"""Which ops reach the op table in PyTorch's own terms for them."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.export import ExportedProgram

from torch_npu.compat.private_compile import core_decompositions, schema_of
from torch_npu.compat.private_export import default_decompositions
from torch_npu.compiler import custom_ops, export_forms, fx


def _bilinear(a: torch.Tensor, b: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
    """PyTorch's goes through ``_trilinear``, which has kernels but no decomposition."""
    halfway = torch.nn.functional.linear(b, weight.flatten(0, 1)).unflatten(-1, weight.shape[:2])
    result: torch.Tensor = (halfway * a.unsqueeze(-2)).sum(-1)
    return result if bias is None else result + bias


@functools.cache
def _core() -> dict[Any, Callable[..., Any]]:
    """A random op is left whole, since its parts would not draw what eager mode does."""
    return {
        op: function
        for op, function in core_decompositions().items()
        if not (fx.is_in_table(op) or schema_of(op).is_mutable or torch.Tag.nondeterministic_seeded in op.tags)
    }


def for_compile() -> dict[Any, Callable[..., Any]]:
    """The same as for export, among the ops that reach a backend. Left whole, each would cut its region in two."""
    return _core() | custom_ops.decompositions()


def for_export(program: ExportedProgram | None = None) -> dict[Any, Callable[..., Any]]:
    """An exported model has no eager mode to leave an op to, so every op that has no lowering is decomposed.

    ``program`` is the one to decompose, if its values matter: ``as_strided`` depends on the layouts that it traced.
    """
    table = default_decompositions()
    standard = {
        op: function for op, function in table.items() if not fx.is_in_table(op) and op not in fx.WHOLE_PROGRAM_OPS
    }
    standard[torch.ops.aten.bilinear.default] = _bilinear
    return standard | export_forms.decompositions(program) | custom_ops.decompositions()
