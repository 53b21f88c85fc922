"""Learns from the samples how to smooth each layer's input, and in what range to round each value."""

import collections
from typing import Any

from torch import Tensor, nn
from torch.fx import Node

from torch_npu._text.progress import progress
from torch_npu.quantization.graph.editing import operand
from torch_npu.quantization.graph.layers import Kind, Layer, Unit
from torch_npu.quantization.graph.stored_values import base_of, is_input
from torch_npu.quantization.numerics import smoothing
from torch_npu.quantization.numerics.formats import format_for
from torch_npu.quantization.numerics.observers import Channels, Range
from torch_npu.quantization.numerics.products import Floats, Lookup, Product
from torch_npu.quantization.numerics.smoothing import Reader, Smoothing
from torch_npu.quantization.running import Run
from torch_npu.quantization.samples import Sample
from torch_npu.quantization.schemes import Settings
from torch_npu.quantization.skeleton import Skeleton, range_source, sole_producer


def float_filling(skeleton: Skeleton) -> dict[str, nn.Module]:
    """With which the skeleton computes what the program does."""
    filling: dict[str, nn.Module] = {site.slot: nn.Identity() for site in skeleton.sites}
    for layer in skeleton.layers:
        weight = None if layer.unit.rows is None else Floats(layer.rows)
        if weight is not None and layer.kind is Kind.TABLE:
            filling[layer.slot] = Lookup(layer.operation, weight, None, layer.dtype)
        else:
            plain: list[nn.Module] = [nn.Identity() for _ in layer.node.args]
            filling[layer.slot] = Product(layer.operation, weight, layer.bias, plain, layer.dtype)
    return filling


