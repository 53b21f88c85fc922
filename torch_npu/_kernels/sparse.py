"""Sparse tensors, whose indices and values are dense tensors on the device."""

import functools
from typing import Any

import torch
from torch import Tensor

from torch_npu._kernels import sparse_arithmetic
from torch_npu.compat.private_torch import generic_kernel

_aten = torch.ops.aten
# PyTorch's kernels for these serve its CPU and CUDA alike. They keep books, and call dense ops on the parts.
_FUNCTIONS = "abs neg sign sqrt relu tanh sin expm1 log1p round floor ceil trunc"
_OF_ANY_LAYOUT = f"""
    empty.memory_format empty_like clone copy_ zero_ resize_as_sparse_ sparse_dim dense_dim _nnz values sum isnan
    _to_dense _to_sparse.sparse_dim add.Tensor add_.Tensor mul.Tensor mul_.Tensor
    {" ".join(f"{name} {name}_" for name in _FUNCTIONS.split())}"""
_OF_COO = """
    _sparse_coo_tensor_with_dims _sparse_coo_tensor_with_dims_and_tensors sparse_resize_ sparse_resize_and_clear_
    _dimI _dimV is_coalesced _coalesced_ _indices _values indices copy_sparse_to_sparse_ zeros.out unsqueeze permute
    sub.Tensor sub_.Tensor sub.out div.Tensor div_.Tensor div.out pow.Tensor_Scalar
    _to_sparse _to_sparse_csr _to_sparse_csc"""
_OF_COMPRESSED = "resize_ crow_indices col_indices ccol_indices row_indices mul.Scalar mul_.Scalar"
_OF_DENSE = "_to_sparse _to_sparse.sparse_dim _to_sparse_csr _to_sparse_csc"


def _coalesce(x: Tensor) -> Tensor:
    indices, values = x._indices(), x._values()
    distinct, places = sparse_arithmetic.places_of(x).unique(return_inverse=True)
    merged = indices.new_zeros(len(indices), len(distinct)).index_copy_(1, places, indices)
    sums = values.new_zeros(len(distinct), *values.shape[1:]).index_add_(0, places, values)
    return torch.sparse_coo_tensor(merged, sums, x.shape, check_invariants=False, is_coalesced=True)


def _compress(rows: Tensor, size: int, *, out_int32: bool = False) -> Tensor:
    counts = rows.new_zeros(size + 1).index_add_(0, rows + 1, torch.ones_like(rows))
    return counts.cumsum(0, dtype=torch.int32 if out_int32 else torch.int64)


def _expand(starts: Tensor, columns: Tensor, *, out_int32: bool = False, transpose: bool = False) -> Tensor:
    if starts.dim() != 1:
        raise NotImplementedError("The NPU has no batches of compressed sparse matrices")
    marks = starts.new_zeros(len(columns) + 1).index_add_(0, starts[1:], torch.ones_like(starts[1:]))
    both = [marks[:-1].cumsum(0), columns.long()]
    return torch.stack(both[::-1] if transpose else both).to(torch.int32 if out_int32 else torch.int64)


def _convert(x: Tensor, dense_dim: int | None = None, *, layout: Any = None, blocksize: Any = None) -> Tensor:
    """Of a compressed tensor, through COO."""
    listed: Tensor = generic_kernel("_to_sparse", "SparseCsrCPU", x)
    return listed.to_sparse(layout=layout, blocksize=blocksize, dense_dim=dense_dim)


def _refuse(op: Any, *_args: object, **_kwargs: object) -> None:
    raise NotImplementedError(f"The NPU cannot run {op} on sparse tensors. Use to_dense(), or move them to the CPU.")


def register(library: torch.library.Library) -> torch.library.Library:
    """Gives the library of the refusals, which must be kept too."""
    refusals = torch.library.Library("_", "IMPL")
    for family, names in {
        "Sparse": _OF_ANY_LAYOUT + _OF_COO,
        "SparseCsr": f"{_OF_ANY_LAYOUT} {_OF_COMPRESSED}",
        "": _OF_DENSE,
    }.items():
        for name in names.split():
            library.impl(name, functools.partial(generic_kernel, name, f"{family}CPU"), f"{family}PrivateUse1")
    for key in ("SparsePrivateUse1", "SparseCsrPrivateUse1"):
        refusals.fallback(_refuse, key)
        for name, kernel in sparse_arithmetic.KERNELS.items():
            library.impl(name, kernel, key)
    for suffix, layout in (("", None), ("_csr", torch.sparse_csr), ("_csc", torch.sparse_csc)):
        library.impl(f"_to_sparse{suffix}", functools.partial(_convert, layout=layout), "SparseCsrPrivateUse1")
    library.impl("_coalesce", _coalesce, "SparsePrivateUse1")
    library.impl("_convert_indices_from_coo_to_csr", _compress, "PrivateUse1")
    library.impl("_convert_indices_from_csr_to_coo", _expand, "PrivateUse1")
    return refusals
