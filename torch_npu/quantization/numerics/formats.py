"""The formats of weights. Each rounds a matrix that has a row for each output channel, in groups along the rows."""

import abc
from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor

from torch_npu.compat.private_quantization import quantized_ops

_LEAST_SCALE = 2.0**-40
_LEAST_GROUP = 8
# One scale for a whole row would let a single outlier coarsen all of it.
_INT8_GROUP = 128
_SMALL_TABLE, _SMALL_TABLE_GROUP = 1 << 20, 16
_MX_GROUP = 32
# Where a group's largest weight may land. Past -8 it is clipped, which can leave the others a finer grid.
_PEAK_CODES = (-7.0, -7.5, -8.0, -8.5, -9.0)
_E8M0_BIAS = 127


@dataclass(frozen=True)
class Format(abc.ABC):
    group: int

    @property
    @abc.abstractmethod
    def bits(self) -> int: ...

    @abc.abstractmethod
    def scales_of(self, groups: Tensor) -> Tensor:
        """A column, with the scale of each row of ``groups``."""

    @abc.abstractmethod
    def nearest(self, steps: Tensor) -> Tensor:
        """The nearest of the numbers that a code can stand for, before it is scaled."""

    @abc.abstractmethod
    def encode(self, levels: Tensor, scales: Tensor) -> tuple[Tensor, Tensor]:
        """The codes and the scales to store, from the results of ``nearest`` and ``scales``."""

    @abc.abstractmethod
    def decode(self, codes: Tensor, scales: Tensor) -> Tensor:
        """In ops that export."""

    def scales(self, rows: Tensor) -> Tensor:
        return self.scales_of(rows.reshape(-1, self.group)).reshape(len(rows), -1)

    def levels(self, rows: Tensor, scales: Tensor) -> Tensor:
        return self.nearest(rows.unflatten(1, (-1, self.group)) / scales[..., None]).flatten(1)

    def values(self, levels: Tensor, scales: Tensor) -> Tensor:
        result: Tensor = (levels.unflatten(1, (-1, self.group)) * scales[..., None]).flatten(1)
        return result

    def rounded(self, rows: Tensor) -> Tensor:
        scales = self.scales(rows)
        return self.values(self.levels(rows, scales), scales)


class Int8(Format):
    bits = 8
    bounds = (-127, 127)

    def scales_of(self, groups: Tensor) -> Tensor:
        return (groups.abs().amax(1, keepdim=True) / 127).clamp(min=_LEAST_SCALE)

    def nearest(self, steps: Tensor) -> Tensor:
        return steps.round().clamp(*self.bounds)

    def encode(self, levels: Tensor, scales: Tensor) -> tuple[Tensor, Tensor]:
        return levels.to(torch.int8).contiguous(), scales.contiguous()

    def decode(self, codes: Tensor, scales: Tensor) -> Tensor:
        settings = (*self.bounds, torch.int8)
        if scales.shape[1] == 1:
            values = quantized_ops.dequantize_per_channel(codes, scales[:, 0], None, 0, *settings)
        else:
            values = quantized_ops.dequantize_per_channel_group(
                codes, scales, None, *settings, self.group, torch.float32
            )
        return cast(Tensor, values)


class Int8InSteps(Int8):
    """Each row's scale is a multiple of one step, from 1 to 255, so that it can be a code itself."""

    def scales_of(self, groups: Tensor) -> Tensor:
        scales = super().scales_of(groups)
        step = scales.amax() / 255
        return (scales / step).ceil().clamp(max=255) * step


class Int4(Int8):
    bits = 4
    bounds = (-8, 7)

    def scales_of(self, groups: Tensor) -> Tensor:
        """A scale takes the sign that sends its group's largest weight to the side with eight codes."""
        low, high = groups.amin(1, keepdim=True), groups.amax(1, keepdim=True)
        peaks = torch.where(high > -low, high.clamp(min=_LEAST_SCALE), low.clamp(max=-_LEAST_SCALE))
        candidates = [peaks / code for code in _PEAK_CODES]
        errors = [self.nearest(groups / each).mul_(each).sub_(groups).square_().sum(1) for each in candidates]
        return torch.cat(candidates, 1).gather(1, torch.stack(errors, 1).argmin(1, keepdim=True))


