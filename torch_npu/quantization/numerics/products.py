"""Modules that compute a layer, from weights in floats, in codes or in training."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from torch_npu.compat.private_quantization import quantized_ops
from torch_npu.quantization.numerics.formats import Format, Int8InSteps
from torch_npu.quantization.numerics.roundings import as_half, converted

# From the input, the weight as rows and the bias. Or, for a layer with no weight, from its two inputs.
Operation = Callable[..., Tensor]
_ROWS_AT_ONCE = 4096  # Of a table that is multiplied. The vectors for this many stay in a chip's SRAM.
_OUTGROWN = 1.5


class Floats(nn.Module):
    def __init__(self, rows: Tensor) -> None:
        super().__init__()
        self.rows = nn.Buffer(rows)

    def forward(self) -> Tensor:
        return self.rows


class Codes(nn.Module):
    def __init__(self, format: Format, levels: Tensor, scales: Tensor) -> None:
        super().__init__()
        self.format = format
        self.codes, self.scales = map(nn.Buffer, format.encode(levels, scales))

    def forward(self) -> Tensor:
        return self.format.decode(self.codes, self.scales)


class Trained(nn.Module):
    """Floats that are rounded at each use. The gradient passes straight through the rounding."""

    def __init__(self, rows: Tensor, format: Format | None = None, scales: Tensor | None = None) -> None:
        super().__init__()
        self.format, self.rows = format, nn.Parameter(rows.clone(memory_format=torch.contiguous_format))
        self.scales = nn.Buffer(rows.new_empty(0) if scales is None else scales)
        self._greatest_level = format.nearest(torch.tensor([1e9], device="cpu")).item() if format else 0

    def forward(self) -> Tensor:
        if self.format is None:
            return self.rows
        rows, scales = self.rows.detach(), self.present_scales()
        return self.format.values(self.format.levels(rows, scales), scales) + (self.rows - rows)

    def present_scales(self) -> Tensor:
        """A scale stays, which steadies the codes, until its weights far outgrow it, as those that start at 0 do."""
        assert self.format is not None
        if isinstance(self.format, Int8InSteps):
            return self.scales
        peaks = self.rows.detach().unflatten(1, (-1, self.format.group)).abs().amax(-1)
        excess = (peaks / (self.scales.abs() * self._greatest_level)).clamp(max=2.0**126)
        return torch.where(excess > _OUTGROWN, self.scales * excess.log2().ceil().exp2(), self.scales)


class Product(nn.Module):
    """``roundings`` has a module for each input. The product is of ``dtype``, and its result of the input's type."""

    def __init__(
        self,
        operation: Operation,
        weight: nn.Module | None,
        bias: Tensor | None,
        roundings: list[nn.Module],
        dtype: torch.dtype,
    ) -> None:
        super().__init__()
        self.operation, self.weight, self.dtype = operation, weight, dtype
        self.bias = None if bias is None else nn.Buffer(bias)
        self.roundings = nn.ModuleList(roundings)

    def forward(self, *inputs: Tensor) -> Tensor:
        factors = [
            self._factor(rounding(x if isinstance(rounding, nn.Identity) else converted(x, torch.float32)))
            for rounding, x in zip(self.roundings, inputs, strict=True)
        ]
        if self.weight is not None:
            factors += [
                converted(self.weight(), self.dtype),
                None if self.bias is None else converted(self.bias, self.dtype),
            ]
        return converted(self.operation(*factors), inputs[0].dtype)

    def _factor(self, x: Tensor) -> Tensor | None:
        return as_half(x) if self.dtype == torch.float16 != x.dtype else converted(x, self.dtype)


class Lookup(nn.Module):
    """An embedding. ``gains`` undo the smoothing of a product that shares its table."""

    def __init__(self, operation: Operation, weight: nn.Module, gains: Tensor | None, dtype: torch.dtype) -> None:
        super().__init__()
        self.operation, self.weight, self.dtype = operation, weight, dtype
        self.gains = None if gains is None else nn.Buffer(gains)

    def forward(self, *indices: Tensor) -> Tensor:
        if isinstance(self.weight, SteppedCodes):
            return converted(self.weight.rows_at(*indices), self.dtype)
        rows = self.operation(self.weight(), *indices)
        return converted(rows if self.gains is None else rows * self.gains, self.dtype)


class SteppedCodes(Codes):
    """A table for a chip that cannot gather. The scales are stored as codes too."""

    def __init__(self, format: Format, levels: Tensor, scales: Tensor) -> None:
        super().__init__(format, levels, scales)
        self.step = float(scales.amax() / 255)
        self.scales = nn.Buffer((scales[:, 0] / self.step).round().to(torch.uint8))

    def forward(self) -> Tensor:
        return self.codes * (self.scales * self.step)[:, None]

    def rows_at(self, indices: Tensor) -> Tensor:
        """The product of the table by vectors that hold the scale of one row, and zeros."""
        count = len(self.codes)
        torch.ops.aten._assert_async.msg(((indices >= 0) & (indices < count)).all(), "an index is outside its table")
        pieces = []
        for start in range(0, count, _ROWS_AT_ONCE):
            end = min(start + _ROWS_AT_ONCE, count)
            is_taken = indices[..., None] == torch.arange(start, end, device=indices.device)
            chosen = torch.where(is_taken, self.scales[start:end], 0)
            chosen = quantized_ops.dequantize_per_tensor.default(chosen, self.step, 0, 0, 255, torch.uint8)
            table = quantized_ops.dequantize_per_tensor.default(self.codes[start:end], 1.0, 0, -127, 127, torch.int8)
            pieces.append(F.linear(chosen, table.T))
        return sum(pieces[1:], pieces[0])


def coded(format: Format, levels: Tensor, scales: Tensor) -> Codes:
    return (SteppedCodes if isinstance(format, Int8InSteps) else Codes)(format, levels, scales)
