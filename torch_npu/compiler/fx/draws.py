"""Records the random ops that eager mode reaches as ops in place, so that a file draws the same numbers."""

from typing import Any

import torch
from torch.fx import Node

from torch_npu.compat.private_compile import schema_of
from torch_npu.compiler.fx.importer import Importer

_aten = torch.ops.aten
# The op that fills a tensor, and the names of its arguments. A number stands for one that the op does not have.
_FILLS: dict[Any, tuple[Any, ...]] = {
    _aten.uniform.default: ("uniform_", "from", "to"),
    _aten.normal_functional.default: ("normal_", "mean", "std"),
    _aten.normal.float_float: ("normal_", "mean", "std"),
    _aten.log_normal.default: ("log_normal_", "mean", "std"),
    _aten.exponential.default: ("exponential_", "lambd"),
    _aten.cauchy.default: ("cauchy_", "median", "sigma"),
    _aten.geometric.default: ("geometric_", "p"),
    _aten.bernoulli.p: ("bernoulli_.float", "p"),
    _aten.bernoulli.Tensor: ("bernoulli_.Tensor", "p"),
    _aten.random.default: ("random_",),
    _aten.random.to: ("random_.to", "to"),
    getattr(_aten.random, "from"): ("random_.from", "from", "to"),
    **dict.fromkeys((_aten.rand.default, _aten.rand_like.default), ("uniform_", 0.0, 1.0)),
    **dict.fromkeys((_aten.randn.default, _aten.randn_like.default), ("normal_", 0.0, 1.0)),
    **dict.fromkeys((_aten.randint.default, _aten.randint_like.default), ("random_.from", 0, "high")),
    **dict.fromkeys((_aten.randint.low, _aten.randint_like.low_dtype), ("random_.from", "low", "high")),
}
OPS = frozenset({*_FILLS, _aten.randperm.default})


def record(importer: Importer, node: Node) -> Any:
    call, dtype = importer.module.call, node.meta["val"].dtype
    declared = schema_of(node.target).arguments  # type: ignore[arg-type]
    given = {each.name: each.default_value for each in declared}
    given |= dict(zip(given, node.args, strict=False)) | dict(node.kwargs)
    if node.target is _aten.randperm.default:
        return call("_to_copy", [call("randperm.generator_out", [importer.operand(given["n"])]), dtype])
    fill, *names = _FILLS[node.target]
    is_like = "self" in given
    blank = call("zeros_like" if is_like else "zeros", [importer.operand(given["self" if is_like else "size"]), dtype])
    return call(fill, [blank, *(importer.operand(given.get(name, name)) for name in names)])
