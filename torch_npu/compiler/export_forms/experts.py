"""The grouped product of a mixture of experts. Eager mode asks the host where each expert's rows end."""

from collections.abc import Callable
from typing import Any

import torch


def _group_of(count: Any, ends: torch.Tensor) -> torch.Tensor:
    """For each number below ``count``. Those past the last group count as being in it."""
    return (torch.arange(count, device=ends.device).unsqueeze(1) >= ends[:-1]).sum(1)


def _by_expert(rows: torch.Tensor, weights: torch.Tensor, offs: torch.Tensor) -> torch.Tensor:
    """Cuts each expert's rows into blocks of one height, and multiplies each block by its expert's matrix.

    At this height there are fewer than two blocks for each expert, and never more blocks than rows.
    """
    count, experts = rows.shape[0], weights.shape[0]
    height = (count + experts - 1) // experts
    if isinstance(height, torch.SymInt):  # Tracing would hold it to being 1, or to not being 1, as in the example.
        height = torch.sym_max(height, 2)
    blocks = torch.sym_min(count, 2 * experts - 1)
    ends = offs.long()
    starts = torch.nn.functional.pad(ends[:-1], (1, 0))
    shares = (ends - starts + (height - 1)) // height
    block_ends = shares.cumsum(0)
    shifts = (block_ends - shares) * height - starts  # From a row's own place to its place among the blocks.
    owners = _group_of(blocks, block_ends)
    places = torch.arange(blocks * height, device=rows.device).view(blocks, height)
    sources = (places - shifts[owners].unsqueeze(1)).clamp(max=count - 1)
    chosen = weights.mT[owners].mT if weights.stride(1) == 1 else weights[owners]  # In the order that they are stored.
    products = torch.bmm(rows[sources], chosen).flatten(0, 1)
    own = torch.arange(count, device=rows.device)
    is_used = own < ends[-1]
    return torch.where(is_used.unsqueeze(1), products[(own + shifts[_group_of(count, ends)]) * is_used], 0)


def _grouped_mm(a: torch.Tensor, b: torch.Tensor, offs: Any = None, bias: Any = None, out_dtype: Any = None) -> Any:
    if b.dim() != 3 or bias is not None or out_dtype not in (None, a.dtype):
        return NotImplemented
    return torch.bmm(a, b) if a.dim() == 3 else _by_expert(a, b, offs)


def decompositions() -> dict[Any, Callable[..., Any]]:
    table: dict[Any, Callable[..., Any]] = {torch.ops.aten._grouped_mm.default: _grouped_mm}
    if hasattr(torch.ops.transformers, "grouped_mm_fallback"):  # Once transformers has defined it.
        table[torch.ops.transformers.grouped_mm_fallback.default] = _by_expert
    return table
