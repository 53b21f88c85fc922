"""Quantisation of an ONNX file into QuantizeLinear and DequantizeLinear nodes. ONNX Runtime runs the samples."""

from torch_npu.onnx.paths import require

require("onnx")
require("onnxruntime")
