"""PyTorch's quantize and dequantize ops exist only once a private module has been imported."""

import torch
import torch.ao.quantization.fx._decomposed

quantized_ops = torch.ops.quantized_decomposed
