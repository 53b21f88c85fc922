"""For installs.sh: runs an ONNX file through the provider with the CPU forbidden, and compares it with the CPU."""

import sys

import numpy as np
import onnxruntime

import torch_npu.onnx

assert torch_npu.__file__.startswith(sys.prefix), torch_npu.__file__
options = onnxruntime.SessionOptions()
options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
provider = torch_npu.onnx.add_provider(options, take_all=True)
on_npu, on_cpu = onnxruntime.InferenceSession(sys.argv[1], options), onnxruntime.InferenceSession(sys.argv[1])
ids = np.arange(1000, 1032).reshape(2, 16)
inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
np.testing.assert_allclose(on_npu.run(None, inputs)[0], on_cpu.run(None, inputs)[0], atol=1e-4)
print(provider.report())
assert provider.report().npu_share == 1
