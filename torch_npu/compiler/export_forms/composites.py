"""Ops that PyTorch writes in terms of others in C++, where eager mode follows and the exporter does not."""

import functools
from collections.abc import Callable
from typing import Any

import torch

_aten = torch.ops.aten
_VIEWS = {
    _aten.narrow_copy.default: _aten.narrow.default,
    _aten.permute_copy.default: _aten.permute.default,
    _aten.view_copy.default: _aten.reshape.default,
    _aten.view_copy.dtype: _aten.view.dtype,
    _aten.unbind_copy.int: _aten.unbind.int,
    _aten.split_copy.Tensor: _aten.split.Tensor,
    _aten.select_copy.int: _aten.select.int,
    _aten.slice_copy.Tensor: _aten.slice.Tensor,
    _aten.as_strided_copy.default: _aten.as_strided.default,
}


def _copied(view: Any, /, *args: Any, **kwargs: Any) -> Any:
    result = view(*args, **kwargs)
    copy = functools.partial(torch.clone, memory_format=torch.contiguous_format)
    return copy(result) if isinstance(result, torch.Tensor) else [copy(part) for part in result]


def _copysign(x: torch.Tensor, sign: float) -> torch.Tensor:
    return x.copysign(torch.full((), sign, dtype=torch.float64, device=x.device).to(torch.result_type(x, 1.0)))


def _ldexp(x: torch.Tensor, exponent: torch.Tensor) -> torch.Tensor:
    if exponent.is_floating_point() or not x.is_floating_point():
        return x * torch.pow(2.0, exponent)
    # A whole exponent may pass the dtype's range where the result does not. A third of it is always in float64's.
    bounded = exponent.long().clamp(-2100, 2100)
    third = bounded // 3
    scale, rest = (torch.exp2(part.double()) for part in (third, bounded - 2 * third))
    return (x.double() * rest * scale * scale).to(x.dtype)


def _batch_norm_with_update(x: torch.Tensor, weight: Any, bias: Any, mean: Any, variance: Any, *numbers: float) -> Any:
    *results, mean, variance = _aten._native_batch_norm_legit_functional(
        x, weight, bias, mean, variance, True, *numbers
    )
    return *results, x.new_empty(0, dtype=torch.uint8), mean, variance


def _embedding_renorm(table: torch.Tensor, rows: torch.Tensor, limit: float, order: float) -> torch.Tensor:
    norms = torch.linalg.vector_norm(table, order, dim=1)
    is_read = torch.zeros_like(norms, dtype=torch.bool).index_put(
        (rows.flatten(),), norms.new_ones((), dtype=torch.bool)
    )
    return table * torch.where(is_read & (norms > limit), limit / (norms + 1e-7), 1.0).unsqueeze(1)


def _rrelu(
    x: torch.Tensor, noise: torch.Tensor, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False, *_: Any
) -> Any:
    if not training:
        return torch.nn.functional.leaky_relu(x, (lower + upper) / 2), noise.clone()
    slopes = torch.where(x <= 0, _aten.uniform.default(x, lower, upper), 1.0)
    return x * slopes, slopes


def decompositions() -> dict[Any, Callable[..., Any]]:
    return {op: functools.partial(_copied, view) for op, view in _VIEWS.items()} | {
        _aten.copysign.Scalar: _copysign,
        _aten.ldexp.Tensor: _ldexp,
        _aten.dist.default: lambda a, b, p=2: torch.linalg.vector_norm(a - b, p),
        _aten._batch_norm_with_update_functional.default: _batch_norm_with_update,
        _aten.embedding_renorm.default: _embedding_renorm,
        _aten.rrelu_with_noise_functional.default: _rrelu,
    }
