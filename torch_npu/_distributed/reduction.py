"""Every reduction and dtype, in terms of those that Gloo has."""

import torch
from torch.distributed import ReduceOp

from torch_npu.compat.private_distributed import Boxed, kind_of, premul_factor


class Reduction:
    """``prepare`` each rank's host buffer, let Gloo apply ``gloo_op``, and ``finish`` the result."""

    def __init__(self, op: Boxed, group_size: int) -> None:
        self._kind = kind_of(op)
        self._scales = self._kind in (ReduceOp.AVG, ReduceOp.PREMUL_SUM)
        self._factor = premul_factor() if self._kind == ReduceOp.PREMUL_SUM else None
        self._group_size = group_size
        self.gloo_op = ReduceOp.SUM if self._scales else self._kind

    def prepare(self, buffer: torch.Tensor) -> torch.Tensor:
        if buffer.dtype == torch.bool and self._scales:
            raise TypeError(f"Cannot use ReduceOp.{self._kind.name} on booleans")
        if self._factor is not None and not (buffer.is_floating_point() or buffer.is_complex()):
            raise TypeError(f"Cannot use ReduceOp.PREMUL_SUM on {buffer.dtype}")
        buffer = buffer.to(self._working_dtype(buffer.dtype))
        return buffer if self._factor is None else buffer.mul_(self._factor)

    def finish(self, buffer: torch.Tensor) -> torch.Tensor:
        """The result, still in the working dtype."""
        if self._kind != ReduceOp.AVG:
            return buffer
        is_integer = not (buffer.is_floating_point() or buffer.is_complex())
        return buffer.div(self._group_size, rounding_mode="trunc" if is_integer else None)

    def _working_dtype(self, dtype: torch.dtype) -> torch.dtype:
        if dtype in (torch.bool, torch.int16):
            return torch.int32
        # A sum of 16-bit floats may overflow where their mean does not. Gloo has no 8-bit floats.
        if dtype.is_floating_point and dtype.itemsize < (4 if self._scales else 2):
            return torch.float32
        return dtype