class Calibration:
    """Unless the samples ``are_typical``, it learns nothing of the channels, and weights go to the nearest code."""

    def __init__(self, skeleton: Skeleton, settings: Settings, samples: list[Sample], are_typical: bool) -> None:
        self._skeleton, self._settings = skeleton, settings
        self._layers = [layer for layer in skeleton.layers if layer.unit.left_because is None]
        self.channels: dict[Layer, Channels] = {}
        self.smoothings: dict[Layer, Smoothing] = {}
        self.equalized: dict[Layer, Tensor] = {}  # What the layer before now divides each channel by.
        self._ranges: dict[object, Range] = {}
        if are_typical and (settings.smooth or settings.correct_bias or settings.compensate):
            self._observe_channels(samples)
        if settings.smooth:
            self._smooth()
        if skeleton.scheme.is_static or any(site.purpose == "table" for site in skeleton.sites):
            if not are_typical:
                raise ValueError(f"{skeleton.chip.name} needs samples, to find the range of each table's input.")
            self._observe_ranges(samples)

    def leave_room(self) -> None:
        """In the ranges that would otherwise end at the samples' extremes, unless the user asked for that."""
        for each in self._ranges.values():
            if self._settings.calibrator is None and each.calibrator == "minmax":
                each.leave_room()

    def range_of(self, layer: Layer, place: int) -> Range:
        return self._ranges[self._key(layer, place)]

    def range_at(self, source: Node) -> Range:
        return self._ranges[range_source(source)]

    def _key(self, layer: Layer, place: int) -> object:
        source = operand(layer.node, place)
        return (source, "smoothed") if layer in self.smoothings else range_source(source)

    def _observe_channels(self, samples: list[Sample]) -> None:
        wants_pairs = self._settings.compensate and self._skeleton.scheme.weights in ("int4", "mxfp4")
        shared: dict[object, Channels] = {}
        watched: dict[Node, Channels] = {}
        for layer in self._layers:
            if layer.kind not in (Kind.LINEAR, Kind.CONVOLUTION):
                continue
            is_alone = len(self._products(layer.unit)) == 1
            key = (layer.input if is_alone else layer.unit, layer.kind)
            if key not in shared or not is_alone:
                axis = -1 if layer.kind is Kind.LINEAR else 1
                watched[layer.node] = shared.setdefault(key, Channels(layer.unit.name, axis, wants_pairs))
            self.channels[layer] = shared[key]

        def watch(node: Node, inputs: tuple[Any, ...], _: Any) -> None:
            if node in watched:
                watched[node].observe(inputs[0])

        floats = float_filling(self._skeleton)
        for sample in progress(samples, "Observing channels"):
            Run(self._skeleton, sample).finish(floats, watch)
        self.channels = {layer: seen for layer, seen in self.channels.items() if seen.count}

    @staticmethod
    def _products(unit: Unit) -> list[Layer]:
        return [layer for layer in unit.layers if layer.kind is not Kind.TABLE]

    def _smooth(self) -> None:
        """Layers that read one value share its smoothing, and so its codes."""
        skeleton, scheme = self._skeleton, self._skeleton.scheme
        readers = collections.defaultdict(list)
        for layer, seen in self.channels.items():
            if len(self._products(layer.unit)) == 1:
                readers[seen].append(layer)
        for seen, layers in readers.items():
            first = layers[0]
            formats = [format_for(scheme.weights, x.rows.shape[1], self._settings.group_size) for x in layers]
            weights = [Reader(x.rows.float().cpu(), x.groups, f) for x, f in zip(layers, formats, strict=True) if f]
            rounds_input = scheme.activations in ("int8", "dynamic")
            if not weights or not (rounds_input or weights[0].format.bits == 4):
                continue
            if first.kind is Kind.CONVOLUTION:
                self._equalize(first, seen, weights)
                continue
            # A chip with no float32 can do nothing to an input but round it.
            may_change = skeleton.chip.has_float32 or not is_input(base_of(first.input))
            if may_change and (chosen := smoothing.choose(seen, weights, rounds_input, may_shift=True)):
                self.smoothings |= dict.fromkeys(layers, chosen.to(first.rows.device))

    def _equalize(self, layer: Layer, seen: Channels, weights: list[Reader]) -> None:
        """Between two convolutions it costs nothing, as the factors go into the first one's weights."""
        producer = sole_producer(layer, self._layers)
        if producer is None or producer.kind is not Kind.CONVOLUTION or len(producer.unit.layers) > 1:
            return
        if chosen := smoothing.choose(seen, weights, rounds_input=True, may_shift=False):
            factors = self.equalized[layer] = chosen.factors
            factors = factors.to(layer.rows.device)
            producer.unit.rows = producer.rows / factors[:, None]
            producer.bias = None if producer.bias is None else producer.bias / factors
            layer.unit.rows = layer.rows * smoothing.spread(factors, layer.rows, layer.groups)

    def _calibrator(self, unit: Unit | None) -> str:
        """A convolution's outliers are mostly noise. A transformer's carry meaning."""
        if unit is None or self._skeleton.scheme.activations != "int8":
            return "minmax"
        return self._settings.calibrator or ("histogram" if unit.has(Kind.CONVOLUTION) else "minmax")

    def _observe_ranges(self, samples: list[Sample]) -> None:
        watched: dict[str, list[tuple[int, nn.Module, Range]]] = collections.defaultdict(list)

        def add(key: object, slot: str, place: int, name: str, unit: Unit | None, before: nn.Module) -> None:
            if key not in self._ranges:
                self._ranges[key] = Range(
                    name, self._calibrator(unit), unit is None and key in self._skeleton.may_be_masked
                )
                watched[slot].append((place, before, self._ranges[key]))

        # A pool's input is seen before its output, which has the same key.
        for site in self._skeleton.sites:
            if site.purpose == "bytes":
                add(range_source(site.source), site.slot, 0, site.source.name, site.owner, nn.Identity())
        for layer in self._layers if self._skeleton.scheme.is_static else ():
            for place in range(len(layer.node.args) * (layer.kind is not Kind.TABLE)):
                before = self.smoothings.get(layer, nn.Identity())
                add(self._key(layer, place), layer.slot, place, layer.unit.name, layer.unit, before)
        for site in self._skeleton.sites:
            if site.purpose == "table" or self._skeleton.chip.floats is None:
                add(range_source(site.source), site.slot, 0, site.source.name, None, nn.Identity())

        def watch(node: Node, inputs: tuple[Any, ...], _: Any) -> None:
            for place, before, observer in watched.get(str(node.target), ()):
                observer.observe(before(inputs[place]))

        floats = float_filling(self._skeleton)
        for sample in progress(samples, "Finding ranges"):
            Run(self._skeleton, sample).finish(floats, watch)
