"""Makes the modules for a skeleton's slots, at the precision that is chosen for each layer."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor, nn

from torch_npu.quantization.calibration import Calibration, float_filling
from torch_npu.quantization.graph.layers import Kind, Layer, Unit
from torch_npu.quantization.numerics.compensation import compensated_levels
from torch_npu.quantization.numerics.formats import Format, Int8InSteps, format_for, table_format
from torch_npu.quantization.numerics.products import Floats, Lookup, Product, Trained, coded
from torch_npu.quantization.numerics.roundings import ToCodes, ToDynamicCodes, ToHalf, ToMaskedCodes
from torch_npu.quantization.numerics.smoothing import spread
from torch_npu.quantization.schemes import FLOAT, SCHEMES, Settings
from torch_npu.quantization.skeleton import Site, Skeleton

Choices = Mapping[Unit, str]


class Filler:
    """It remembers what it has made. With ``trains``, weights stay floats that are rounded at each use."""

    def __init__(self, skeleton: Skeleton, settings: Settings, calibration: Calibration, trains: bool = False) -> None:
        self.skeleton, self._settings, self._calibration, self._trains = skeleton, settings, calibration, trains
        self._chip = skeleton.chip
        self.floats = float_filling(skeleton)
        self._made: dict[tuple[Unit, str], dict[str, nn.Module]] = {}

    def ladder(self, unit: Unit) -> list[str]:
        """The precisions that the unit may have, from the coarsest."""
        if unit.left_because is not None:
            return [FLOAT]
        scheme = self._settings.scheme
        if all(layer.kind is Kind.TABLE for layer in unit.layers):  # Only its size is at stake, so it keeps 8 bits.
            rungs = ["int8-weights"]
        else:
            finer = SCHEMES[scheme].finer
            rungs = [each for each in (scheme, finer) if each and (unit.rows is None or self._format(unit, each))]
        is_product = any(layer.kind is not Kind.TABLE for layer in unit.layers)
        return rungs + [FLOAT] * (self.skeleton.can_stay_float(unit) and not (is_product and self._chip.floats is None))

    def coarsest(self) -> dict[Unit, str]:
        return {unit: self.ladder(unit)[0] for unit in self.skeleton.units}

    def fill(self, choices: Choices) -> dict[str, nn.Module]:
        filling = {site.slot: self._wide(site) for site in self.skeleton.sites if site.owner is None}
        for unit, scheme in choices.items():
            filling |= self.fill_unit(unit, scheme)
        return filling

    def fill_unit(self, unit: Unit, scheme: str) -> dict[str, nn.Module]:
        """Its layers, and the roundings between layers that follow its precision."""
        if (unit, scheme) not in self._made:
            made = self._in_floats(unit) if scheme == FLOAT else self._in_codes(unit, scheme)
            for site in self.skeleton.sites:
                if site.owner is unit:
                    dtype = {"int8": torch.uint8, "int16": torch.int16}.get(scheme)
                    grid = dtype and self._calibration.range_at(site.source).grid(dtype)
                    made[site.slot] = ToCodes(dtype, *grid) if dtype and grid else self._wide(site)
            device = unit.layers[0].node.meta["val"].device
            self._made[unit, scheme] = {slot: module.to(device) for slot, module in made.items()}
        return self._made[unit, scheme]

    def _wide(self, site: Site) -> nn.Module:
        if site.purpose == "table" or self._chip.floats is None:
            seen = self._calibration.range_at(site.source)
            if site.purpose == "stores" and seen.mask_value is not None:
                return ToMaskedCodes(torch.int16, *seen.grid(torch.int16), seen.mask_value)
            return ToCodes(torch.int16, *seen.grid(torch.int16))
        return nn.Identity() if self._chip.has_float32 else ToHalf(site.source in self.skeleton.may_be_masked)

    def _format(self, unit: Unit, scheme: str) -> Format | None:
        assert unit.rows is not None
        depth, first = unit.rows.shape[1], unit.layers[0]
        if all(layer.kind is Kind.TABLE for layer in unit.layers):
            return table_format(unit.rows) if self._chip.can_gather or not first.node.args else Int8InSteps(depth)
        return format_for(SCHEMES[scheme].weights, depth, self._settings.group_size)

    def _in_floats(self, unit: Unit) -> dict[str, nn.Module]:
        in_half = self._chip.floats == torch.float16
        weight: nn.Module | None = None
        if unit.rows is not None:
            rows = unit.rows.to(torch.float16 if in_half else unit.layers[0].dtype)
            if not rows.sum(dtype=torch.float64).isfinite():
                raise self._chip.refusal([f"{unit.name}: it has weights too large for float16"])
            weight = Trained(unit.rows.float()) if self._trains else Floats(rows)
        made: dict[str, nn.Module] = {}
        for layer in unit.layers:
            if weight is not None and layer.kind is Kind.TABLE:
                made[layer.slot] = Lookup(layer.operation, weight, None, layer.dtype)
            else:
                plain: list[nn.Module] = [nn.Identity() for _ in layer.node.args]
                dtype = torch.float16 if in_half else layer.dtype
                made[layer.slot] = Product(layer.operation, weight, layer.bias, plain, dtype)
        return made

    def _in_codes(self, unit: Unit, scheme: str) -> dict[str, nn.Module]:
        if unit.rows is None:
            (layer,) = unit.layers
            right = ToCodes(torch.int8, *self._calibration.range_of(layer, 1).grid(torch.int8))
            roundings = [self._rounding(layer, scheme), right]
            return {layer.slot: Product(layer.operation, None, None, roundings, torch.float32)}
        format = self._format(unit, scheme)
        assert format is not None
        product = next((layer for layer in unit.layers if layer.kind is not Kind.TABLE), unit.layers[0])
        smoothing = self._calibration.smoothings.get(product)
        exact = unit.rows.float().cpu()
        rows = exact if smoothing is None else exact * smoothing.factors
        scales = format.scales(rows)
        levels = self._levels(product, rows, scales, format)
        weight: nn.Module = coded(format, levels, scales)
        if self._trains:  # It starts from the same codes, also where those are not the nearest.
            is_nearest = levels == format.levels(rows, scales)
            weight = Trained(torch.where(is_nearest, rows, format.values(levels, scales)), format, scales)
        is_minifloat = "fp" in SCHEMES[scheme].weights
        dtype = torch.float16 if is_minifloat and self._chip.floats == torch.float16 else torch.float32
        made: dict[str, nn.Module] = {}
        for layer in unit.layers:
            if layer.kind is Kind.TABLE:
                made[layer.slot] = Lookup(
                    layer.operation, weight, None if smoothing is None else smoothing.gains, layer.dtype
                )
                continue
            rounding = self._rounding(layer, scheme)
            if smoothing is not None:
                rounding = nn.Sequential(smoothing, rounding)
            bias = self._bias(layer, exact, lambda: format.values(levels, scales))
            made[layer.slot] = Product(layer.operation, weight, bias, [rounding], dtype)
        return made

    def _levels(self, layer: Layer, rows: Tensor, scales: Tensor, format: Format) -> Tensor:
        seen = self._calibration.channels.get(layer)
        moments = seen.covariance if seen is not None and format.bits == 4 else None
        if seen is None or moments is None:
            return format.levels(rows, scales)
        if not self._settings.correct_bias:
            moments = moments + torch.outer(seen.mean, seen.mean)
        if smoothing := self._calibration.smoothings.get(layer):
            moments = moments / torch.outer(smoothing.factors, smoothing.factors)
        return compensated_levels(rows, scales, format, moments, seen.count)

    def _bias(self, layer: Layer, exact: Tensor, rounded: Callable[[], Tensor]) -> Tensor | None:
        """With what centring took from the input, and less the mean error that rounding the weights leaves."""
        bias = None if layer.bias is None else layer.bias.float().cpu()
        seen, smoothing = self._calibration.channels.get(layer), self._calibration.smoothings.get(layer)
        if smoothing is not None and smoothing.means is not None:
            change = exact @ smoothing.means  # The input's mean is now 0, so the weights' errors have none.
        elif seen is not None and self._settings.correct_bias:
            errors = exact - (rounded() if smoothing is None else rounded() / smoothing.factors)
            change = (errors * spread(seen.mean / self._calibration.equalized.get(layer, 1), exact, layer.groups)).sum(
                1
            )
        else:
            return bias
        return change if bias is None else bias + change

    def _rounding(self, layer: Layer, scheme: str) -> nn.Module:
        activations = SCHEMES[scheme].activations
        if activations is None:
            return nn.Identity() if self._chip.has_float32 else ToHalf()
        if activations == "dynamic":
            return ToDynamicCodes(by_row=layer.kind is Kind.LINEAR)
        dtype = torch.uint8 if activations == "int8" else torch.int16
        return ToCodes(dtype, *self._calibration.range_of(layer, 0).grid(dtype))
