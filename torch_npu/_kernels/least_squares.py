"""``lstsq`` by QR, which serves matrices of full rank."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

_lstsq = torch.ops.aten.linalg_lstsq
Results = tuple[Tensor, Tensor, Tensor, Tensor]


def _is_served(a: Tensor, b: Tensor, driver: str | None) -> bool:
    """The other drivers give singular values. PyTorch's own kernel words the errors."""
    is_vector = b.dim() == 1 or b.shape == a.shape[:-1]
    fits = a.dim() >= 2 and a.dim() == b.dim() + is_vector and b.shape[-1 if is_vector else -2] == a.shape[-2]
    is_real = a.dtype == b.dtype and a.dtype in (torch.float32, torch.float64)
    return fits and is_real and (driver or "gelsy").lower() in ("gels", "gelsy") and a.numel() > 0 and b.numel() > 0


def _solve(a: Tensor, b: Tensor, rcond: float | None, driver: str | None) -> tuple[Results, Tensor]:
    """Also gives whether they hold: ``gels`` takes the rank on trust, and ``gelsy`` must be clear of its threshold."""
    is_vector = b.dim() < a.dim()
    right = b.unsqueeze(-1) if is_vector else b
    rows, columns = a.shape[-2:]
    q, r = torch.linalg.qr(a if rows >= columns else a.mT)
    if rows >= columns:
        solution = torch.linalg.solve_triangular(r, q.mT @ right, upper=True)
    else:
        solution = q @ torch.linalg.solve_triangular(r.mT, right, upper=False)
    residuals, rank = a.new_empty(0), a.new_empty(0, dtype=torch.int64)
    if (driver or "").lower() == "gels":
        holds = (r.diagonal(0, -2, -1) != 0).all()
        residuals = (a @ solution - right).square().sum(-2) if rows > columns else residuals
    else:
        inverse = torch.linalg.solve_triangular(r, torch.eye(r.shape[-1], dtype=r.dtype, device=r.device), upper=True)
        condition = (r.square().sum((-2, -1)) * inverse.square().sum((-2, -1))).sqrt()  # No less than the true one.
        least = torch.finfo(a.dtype).eps * max(rows, columns) if rcond is None else max(rcond, torch.finfo(a.dtype).eps)
        holds = (2 * least * condition < 1).all()
        rank = rank.new_full(a.shape[:-2], min(rows, columns))
    return (solution.squeeze(-1) if is_vector else solution.mT.contiguous().mT, residuals, rank, a.new_empty(0)), holds


def _eager(a: Tensor, b: Tensor, rcond: float | None = None, *, driver: str | None = None) -> Results:
    if _is_served(a, b, driver) and a.device == b.device:
        results, holds = _solve(a, b, rcond, driver)
        if holds:
            return results
    real = a.dtype.to_real()
    dtypes = {"solution": a.dtype, "residuals": real, "rank": torch.int64, "singular_values": real}
    outs = {name: a.new_empty(0, dtype=dtype) for name, dtype in dtypes.items()}
    on_the_host: Results = _lstsq.out(a, b, rcond, driver=driver, **outs)  # That form has no kernel here.
    return on_the_host


KERNELS: dict[Any, Callable[..., Results]] = {_lstsq.default: _eager}
