"""Holds a model's weights against its architecture. One that nothing would use is refused, as it changes the model."""

import dataclasses

from torch_npu.language.architecture import Architecture, checked_size
from torch_npu.language.blocks import FORMATS
from torch_npu.language.description import Description
from torch_npu.language.weights import KINDS, Weight


class _Inventory:
    def __init__(self, weights: dict[str, Weight]) -> None:
        self.left, self.taken = dict(weights), dict[str, Weight]()

    def rows(self, layer: str) -> int:
        if f"{layer}.weight" not in self.left:
            raise ValueError(f"it has no tensor {layer}.weight")
        return checked_size(f"the length of {layer}.weight", next(iter(self.left[f"{layer}.weight"].shape), 0))

    def has(self, layer: str) -> bool:
        return f"{layer}.weight" in self.left

    def take(self, layer: str, *shape: int, is_optional: bool = False, may_have_bias: bool = True) -> None:
        if is_optional and not self.has(layer):
            return
        self.rows(layer)
        for name, expected in [(f"{layer}.weight", shape), (f"{layer}.bias", shape[:1])][: 1 + may_have_bias]:
            if name in self.left:
                self.taken[name] = weight = self.left.pop(name)
                if weight.shape != expected:
                    raise ValueError(f"{name} has the shape {list(weight.shape)}, but needs {list(expected)}")

    def split(self, layer: str, parts: dict[str, int], width: int) -> None:
        """Replaces a fused layer by its parts."""
        self.take(layer, sum(parts.values()), width)
        for suffix in (".weight", ".bias"):
            if whole := self.taken.pop(layer + suffix, None):
                start = 0
                for part, count in parts.items():
                    self.left[part + suffix] = whole.rows(range(start, start + count))
                    start += count


def _take_layer(held: _Inventory, model: Architecture, prefix: str) -> None:
    width, query_width, key_width = model.width, model.heads * model.head_width, model.key_heads * model.head_width
    projections = {f"{prefix}attn_q": query_width, f"{prefix}attn_k": key_width, f"{prefix}attn_v": key_width}
    if held.has(f"{prefix}attn_qkv"):
        held.split(f"{prefix}attn_qkv", projections, width)
    for name, rows in projections.items():
        held.take(name, rows, width)
    held.take(f"{prefix}attn_output", width, query_width)
    held.take(f"{prefix}attn_norm", width)
    if not model.is_parallel:
        held.take(f"{prefix}ffn_norm", width)
    for name in ("post_attention_norm", "post_ffw_norm"):
        held.take(prefix + name, width, is_optional=True)
    for name in ("attn_q_norm", "attn_k_norm"):
        held.take(prefix + name, model.head_width, is_optional=True)
    if any(name.startswith(f"{prefix}ffn_") and "_exps" in name for name in held.left):
        raise ValueError("it is a mixture of experts, which is not supported")
    held.rows(f"{prefix}ffn_down")
    inner = checked_size("the feed-forward width", held.left[f"{prefix}ffn_down.weight"].shape[-1])
    if held.rows(f"{prefix}ffn_up") == 2 * inner:
        held.split(f"{prefix}ffn_up", {f"{prefix}ffn_gate": inner, f"{prefix}ffn_up": inner}, width)
    held.take(f"{prefix}ffn_gate", inner, width, is_optional=not model.is_gated)
    held.take(f"{prefix}ffn_up", inner, width)
    held.take(f"{prefix}ffn_down", width, inner)


def checked(description: Description) -> Description:
    """The same model, with no fused layers."""
    model, held = description.architecture, _Inventory(description.weights)
    for name, weight in description.weights.items():
        if weight.kind not in KINDS:
            raise ValueError(f"{name} has the type {weight.kind}, and these are supported: {', '.join(KINDS)}")
        if weight.kind in FORMATS and weight.shape[-1] % FORMATS[weight.kind].depth:
            raise ValueError(f"the rows of {name} are not whole blocks of {weight.kind}")
    vocabulary = held.rows("token_embd")
    held.take("token_embd", vocabulary, model.width, may_have_bias=False)
    if not model.rotaries and model.ends_at_trained_context:
        held.take("position_embd", model.trained_context, model.width, may_have_bias=False)
    for index in range(len(model.layers)):
        _take_layer(held, model, f"blk.{index}.")
    held.take("output_norm", model.width)
    if "output.bias" in held.left:
        held.left.setdefault("output.weight", held.taken["token_embd.weight"])
    held.take("output", vocabulary, model.width, is_optional=True)
    if held.left:
        raise ValueError(f"it has a tensor {next(iter(held.left))!r:.100}, for which {model.family} has no place")
    return dataclasses.replace(description, weights=held.taken)
