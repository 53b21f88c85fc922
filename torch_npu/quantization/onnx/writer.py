"""Calibrates an ONNX model's layers, and writes it with the precision that is chosen for each."""

import collections
from collections.abc import Mapping

import onnx
import torch
from torch import Tensor

from torch_npu._text.progress import progress
from torch_npu.onnx.reading import graphs
from torch_npu.quantization.numerics import smoothing
from torch_npu.quantization.numerics.formats import Int8
from torch_npu.quantization.numerics.observers import Channels, Range
from torch_npu.quantization.numerics.smoothing import Reader, Smoothing
from torch_npu.quantization.onnx.source import Feed, Layer, runs
from torch_npu.quantization.schemes import FLOAT, Settings

_CODES = {"int8": torch.uint8, "int16": torch.int16}


class _Draft:
    """New nodes and tensors, each made once. Their names start with something that no name of the model does."""

    def __init__(self, prefix: str) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.tensors: dict[str, onnx.TensorProto] = {}
        self._prefix = prefix
        self._made: set[str] = set()

    def tensor(self, name: str, value: Tensor) -> str:
        name = self._prefix + name
        self.tensors[name] = onnx.numpy_helper.from_array(value.contiguous().numpy(), name)
        return name

    def node(self, op: str, name: str, *inputs: str, **attributes: int) -> str:
        name = self._prefix + name
        if name not in self._made:
            self._made.add(name)
            self.nodes.append(onnx.helper.make_node(op, inputs, [name], name, **attributes))  # type: ignore[arg-type]
        return name

    def rounded(self, value: str, seen: Range, dtype: torch.dtype) -> str:
        (scale, zero), stem = seen.grid(dtype), f"{value}/{str(dtype).removeprefix('torch.')}"
        grid = (
            self.tensor(f"{stem}/scale", torch.tensor(scale)),
            self.tensor(f"{stem}/zero", torch.tensor(zero, dtype=dtype)),
        )
        return self.node("DequantizeLinear", stem, self.node("QuantizeLinear", f"{stem}/codes", value, *grid), *grid)


