"""Prints published/vela.csv: what Arm's Vela compiler estimates for an Ethos-U65. It needs `pip install ethos-u-vela`.

Each network is written as a TensorFlow Lite file in int8. Its weights are uniform noise, which Vela cannot compress.
"""

import csv
import importlib
import operator
import subprocess
import sys
import tempfile
from pathlib import Path

import flatbuffers
import numpy as np
import torch
from networks import NETWORKS
from torch import nn
from torch.fx.passes.shape_prop import ShapeProp

NAMES = ["mobilenet_v1", "mobilenet_v2", "mobilenet_v2_1_4", "mnasnet0_5", "mobileone_s0", "efficientnet_edgetpu_s"]
NAMES += ["squeezenet1_1", "googlenet", "resnet18", "repvgg_a0"]
CHIP = ["--accelerator-config=ethos-u65-256", "--config=Arm/vela.ini", "--system-config=Ethos_U65_High_End"]
CHIP += ["--memory-mode=Dedicated_Sram", "--arena-cache-size=393216"]
INT32, INT8 = 2, 9
SAME, VALID = 0, 1
ACTIVATIONS = {nn.ReLU: 1, nn.ReLU6: 3}


def schema(name):
    return importlib.import_module(f"ethosu.vela.tflite.{name}")


class LiteModel:
    def __init__(self):
        self.builder = flatbuffers.Builder()
        self.buffers, self.tensors, self.operators = [self.table("Buffer")], [], []

    def table(self, kind, **fields):
        """A field is a number, the offset of a table, an array, or a list of tables."""
        builder, module = self.builder, schema(kind)
        for name, value in fields.items():
            if isinstance(value, np.ndarray):
                fields[name] = builder.CreateNumpyVector(value)
            elif isinstance(value, list):
                builder.StartVector(4, len(value), 4)
                for offset in reversed(value):
                    builder.PrependUOffsetTRelative(offset)
                fields[name] = builder.EndVector()
        getattr(module, f"{kind}Start")(builder)
        for name, value in fields.items():
            getattr(module, f"{kind}Add{name}")(builder, value)
        return getattr(module, f"{kind}End")(builder)

    def tensor(self, shape, data=None, scale=0.05):
        if data is not None:
            self.buffers.append(self.table("Buffer", Data=data.reshape(-1).view(np.uint8)))
        fields = {
            "Shape": np.int32(shape),
            "Type": INT32 if data is not None and data.dtype == np.int32 else INT8,
            "Buffer": 0 if data is None else len(self.buffers) - 1,
            "Name": self.builder.CreateString(str(len(self.tensors))),
            "Quantization": self.table("QuantizationParameters", Scale=np.float32([scale]), ZeroPoint=np.int64([0])),
        }
        self.tensors.append(self.table("Tensor", **fields))
        return len(self.tensors) - 1

    def weights(self, shape, outputs):
        noise = np.random.default_rng(len(self.tensors)).integers(-127, 128, shape, np.int8)
        return [self.tensor(shape, noise, 0.001), self.tensor([outputs], np.ones(outputs, np.int32), 0.001 * 0.05)]

    def add(self, op, inputs, shape, kind, **options):
        self.operators.append((op, inputs, self.tensor(shape), kind, options))
        return self.operators[-1][2]

    def finish(self, output):
        codes, operators = list(dict.fromkeys(op for op, *_ in self.operators)), []
        for op, inputs, result, kind, options in self.operators:
            fields = {"Inputs": np.int32(inputs), "Outputs": np.int32([result]), "OpcodeIndex": codes.index(op)}
            fields["BuiltinOptionsType"] = getattr(schema("BuiltinOptions").BuiltinOptions, kind)
            operators.append(self.table("Operator", **fields, BuiltinOptions=self.table(kind, **options)))
        ends = {"Inputs": np.int32([0]), "Outputs": np.int32([output]), "Name": self.builder.CreateString("main")}
        graph = self.table("SubGraph", Tensors=self.tensors, Operators=operators, **ends)
        numbers = [getattr(schema("BuiltinOperator").BuiltinOperator, op) for op in codes]
        tables = [self.table("OperatorCode", DeprecatedBuiltinCode=n, BuiltinCode=n, Version=1) for n in numbers]
        model = self.table("Model", Version=3, OperatorCodes=tables, Subgraphs=[graph], Buffers=self.buffers)
        self.builder.Finish(model, b"TFL3")
        return self.builder.Output()


