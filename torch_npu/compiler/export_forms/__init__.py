"""Ops that eager mode runs with the help of the host or of a tensor's storage, in forms that a file can hold."""

from collections.abc import Callable
from typing import Any

from torch.export import ExportedProgram

from torch_npu._kernels import scaled_products
from torch_npu.compiler.export_forms import (
    composites,
    diagonals,
    experts,
    negative_views,
    recurrences,
    resizes,
    solvers,
    strided_views,
)


def decompositions(program: ExportedProgram | None) -> dict[Any, Callable[..., Any]]:
    families = composites, diagonals, experts, negative_views, recurrences, resizes, solvers
    table = {op: function for family in families for op, function in family.decompositions().items()}
    return table | scaled_products.KERNELS | strided_views.decompositions(program)
