"""An ONNX model in floats, its layers, and runs of it."""

import fnmatch
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from torch import Tensor

from torch_npu.onnx.reading import graphs, model_file, tensors
from torch_npu.onnx.source_model import SourceModel

Feed = dict[str, Any]
_LEAST_OPSET = 21  # It has 16-bit codes.
_LEAST_IR_VERSION = 10


@dataclass(eq=False)
class Layer:
    """It goes by its node's name."""

    node: onnx.NodeProto
    weight: Tensor | None  # None if both factors are computed.
    axis: int  # Of the weight's output channels, or of a table's rows.
    left_because: str | None = None

    @property
    def name(self) -> str:
        return self.node.name

    @property
    def is_table(self) -> bool:
        return self.node.op_type == "Gather"

    @property
    def weight_name(self) -> str:
        name: str = self.node.input[0 if self.is_table else 1]
        return name

    @property
    def rows(self) -> Tensor:
        assert self.weight is not None
        return self.weight.movedim(self.axis, 0).flatten(1)

    def attribute(self, name: str, default: int) -> int:
        return next((each.i for each in self.node.attribute if each.name == name), default)


def _restore_domains(model: onnx.ModelProto, path: object) -> None:
    for node in graphs.all_nodes(model):
        if node.domain == graphs.UNREGISTERED:
            if onnx.defs.has(node.op_type):
                raise ValueError(
                    f"{path} has an old form of {node.op_type}, which cannot be converted. "
                    f"Export it with opset {_LEAST_OPSET} or later."
                )
            node.domain = ""


def _store_constants(graph: onnx.GraphProto) -> None:
    """A weight may be in a node of its own."""
    outputs = {value.name for value in graph.output}
    for index, node in reversed(list(enumerate(graph.node))):
        is_constant = node.op_type == "Constant" and not node.domain and node.output[0] not in outputs
        if is_constant and len(node.attribute[0].t.dims) > 1:
            graph.initializer.append(node.attribute[0].t)
            graph.initializer[-1].name = node.output[0]
            del graph.node[index]


def read(path: str | os.PathLike[str]) -> onnx.ModelProto:
    source = SourceModel(path)
    source.check_sound()
    model: onnx.ModelProto = source.model
    if graphs.opsets_of(model).get("", _LEAST_OPSET) < _LEAST_OPSET:
        try:
            model = onnx.version_converter.convert_version(model, _LEAST_OPSET)
        except (RuntimeError, onnx.version_converter.ConvertError) as error:
            problem = model_file.one_line(error)
            raise ValueError(f"{source.path} cannot be converted to opset {_LEAST_OPSET}: {problem}") from None
    model.ir_version = max(model.ir_version, _LEAST_IR_VERSION)
    _restore_domains(model, source.path)
    _store_constants(model.graph)
    attributes = [each for node in graphs.all_nodes(model) for each in node.attribute]
    stored = [tensor for graph in graphs.all_graphs(model) for tensor in graph.initializer]
    stored += [tensor for each in attributes for tensor in (each.t, *each.tensors)]
    held = [tensor for tensor in stored if tensor.data_location == onnx.TensorProto.EXTERNAL]
    if sum(map(tensors.stored_bytes, held)) > model_file.MAX_FILE_BYTES:
        raise ValueError(f"{source.path} has over 2 GiB of weights, which is more than can be quantised.")
    for tensor in held:
        tensor.raw_data = bytes(source.file.tensors.content(tensor))
        tensor.ClearField("data_location")
        tensor.ClearField("external_data")
    fed = graphs.fed_inputs(model.graph)
    del model.graph.input[:]
    model.graph.input.extend(fed)
    return model