def shape_of(node):
    """Channels last, and always an image."""
    batch, channels, *pixels = node.meta["tensor_meta"].shape
    return [batch, *(pixels or (1, 1)), channels]


def add_layer(lite, layer, x, source, shape):
    if isinstance(layer, nn.Linear):
        weights = lite.weights([shape[3], 1, 1, source[3]], shape[3])
        return lite.add("CONV_2D", [x, *weights], shape, "Conv2DOptions", StrideW=1, StrideH=1)
    is_global = isinstance(layer, nn.AdaptiveAvgPool2d)
    size, stride = (source[1], 1) if is_global else (np.max(layer.kernel_size), np.max(layer.stride))
    window = {"Padding": SAME if shape[1] == -(-source[1] // stride) else VALID, "StrideW": stride, "StrideH": stride}
    if not isinstance(layer, nn.Conv2d):
        op = "AVERAGE_POOL_2D" if is_global else "MAX_POOL_2D"
        return lite.add(op, [x], shape, "Pool2DOptions", **window, FilterWidth=size, FilterHeight=size)
    if layer.groups == 1:
        weights = lite.weights([shape[3], size, size, source[3]], shape[3])
        return lite.add("CONV_2D", [x, *weights], shape, "Conv2DOptions", **window)
    weights = lite.weights([1, size, size, shape[3]], shape[3])
    return lite.add("DEPTHWISE_CONV_2D", [x, *weights], shape, "DepthwiseConv2DOptions", **window, DepthMultiplier=1)


def as_tflite(model, x):
    graph = torch.fx.symbolic_trace(model)
    ShapeProp(graph).propagate(x)
    lite, tensors = LiteModel(), {}
    for node in graph.graph.nodes:
        inputs = [tensors[each] for each in node.all_input_nodes]
        layer = graph.get_submodule(node.target) if node.op == "call_module" else None
        if node.op == "placeholder":
            tensors[node] = lite.tensor(shape_of(node))
        elif node.op == "output":
            return lite.finish(inputs[0])
        elif node.target is operator.add:
            tensors[node] = lite.add("ADD", inputs, shape_of(node), "AddOptions")
        elif node.target is torch.cat:
            tensors[node] = lite.add("CONCATENATION", inputs, shape_of(node), "ConcatenationOptions", Axis=3)
        elif isinstance(layer, (nn.BatchNorm2d, nn.Identity, nn.Flatten, *ACTIVATIONS)):
            tensors[node] = inputs[0]
            if type(layer) in ACTIVATIONS:
                lite.operators[-1][4]["FusedActivationFunction"] = ACTIVATIONS[type(layer)]
        else:
            tensors[node] = add_layer(lite, layer, inputs[0], shape_of(node.args[0]), shape_of(node))
    raise AssertionError("The graph has no output.")


def estimate(name):
    model, (x,) = NETWORKS[name]()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.tflite")
        path.write_bytes(as_tflite(model, x))
        command = [sys.executable, "-m", "ethosu.vela", path, *CHIP, f"--output-dir={folder}"]
        printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
        assert "CPU operators = 0 " in printed, printed
        (summary,) = csv.DictReader(next(Path(folder).glob("*summary*.csv")).read_text().splitlines())
    return float(summary["inference_time"])


if __name__ == "__main__":
    print("chip,model,precision,time (ms)")
    for name in NAMES:
        print(f"vela,../networks.py:{name},int8,{estimate(name) * 1e3:.4g}", flush=True)