class Writer:
    def __init__(self, model: onnx.ModelProto, layers: list[Layer], settings: Settings, feeds: list[Feed]) -> None:
        self._model, self._settings = model, settings
        self._layers = {layer.name: layer for layer in layers if layer.left_because is None}
        names = [name for node in graphs.all_nodes(model) for name in (node.name, *node.input, *node.output)]
        self._prefix = "quantized/"
        while any(name.startswith(self._prefix) for name in names):
            self._prefix = "_" + self._prefix
        self._channels: dict[Layer, Channels] = {}
        self._smoothings: dict[Layer, Smoothing] = {}
        self._ranges: dict[tuple[str, Smoothing | None], Range] = {}
        self._codes: dict[Layer, tuple[Tensor, Tensor, Tensor | None]] = {}
        products = [layer for layer in self._layers.values() if not layer.is_table]
        self._observe_channels([layer for layer in products if layer.weight is not None], feeds)
        if settings.scheme in _CODES:
            self._observe_ranges(products, feeds)

    def _observe_channels(self, layers: list[Layer], feeds: list[Feed]) -> None:
        readers = collections.defaultdict(list)
        for layer in layers:
            readers[layer.node.input[0], 1 if layer.node.op_type == "Conv" else -1].append(layer)
        seen = {key: Channels(found[0].name, key[1], pairs=False) for key, found in readers.items()}
        for values in progress(runs(self._model, feeds, [name for name, _ in seen]), "Observing channels", len(feeds)):
            for (name, _), channels in seen.items():
                channels.observe(values[name])
        uses = collections.Counter(layer.weight_name for layer in self._layers.values())
        inputs = {value.name for value in self._model.graph.input}
        for (name, axis), found in readers.items():
            if not seen[name, axis].count:
                continue
            self._channels |= dict.fromkeys(found, seen[name, axis])
            own = [layer for layer in found if uses[layer.weight_name] == 1 and self._is_plain(layer)]
            if self._settings.smooth and self._settings.scheme == "int8" and axis == -1 and own and name not in inputs:
                weights = [Reader(layer.rows, 1, Int8(layer.rows.shape[1])) for layer in own]
                if chosen := smoothing.choose(seen[name, axis], weights, rounds_input=True, may_shift=True):
                    self._smoothings |= dict.fromkeys(own, chosen)

    @staticmethod
    def _is_plain(layer: Layer) -> bool:
        return all(each.f == 1 for each in layer.node.attribute if each.name == "alpha")

    def _observe_ranges(self, layers: list[Layer], feeds: list[Feed]) -> None:
        for layer in layers:
            calibrator = self._settings.calibrator or ("histogram" if layer.node.op_type == "Conv" else "minmax")
            for name in layer.node.input[: 2 if layer.weight is None else 1]:
                self._ranges.setdefault((name, self._smoothings.get(layer)), Range(layer.name, calibrator))
        for values in progress(
            runs(self._model, feeds, [name for name, _ in self._ranges]), "Finding ranges", len(feeds)
        ):
            for (name, chosen), seen in self._ranges.items():
                seen.observe(values[name] if chosen is None else chosen(values[name]))

    def _weight(self, layer: Layer) -> tuple[Tensor, Tensor, Tensor | None]:
        """Its codes and scales, and what to add to its result."""
        if layer not in self._codes:
            assert layer.weight is not None
            format, chosen, seen = Int8(layer.rows.shape[1]), self._smoothings.get(layer), self._channels.get(layer)
            rows = layer.rows if chosen is None else layer.rows * chosen.factors
            scales = format.scales(rows)
            levels, change = format.levels(rows, scales), None
            if chosen is not None and chosen.means is not None:
                change = layer.rows @ chosen.means
            elif seen is not None and self._settings.correct_bias and self._is_plain(layer):
                means = smoothing.spread(seen.mean, rows, layer.attribute("group", 1))
                change = ((rows - format.values(levels, scales)) * means).sum(1)
            codes = levels.to(torch.int8).reshape(layer.weight.movedim(layer.axis, 0).shape).movedim(0, layer.axis)
            self._codes[layer] = codes, scales[:, 0], change
        return self._codes[layer]

    def size_bytes(self, layer: Layer, scheme: str) -> int:
        return 0 if layer.weight is None else layer.weight.numel() * (4 if scheme == FLOAT else 1)

    def _rounded_input(self, draft: _Draft, layer: Layer, scheme: str) -> str:
        name, chosen = layer.node.input[0], self._smoothings.get(layer)
        value = name
        if chosen is not None and chosen.means is not None:
            value = draft.node("Sub", f"{name}/centred", value, draft.tensor(f"{name}/means", chosen.means))
            value = draft.node("Mul", f"{name}/smoothed", value, draft.tensor(f"{name}/gains", chosen.gains))
        return draft.rounded(value, self._ranges[name, chosen], _CODES[scheme]) if scheme in _CODES else value

    def _add_layer(self, draft: _Draft, layer: Layer, scheme: str, node: onnx.NodeProto) -> None:
        """``node`` is a copy of the layer's."""
        change = None
        if not layer.is_table:
            node.input[0] = self._rounded_input(draft, layer, scheme)
        if layer.weight is None:
            node.input[1] = draft.rounded(node.input[1], self._ranges[node.input[1], None], torch.int8)
        else:
            (codes, scales, change), stem = self._weight(layer), f"{layer.weight_name}/{layer.axis}"
            stored = draft.tensor(f"{stem}/codes", codes), draft.tensor(f"{stem}/scales", scales)
            node.input[0 if layer.is_table else 1] = draft.node("DequantizeLinear", stem, *stored, axis=layer.axis)
        draft.nodes.append(node)
        if change is not None and layer.weight is not None:
            addend = draft.tensor(f"{layer.name}/correction", change.reshape(-1, *[1] * (layer.weight.dim() - 2)))
            result, node.output[0] = node.output[0], f"{self._prefix}{node.name}/uncorrected"
            draft.nodes.append(onnx.helper.make_node("Add", [node.output[0], addend], [result], node.output[0]))

    def twin_of(self, layer: Layer) -> str:
        return f"{self._prefix}{layer.name}/twin"

    def write(self, choices: Mapping[Layer, str], as_twins: bool = False) -> onnx.ModelProto:
        """With ``as_twins``, the model stays in floats, and has each quantised layer beside the float one."""
        draft = _Draft(self._prefix)
        # A shortcut reads the bytes that a convolution does, so that no floats are stored beside them.
        convolutions = [x for x, scheme in choices.items() if x.node.op_type == "Conv" and scheme in _CODES]
        in_bytes = {} if as_twins else {layer.node.input[0]: layer for layer in convolutions}
        for original in self._model.graph.node:
            node, layer = onnx.NodeProto.FromString(original.SerializeToString()), self._layers.get(original.name)
            if layer is None or choices.get(layer, FLOAT) == FLOAT:
                for place, name in enumerate(node.input if node.op_type == "Add" else ()):
                    if reader := in_bytes.get(name):
                        node.input[place] = self._rounded_input(draft, reader, choices[reader])
                draft.nodes.append(node)
                continue
            if as_twins:
                draft.nodes.append(original)
                node.name = node.output[0] = self.twin_of(layer)
            self._add_layer(draft, layer, choices[layer], node)
        old = self._model.graph
        graph = onnx.helper.make_graph(draft.nodes, old.name, old.input, old.output, list(draft.tensors.values()))
        model = onnx.helper.make_model(graph, opset_imports=self._model.opset_import, ir_version=self._model.ir_version)
        needed = {name for node in graphs.all_nodes(model) for name in node.input} | {x.name for x in old.output}
        model.graph.initializer.extend(tensor for tensor in old.initializer if tensor.name in needed)
        model.metadata_props.extend(self._model.metadata_props)
        return model