def find_layers(model: onnx.ModelProto, skip: list[str], rounds_inputs: bool, with_computed: bool) -> list[Layer]:
    graph = model.graph
    stored = {each.name: each for each in graph.initializer if each.data_type == onnx.TensorProto.FLOAT}
    floats = {
        x.name for x in (*graph.value_info, *graph.output) if x.type.tensor_type.elem_type == onnx.TensorProto.FLOAT
    }
    rounded = {node.output[0] for node in graph.node if node.op_type == "DequantizeLinear"}
    layers = []
    for node in graph.node:
        if node.domain or node.op_type not in ("MatMul", "Gemm", "Conv", "Gather"):
            continue
        layer = Layer(node, None, 0)
        weight = stored.get(layer.weight_name)
        if weight is not None and 0 not in weight.dims and (node.op_type == "Conv" or len(weight.dims) == 2):
            if layer.attribute("axis" if layer.is_table else "transA", 0) or (
                not layer.is_table and node.input[0] in stored
            ):
                continue
            layer.weight = torch.tensor(onnx.numpy_helper.to_array(weight))
            layer.axis = int(node.op_type in ("MatMul", "Gemm") and not layer.attribute("transB", 0))
            if not layer.weight.isfinite().all():
                raise ValueError(f"{weight.name} has values that are not finite, and cannot be quantised.")
            layers.append(layer)
        elif with_computed and node.op_type == "MatMul" and node.output[0] in floats and rounded.isdisjoint(node.input):
            layers.append(layer)
    for pattern in skip:
        named = [x for x in layers if fnmatch.filter((x.name, x.weight_name), pattern)]
        if not named:
            example = f", such as {layers[0].name!r}" if layers else ""
            raise ValueError(f"skip has {pattern!r}, which matches no name of a layer or its weight{example}.")
        for layer in named:
            layer.left_because = "skip names it"
    for layer in layers:
        if layer.node.op_type == "Conv" and not rounds_inputs:
            layer.left_because = "int8-weights is not for convolutions"
    if not any(layer.weight is not None and layer.left_because is None for layer in layers):
        raise ValueError("The model has no float32 MatMul, Gemm, Conv or Gather with a weight left to quantise.")
    return layers


def other_matrices(model: onnx.ModelProto, layers: list[Layer]) -> Iterator[tuple[str, str]]:
    """The names of those that something other than a layer reads, with the reason that they stay."""
    kinds = (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16, onnx.TensorProto.DOUBLE)
    stored = {x.name for x in model.graph.initializer if x.data_type in kinds and sum(n > 1 for n in x.dims) > 1}
    taken = {(layer.name, layer.weight_name) for layer in layers if layer.weight is not None}
    for node in graphs.all_nodes(model):
        for name in node.input:
            if name in stored and (node.name, name) not in taken:
                yield name, f"it is read by {node.op_type}, and is not a float32 layer's weight"


def as_feeds(model: onnx.ModelProto, given: Iterable[Any] | None) -> list[Feed]:
    if given is None:
        raise ValueError("An ONNX file has no example inputs, so it needs samples.")
    if isinstance(given, Tensor | np.ndarray | Mapping):
        raise TypeError("samples must be a list of inputs. Put a single one in a list.")
    names, feeds = [value.name for value in model.graph.input], []
    for index, each in enumerate(given):
        values = each if isinstance(each, Mapping | tuple | list) else [each]
        feed = dict(values) if isinstance(values, Mapping) else dict(zip(names, values, strict=False))
        if len(values) != len(names) or feed.keys() != set(names):
            found = ", ".join(values) if isinstance(values, Mapping) else f"{len(values)} values"
            raise ValueError(f"Sample {index} does not fit: the model takes ({', '.join(names)}), not ({found}).")
        feeds.append(
            {name: x.numpy(force=True) if isinstance(x, Tensor) else np.asarray(x) for name, x in feed.items()}
        )
    if not feeds:
        raise ValueError("There are no samples to run the model on.")
    return feeds


def runs(model: onnx.ModelProto, feeds: Iterable[Feed], extra: Iterable[str] = ()) -> Iterator[dict[str, Tensor]]:
    """The outputs and the ``extra`` values for each feed, by the graph as it is written."""
    outputs, count = [value.name for value in model.graph.output], len(model.graph.output)
    outputs = list(dict.fromkeys([*outputs, *extra]))
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs[count:])
    content = model.SerializeToString()
    del model.graph.output[count:]
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 4, torch.get_num_threads()
    doing = "ONNX Runtime cannot load the model"
    try:
        session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
        for index, feed in enumerate(feeds):
            doing = f"Sample {index} does not fit"
            yield dict(zip(outputs, map(torch.from_numpy, session.run(outputs, feed)), strict=True))
    except Exception as error:  # Its errors have no other base.
        raise ValueError(f"{doing}: {model_file.one_line(error)}") from None
