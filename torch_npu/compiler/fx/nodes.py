"""What one FX node is, and where it came from."""

import functools
import re

import torch
from torch.fx import Node

from torch_npu._C import compiler as native
from torch_npu._source import Source, innermost
from torch_npu.compat.private_compile import AtenOp, schema_of
from torch_npu.compat.private_torch import pytree

_IS_VIEW = native.op_is_view()
# The ops that keep a layer from being unrolled in tracing, and the composite of each.
_WHOLE_LAYERS = {"npu::lstm": "lstm.input", "npu::gru": "gru.input"}
_NUMBERS = (int, float, bool, torch.SymInt, torch.SymFloat, torch.SymBool)
_FRAME = re.compile(r'File "([^"]*)", line (\d+)')
# Dynamo spells a path as the expression that reaches the module: L['self'].layers[0], or L['self']._modules['fc'].
_ROOT = re.compile(r"^[LG]\['\w+'\]")
_STEP = re.compile(r"(?:\._modules)?\['?([^\]']*)'?\]")


@functools.cache
def table_name(target: object, on_complex: bool = False) -> str | None:
    if not isinstance(target, AtenOp):
        return None
    if target.name() in _WHOLE_LAYERS and not on_complex:
        return _WHOLE_LAYERS[target.name()]
    name = "complex::" * on_complex + target.name().removeprefix("aten::")
    return name if name in _IS_VIEW and not schema_of(target).is_mutable else None


def is_in_table(op: object) -> bool:
    return bool(table_name(op) or table_name(op, True))


def has_complex(node: Node) -> bool:
    return any(tensor.is_complex() for each in (node, *node.all_input_nodes) for tensor in tensors_of(each))


def is_float8(dtype: torch.dtype) -> bool:
    """Pairs of 4-bit floats count too."""
    return dtype.is_floating_point and dtype.itemsize == 1


def has_float8(node: Node) -> bool:
    return any(is_float8(tensor.dtype) for each in (node, *node.all_input_nodes) for tensor in tensors_of(each))


def has_lowering(node: Node) -> bool:
    return table_name(node.target, has_complex(node)) is not None or is_update(node)


def is_update(node: Node) -> bool:
    """Whether this is how a functional graph ends the mutation of an input: by a copy over the whole of it."""
    return node.target is torch.ops.aten.copy_.default and node.all_input_nodes[0].op == "placeholder"


def is_random(node: Node) -> bool:
    is_seeded = isinstance(node.target, AtenOp) and torch.Tag.nondeterministic_seeded in node.target.tags
    return is_seeded and "attention" not in str(node.target)  # Its lowering refuses dropout.


def is_view(node: Node) -> bool:
    return _IS_VIEW.get(table_name(node.target) or "", False)


def is_number(traced: object) -> bool:
    return isinstance(traced, _NUMBERS)


def tensors_of(node: Node) -> list[torch.Tensor]:
    value = node.meta.get("val")
    if isinstance(value, torch.Tensor):
        return [value]
    return [leaf for leaf in pytree.tree_leaves(value) if isinstance(leaf, torch.Tensor)]


@functools.lru_cache(maxsize=4096)
def _source_in(stack_trace: str) -> Source:
    return innermost((filename, int(lineno)) for filename, lineno in _FRAME.findall(stack_trace))


def source_of(node: Node) -> Source:
    return _source_in(node.meta.get("stack_trace") or "")


@functools.lru_cache(maxsize=4096)
def _as_named_modules_does(path: str) -> str:
    return _STEP.sub(r".\1", _ROOT.sub("", path)).removeprefix(".") if _ROOT.match(path) else path


def module_path_of(node: Node) -> str:
    """The name of the innermost module that ran it, such as ``layers.0.attention``."""
    stack = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack")
    return _as_named_modules_does(next(reversed(stack.values()))[0]) if stack else ""
