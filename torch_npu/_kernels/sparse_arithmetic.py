"""Sums and products in which a tensor is sparse."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def _is_dense(x: Tensor | float) -> bool:
    return not isinstance(x, Tensor) or x.layout == torch.strided


def _entries(x: Tensor) -> tuple[Tensor, Tensor]:
    """The indices, which may repeat, and the values."""
    listed = x if x.is_sparse else x.to_sparse()
    return listed._indices(), listed._values()


def places_of(x: Tensor) -> Tensor:
    """Where each entry of a COO tensor would be among those of the dense one."""
    places = x._indices().new_zeros(x._nnz())
    for coordinate, size in zip(x._indices(), x.shape, strict=False):
        places = places * size + coordinate
    return places


def _like(model: Tensor, indices: Tensor, values: Tensor, is_coalesced: bool = False) -> Tensor:
    if model.layout in (torch.sparse_bsr, torch.sparse_bsc):
        raise NotImplementedError("The NPU has no arithmetic on sparse blocks. Use to_sparse_csr().")
    listed = torch.sparse_coo_tensor(indices, values, model.shape, check_invariants=False, is_coalesced=is_coalesced)
    return listed if model.is_sparse else listed.to_sparse(layout=model.layout)


def _into(out: Tensor, result: Tensor) -> Tensor:
    if not torch.can_cast(result.dtype, out.dtype):
        raise RuntimeError(f"Can't convert result type {result.dtype} to output {out.dtype}")
    if out.layout != result.layout:
        raise RuntimeError(f"Expected out to have the layout {result.layout}, but got {out.layout}")
    if _is_dense(out):
        return out.resize_(result.shape).copy_(result)
    if out.is_sparse:
        return out.copy_(result)
    return out.resize_as_sparse_(result).copy_(result)


def _require_one_shape(a: Tensor, b: Tensor) -> None:
    if a.shape != b.shape:
        raise RuntimeError(f"Sparse tensors do not broadcast, but the shapes are {list(a.shape)} and {list(b.shape)}")


def _add(a: Tensor, b: Tensor, *, alpha: Any = 1, out: Tensor) -> Tensor:
    if _is_dense(b):
        raise RuntimeError("add(sparse, dense) is not supported. Use add(dense, sparse) instead.")
    _require_one_shape(a, b)
    indices, values = _entries(b)
    values = values if alpha == 1 else values * alpha
    dtype = torch.result_type(a, b)
    if not _is_dense(a):
        own_indices, own_values = _entries(a)
        total = _like(a, torch.cat([own_indices, indices], 1), torch.cat([own_values, values]))
        # Sums that pile up, as gradients do, must not outgrow the dense tensor.
        is_tidy = a.is_sparse and ((a.is_coalesced() and b.is_coalesced()) or total._values().numel() > a.numel())
        return _into(out, total.coalesce() if is_tidy else total)
    if out is a and dtype == a.dtype:
        return a.index_put_(tuple(indices), values.to(dtype), accumulate=True)
    return _into(out, a.to(dtype).index_put(tuple(indices), values.to(dtype), accumulate=True))


def _shared_product(a: Tensor, b: Tensor) -> Tensor:
    """It has the entries that both have."""
    _require_one_shape(a, b)
    first, second = a.to_sparse().coalesce(), b.to_sparse().coalesce()
    if first.sparse_dim() != second.sparse_dim():
        raise NotImplementedError("The NPU multiplies two sparse tensors only if they have as many sparse dimensions")
    own, others = places_of(first), places_of(second)
    is_shared = torch.isin(own, others)
    values = first.values()[is_shared] * second.values()[torch.searchsorted(others, own[is_shared])]
    return _like(a, first.indices()[:, is_shared], values, is_coalesced=True)


def _multiply(a: Any, b: Any, *, out: Tensor) -> Tensor:
    sparse, dense = (b, a) if _is_dense(a) else (a, b)
    if not _is_dense(dense):
        return _into(out, _shared_product(a, b))
    indices, values = _entries(sparse)
    is_number = not isinstance(dense, Tensor) or dense.dim() == 0
    if not is_number and torch.broadcast_shapes(dense.shape, sparse.shape) != sparse.shape:
        _require_one_shape(sparse, dense)
    factors = dense if is_number else dense.expand(sparse.shape)[tuple(indices)]
    return _into(out, _like(sparse, indices, values * factors, sparse.is_sparse and sparse.is_coalesced()))


def _mask(dense: Tensor, mask: Tensor) -> Tensor:
    _require_one_shape(dense, mask)
    indices, _ = _entries(mask)
    return _like(mask, indices, dense.to_dense()[tuple(indices)], mask.is_sparse and mask.is_coalesced())


def _mm(a: Tensor, b: Tensor) -> Tensor:
    if a.dim() != 2 or b.dim() != 2 or a.shape[1] != b.shape[0]:
        raise RuntimeError(f"The shapes {list(a.shape)} and {list(b.shape)} cannot be multiplied as matrices")
    if _is_dense(a):
        return a @ b if _is_dense(b) else _mm(b.t(), a.t()).t().contiguous()
    if not _is_dense(b) or a.dense_dim() or a.is_complex():
        raise NotImplementedError("The NPU multiplies a sparse matrix of real numbers only by a dense one")
    if not a.is_floating_point():
        (rows, columns), values = _entries(a)
        return b.new_zeros(a.shape[0], b.shape[1]).index_add_(0, rows, b[columns] * values.unsqueeze(1))
    compressed = a.to_sparse_csr()
    product: Tensor = torch.ops.npu.sparse_matmul(
        compressed.crow_indices(), compressed.col_indices(), compressed.values(), b
    )
    return product


def product_on_host(starts: Tensor, columns: Tensor, values: Tensor, dense: Tensor) -> Tensor:
    """What ``sparse_matmul`` falls back to on a target that lacks it."""
    wide = torch.promote_types(dense.dtype, torch.float32)
    rows = torch.repeat_interleave(starts.diff())
    shape = (len(starts) - 1, len(dense))
    matrix = torch.sparse_coo_tensor(torch.stack([rows, columns]), values.to(wide), shape, check_invariants=True)
    return torch.mm(matrix, dense.to(wide)).to(dense.dtype)


def _addmm(base: Tensor, a: Tensor, b: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Tensor:
    product = _mm(a, b)
    product = product if alpha == 1 else product * alpha
    return product if beta == 0 else product.add_(base, alpha=beta)


def _mv(matrix: Tensor, vector: Tensor) -> Tensor:
    return _mm(matrix, vector.unsqueeze(1)).squeeze(1)


def _addmv(base: Tensor, matrix: Tensor, vector: Tensor, **factors: Any) -> Tensor:
    return _addmm(base.unsqueeze(-1), matrix, vector.unsqueeze(1), **factors).squeeze(1)


def _sampled_addmm(base: Tensor, a: Tensor, b: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Tensor:
    """The product at the base's entries alone."""
    if a.dim() != 2 or b.dim() != 2 or a.shape[1] != b.shape[0] or base.shape != (a.shape[0], b.shape[1]):
        raise RuntimeError(f"The matrices {list(a.shape)} and {list(b.shape)} have no product of {list(base.shape)}")
    indices, values = _entries(base)
    product = (a[indices[0]] * b.t()[indices[1]]).sum(1) * alpha
    return _like(base, indices, product if beta == 0 else product.add_(values, alpha=beta))


def _writing(kernel: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda *args, out, **kwargs: _into(out, kernel(*args, **kwargs))


KERNELS: dict[str, Callable[..., Tensor]] = {
    "add.out": _add,
    "mul.out": _multiply,
    "sparse_mask": _mask,
    "mm": _mm,
    "mm.out": _writing(_mm),
    "mv": _mv,
    "addmm": _addmm,
    "addmm.out": _writing(_addmm),
    "addmm_": lambda base, *args, **kwargs: _into(base, _addmm(base, *args, **kwargs)),
    "addmv": _addmv,
    "sparse_sampled_addmm": _sampled_addmm,
}
