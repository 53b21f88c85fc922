"""PyTorch's quantize and dequantize ops exist only once a private module has been imported."""

import torch
import torch.ao.quantization.fx._decomposed

quantized_ops = torch.ops.quantized_decomposed


def copied_graph(graph: torch.fx.Graph) -> torch.fx.Graph:
    """With the same signature. ``copy.deepcopy`` would copy that too, and warn of a class that PyTorch uses in it."""
    copy = torch.fx.Graph()
    copy.output(copy.graph_copy(graph, {}))
    copy.set_codegen(graph._codegen)
    return copy