@dataclass(frozen=True)
class Minifloat(Format):
    """The elements of the Open Compute Project's microscaling formats, with a power of two for each group, as E8M0."""

    exponent_bits: int
    mantissa_bits: int
    greatest: float

    @property
    def bits(self) -> int:
        return 1 + self.exponent_bits + self.mantissa_bits

    @property
    def _least_exponent(self) -> int:
        return 2 - (1 << (self.exponent_bits - 1))

    def _exponents(self, sizes: Tensor) -> Tensor:
        return sizes.clamp(min=2.0**self._least_exponent).log2().floor()

    def scales_of(self, groups: Tensor) -> Tensor:
        """Of the power of two that clips nothing and the next below it, the one that loses less."""
        safe = (groups.abs().amax(1, keepdim=True) / self.greatest).clamp(min=_LEAST_SCALE).log2().ceil().exp2()
        errors = [(self.nearest(groups / each) * each - groups).square().sum(1, True) for each in (safe, safe / 2)]
        return torch.where(errors[0] <= errors[1], safe, safe / 2)

    def nearest(self, steps: Tensor) -> Tensor:
        steps = steps.clamp(-self.greatest, self.greatest)
        unit = (self._exponents(steps.abs()) - self.mantissa_bits).exp2()
        return (steps / unit).round() * unit

    def encode(self, levels: Tensor, scales: Tensor) -> tuple[Tensor, Tensor]:
        exponents = self._exponents(levels.abs())
        mantissas = levels.abs() / (exponents - self.mantissa_bits).exp2()
        codes = (exponents - self._least_exponent) * (1 << self.mantissa_bits) + mantissas
        codes += (levels < 0) * (1 << (self.bits - 1))
        if self.bits == 4:
            codes = codes[:, 0::2] + 16 * codes[:, 1::2]
        return codes.to(torch.uint8).contiguous(), (scales.log2().round() + _E8M0_BIAS).to(torch.uint8)

    def decode(self, codes: Tensor, scales: Tensor) -> Tensor:
        """By arithmetic, which the compiler does once. A lookup can fault, so each run would repeat it."""
        codes = codes.float()
        if self.bits == 4:
            high = (codes / 16).floor()
            codes = torch.stack([codes - 16 * high, high], 2).flatten(1)
        sign, steps = 1 << (self.bits - 1), 1 << self.mantissa_bits
        body = torch.where(codes >= sign, codes - sign, codes)
        binade = ((body / steps).floor() - 1).clamp(min=0)
        sizes = (body - binade * steps) * (binade + (self._least_exponent - self.mantissa_bits)).exp2()
        return self.values(torch.where(codes >= sign, -sizes, sizes), (scales.float() - _E8M0_BIAS).exp2())


def _fitting_group(depth: int, most: int) -> int | None:
    return next((size for size in range(most, _LEAST_GROUP - 1, -2) if depth % size == 0), None)


def table_format(rows: Tensor) -> Format:
    """A small table, such as one of positions, is added to every token and can afford many scales."""
    most = _SMALL_TABLE_GROUP if rows.numel() <= _SMALL_TABLE else _INT8_GROUP
    return Int8(_fitting_group(rows.shape[1], most) or rows.shape[1])


def format_for(weights: str, depth: int, group_size: int) -> Format | None:
    """None for 4 bits, if rows of ``depth`` cannot be cut into groups."""
    if weights == "channels":
        return Int8(depth)
    if weights == "int8":
        return Int8(_fitting_group(depth, _INT8_GROUP) or depth)
    if weights == "int4":
        return Int4(group) if (group := _fitting_group(depth, group_size)) else None
    group = None if weights == "fp8" else _fitting_group(depth, _MX_GROUP)
    if weights == "mxfp4":
        return Minifloat(group, 2, 1, 6.0) if group else None
    return Minifloat(group or depth, 4, 3, 448.0)
