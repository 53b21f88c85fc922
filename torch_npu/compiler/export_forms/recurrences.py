"""LSTM and GRU layers of a dynamic length. PyTorch's own forms would unroll them to the example's."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from torch_npu.compat.private_export import composite_kernel

_aten = torch.ops.aten
_SETTINGS = "bool has_biases, int num_layers, float dropout, bool train, bool bidirectional, bool batch_first"
# The importer records these as the Module's own composites, which are loops.
_library = torch.library.Library("npu", "FRAGMENT")
_library.define(f"lstm(Tensor input, Tensor[] hx, Tensor[] params, {_SETTINGS}) -> (Tensor, Tensor, Tensor)")
_library.define(f"gru(Tensor input, Tensor hx, Tensor[] params, {_SETTINGS}) -> (Tensor, Tensor)")


def _shapes(sequence: torch.Tensor, first: Any, _weights: Any, *settings: Any) -> tuple[torch.Tensor, ...]:
    states = first if isinstance(first, list | tuple) else [first]
    *_, is_bidirectional, _batch_first = settings
    outputs = sequence.new_empty((*sequence.shape[:2], states[0].shape[2] * (1 + is_bidirectional)))
    return outputs, *(state.new_empty(state.shape) for state in states)


for _name in ("lstm", "gru"):
    torch.library.register_fake(f"npu::{_name}", _shapes, lib=_library)
    _library.impl(_name, getattr(_aten, _name).input, "CompositeExplicitAutograd")


def _layer(whole: Any, unrolled: Callable[..., Any], sequence: torch.Tensor, *rest: Any) -> Any:
    is_dynamic = isinstance(sequence.shape[1 if rest[-1] else 0], torch.SymInt)
    return (whole if is_dynamic else unrolled)(sequence, *rest)


def decompositions() -> dict[Any, Callable[..., Any]]:
    pairs = {_aten.lstm.input: torch.ops.npu.lstm.default, _aten.gru.input: torch.ops.npu.gru.default}
    return {op: functools.partial(_layer, whole, composite_kernel(op)) for op, whole in pairs.items()}
