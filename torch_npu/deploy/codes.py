"""Tells the compiler which stored codes lie within their stated bounds, so that it may keep them in 4 bits."""

from collections.abc import Iterable

import torch
from torch.fx import Node

from torch_npu.compat.private_compile import AtenOp, schema_of
from torch_npu.compiler import lowering


def vouch_for_codes(nodes: Iterable[Node], weights: dict[Node, torch.Tensor]) -> None:
    for node in nodes:
        if not (isinstance(node.target, AtenOp) and node.target.name().startswith("quantized_decomposed::dequantize")):
            continue
        named = dict(zip((argument.name for argument in schema_of(node.target).arguments), node.args, strict=False))
        least, most = ((named | node.kwargs)[name] for name in ("quant_min", "quant_max"))
        codes = weights.get(node.all_input_nodes[0])
        if codes is None or not codes.numel() or not (isinstance(least, int) and isinstance(most, int)):
            continue
        if least <= codes.min().item() and codes.max().item() <= most:
            node.meta[lowering.MORE_ARGUMENTS] = [True]
