"""Solvers that raise for a matrix they cannot use. In a file, the device faults instead."""

import functools
from collections.abc import Callable
from typing import Any

import torch

_aten = torch.ops.aten


def _checked(unchecked: Any, requirement: str, /, *args: Any, **kwargs: Any) -> Any:
    *results, info = unchecked(*args, **kwargs)
    _aten._assert_async.msg((info == 0).all(), requirement)
    return results[0] if len(results) == 1 else tuple(results)


def decompositions() -> dict[Any, Callable[..., Any]]:
    definite, regular = "the matrix is positive definite", "the matrix is not singular"
    return {
        _aten.linalg_cholesky.default: functools.partial(_checked, torch.linalg.cholesky_ex, definite),
        _aten.cholesky.default: lambda a, upper=False: _checked(torch.linalg.cholesky_ex, definite, a, upper=upper),
        _aten.linalg_inv.default: functools.partial(_checked, torch.linalg.inv_ex, regular),
        _aten.inverse.default: functools.partial(_checked, torch.linalg.inv_ex, regular),
        _aten.linalg_solve.default: functools.partial(_checked, torch.linalg.solve_ex, regular),
        _aten.linalg_lu_factor.default: functools.partial(_checked, torch.linalg.lu_factor_ex, regular),
        _aten.linalg_tensorinv.default: _tensor_inverse,
        _aten.cholesky_solve.default: _cholesky_solve,
    }


def _cholesky_solve(right: torch.Tensor, factor: torch.Tensor, upper: bool = False) -> Any:
    batch = torch.broadcast_shapes(right.shape[:-2], factor.shape[:-2])
    return _aten._cholesky_solve_helper(*(x.expand(*batch, *x.shape[-2:]) for x in (right, factor)), upper)


def _tensor_inverse(x: torch.Tensor, ind: int = 2) -> Any:
    inverse = torch.linalg.inv(x.flatten(ind).flatten(0, ind - 1))
    return inverse.reshape(*x.shape[ind:], *x.shape[:ind])
