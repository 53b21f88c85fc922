"""Records the one decoder that every family is a case of."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from torch_npu._C import compiler as native
from torch_npu.language import blocks
from torch_npu.language.architecture import Layer, Rotary
from torch_npu.language.description import Description
from torch_npu.language.settings import CACHES
from torch_npu.language.weights import FLOATS, Weight, stacked

Ref = native.Ref
_PANEL = blocks.PANEL_COLUMNS


def _rotations(rotary: Rotary, context: int) -> torch.Tensor:
    """For each position, the cosines and then the sines. The angles are rounded as transformers rounds them."""
    is_long = rotary.long_frequencies and context > rotary.long_after
    frequencies = np.array(rotary.long_frequencies if is_long else rotary.frequencies, np.float32)
    angles = np.outer(np.arange(context, dtype=np.float32), frequencies).astype(np.float64)
    return torch.from_numpy(np.stack([np.cos(angles), np.sin(angles)], axis=1) * rotary.gain).float()


def _zeros(dtype: torch.dtype, sizes: Sequence[int]) -> torch.Tensor:
    """NumPy's take no memory until they are written."""
    return torch.from_numpy(np.zeros(math.prod(sizes) * dtype.itemsize, np.uint8)).view(dtype)


class Storage:
    """The weights and the state that a model's entries share, by name."""

    def __init__(self) -> None:
        self._stored: dict[str, native.Stored] = {}
        self.weight_bytes = self.state_bytes = 0

    def get(
        self, name: str, dtype: torch.dtype, sizes: Sequence[int], values: Callable[[], torch.Tensor] | None
    ) -> native.Stored:
        """With no values it is a state, which starts as zeros."""
        if name not in self._stored:
            zeros = functools.partial(_zeros, dtype, sizes)
            self._stored[name] = native.Stored(name, dtype, list(sizes), values or zeros, values is None)
            self.weight_bytes += math.prod(sizes) * dtype.itemsize * (values is not None)
            self.state_bytes += math.prod(sizes) * dtype.itemsize * (values is None)
        return self._stored[name]

    def length(self) -> native.Stored:
        return self.get("length", torch.int64, [1], None)


class _Recorder:
    def __init__(self, description: Description, storage: Storage) -> None:
        self.module = native.Module(torch.float32)
        self._model, self._weights = description.architecture, description.weights
        self._context, self._cache = description.context, CACHES[description.cache]
        self._vocabulary, self._storage = description.vocabulary, storage
        self._placed: dict[str, Ref] = {}

    def _call(self, op: str, *operands: object, **named: object) -> Ref:
        return self.module.call(op, list(operands), **named)

    def _enter(self, layer: str, op: str) -> None:
        self.module.set_source((layer, op, layer, "", 0))

    def _stored(
        self, name: str, dtype: torch.dtype, sizes: Sequence[int], values: Callable[[], torch.Tensor] | None = None
    ) -> Ref:
        if name not in self._placed:
            self._placed[name] = self.module.stored(self._storage.get(name, dtype, sizes, values))
        return self._placed[name]

    def _vector(self, name: str) -> Ref | None:
        if (weight := self._weights.get(name)) is None:
            return None
        return self._stored(name, torch.float32, weight.shape, lambda: weight.tensor().float())

    def _matrix(self, name: str, weight: Weight) -> Ref:
        if weight.kind in FLOATS:
            return self._stored(name, FLOATS[weight.kind], weight.shape, weight.tensor)
        sizes = blocks.packed_shape(weight.kind, weight.shape)
        return self._stored(name, torch.uint8, sizes, lambda: torch.from_numpy(blocks.pack(weight.read(), weight.kind)))

    def _part(self, x: Ref, axis: int, start: int, end: int | None = None) -> Ref:
        return self._call("slice.Tensor", x, axis, start, end)

    def _embed(self, layer: str, indices: Ref) -> Ref:
        self._enter(layer, "embedding")
        weight = self._weights[f"{layer}.weight"]
        table = self._matrix(layer, weight)
        if weight.kind in FLOATS:
            return self._call("_to_copy", self._call("embedding", table, indices), dtype=torch.float32)
        return self._call("npu::block_embedding", indices, table, weight.kind.lower(), weight.shape[0])

    def _product(self, x: Ref, name: str, weight: Weight) -> Ref:
        if weight.kind in FLOATS:
            return self._call("npu::widening_linear", x, self._matrix(name, weight))
        return self._call("npu::block_linear", x, self._matrix(name, weight), weight.kind.lower(), weight.shape[0])

    def _biased(self, x: Ref, layer: str) -> Ref:
        bias = self._vector(f"{layer}.bias")
        return x if bias is None else self._call("add.Tensor", x, bias)

    def _linear(self, x: Ref, layer: str) -> Ref:
        self._enter(layer, "linear")
        return self._biased(self._product(x, layer, self._weights[f"{layer}.weight"]), layer)

    def _side_by_side(self, x: Ref, layers: list[str]) -> list[Ref]:
        """Linear layers of one input. Neighbours of one type are one product."""
        results = []
        weights = {layer: self._weights[f"{layer}.weight"] for layer in layers}
        for _, run in itertools.groupby(layers, lambda layer: weights[layer].kind):
            first, *others = run
            name, start = "+".join([first, *(layer.rpartition("_")[2] for layer in others)]), 0
            self._enter(name, "linear")
            product = self._product(x, name, stacked([weights[layer] for layer in (first, *others)]))
            for layer in (first, *others):
                end = start + weights[layer].shape[0]
                results.append(self._biased(self._part(product, 1, start, end), layer))
                start = end
        return results

    def _project(self, x: Ref, prefix: str) -> list[Ref]:
        """The queries, keys and values, by head."""
        parts = self._side_by_side(x, [f"{prefix}attn_{letter}" for letter in "qkv"])
        heads, width = (self._model.heads, self._model.key_heads, self._model.key_heads), self._model.head_width
        return [self._call("view", part, [-1, count, width]) for part, count in zip(parts, heads, strict=True)]

    def _norm(self, x: Ref, layer: str) -> Ref:
        """Nothing, if the model has no such layer."""
        if f"{layer}.weight" not in self._weights:
            return x
        self._enter(layer, "layer_norm" if self._model.has_layer_norms else "rms_norm")
        shape, gain = list(self._weights[f"{layer}.weight"].shape), self._vector(f"{layer}.weight")
        if self._model.has_layer_norms:
            return self._call("native_layer_norm", x, shape, gain, self._vector(f"{layer}.bias"), self._model.epsilon)
        return self._biased(self._call("rms_norm", x, shape, gain, self._model.epsilon), layer)

    def _turns(self, index: int, positions: Ref) -> tuple[Ref, Ref]:
        """What each half of a rotated head takes from the first half, and from the second."""
        rotary, name = self._model.rotaries[index], f"rotary.{index}"
        self._enter(name, "embedding")
        values = functools.partial(_rotations, rotary, self._context)
        table = self._stored(name, torch.float32, [self._context, 2, len(rotary.frequencies)], values)
        first = self._call("unsqueeze", self._call("index_select", table, 0, positions), 1)
        return first, self._call("cat", [self._call("neg", self._part(first, 2, 1)), self._part(first, 2, 0, 1)], 2)

    def _rotate(self, x: Ref, heads: int, pairs: int, turns: tuple[Ref, Ref]) -> Ref:
        halves = (self._call("unsqueeze", self._part(x, 2, start, start + pairs), 2) for start in (0, pairs))
        terms = (self._call("mul.Tensor", half, turn) for half, turn in zip(halves, turns, strict=True))
        turned = self._call("view", self._call("add.Tensor", *terms), [-1, heads, 2 * pairs])
        is_whole = 2 * pairs == self._model.head_width
        return turned if is_whole else self._call("cat", [turned, self._part(x, 2, 2 * pairs)], 2)

    def _write(self, name: str, dtype: torch.dtype, sizes: list[int], places: list[Ref | None], x: Ref) -> Ref:
        state = self._stored(name, dtype, sizes)
        written = self._call("index_put", state, places, self._call("_to_copy", x, dtype=dtype))
        self.module.update(state, written)
        return written

    def _scaled_to_bytes(self, name: str, x: Ref, positions: Ref) -> tuple[Ref, Ref | None]:
        """Each head of each token has a scale."""
        if self._cache != torch.int8:
            return x, None
        step = self._call("div.Tensor", self._call("amax", self._call("abs", x), [2], True), 127.0)
        codes = self._call("round", self._call("div.Tensor", x, self._call("clamp_min", step, 1e-30)))
        sizes = [self._model.key_heads, math.ceil(self._context / _PANEL) * _PANEL]
        by_head = self._call("permute", self._call("select.int", step, 2, 0), [1, 0])
        return codes, self._write(f"{name}_scales", torch.float32, sizes, [None, positions], by_head)

    def _remember(self, prefix: str, key: Ref, value: Ref, positions: Ref) -> list[Ref | None]:
        """Gives the keys, the values, and their scales if they have any."""
        heads, width, panels = self._model.key_heads, self._model.head_width, math.ceil(self._context / _PANEL)
        key, key_scales = self._scaled_to_bytes(f"{prefix}key", key, positions)
        value, value_scales = self._scaled_to_bytes(f"{prefix}value", value, positions)
        places = [None, self._call("floor_divide", positions, _PANEL), None]
        places.append(self._call("bitwise_and.Scalar", positions, _PANEL - 1))
        keys = self._write(f"{prefix}keys", self._cache, [heads, panels, width, _PANEL], places, key)
        spare = -width % _PANEL
        value = self._call("permute", self._call("constant_pad_nd", value, [0, spare]) if spare else value, [1, 0, 2])
        sizes = [heads, self._context, width + spare]
        return [
            keys,
            self._write(f"{prefix}values", self._cache, sizes, [None, positions], value),
            key_scales,
            value_scales,
        ]

    def _attend(self, x: Ref, index: int, layer: Layer, positions: Ref, turns: list[tuple[Ref, Ref]]) -> Ref:
        """In the last layer, only the last token has a use for its result."""
        model, prefix = self._model, f"blk.{index}."
        query, key, value = self._project(x, prefix)
        query, key = self._norm(query, f"{prefix}attn_q_norm"), self._norm(key, f"{prefix}attn_k_norm")
        if layer.rotary is not None:
            self._enter(f"{prefix}rotary", "rotary")
            pairs = len(model.rotaries[layer.rotary].frequencies)
            query = self._rotate(query, model.heads, pairs, turns[layer.rotary])
            key = self._rotate(key, model.key_heads, pairs, turns[layer.rotary])
        self._enter(f"{prefix}cache", "index_put")
        keys, values, *scales = self._remember(prefix, key, value, positions)
        self._enter(f"{prefix}attention", "attention")
        if index == len(model.layers) - 1:
            query, positions = self._part(query, 0, -1), self._part(positions, 0, -1)
        settings = layer.score_scale, float(model.score_cap), layer.window
        attended = self._call("npu::cached_attention", query, keys, values, positions, *scales, *settings)
        merged = self._call("view", attended, [-1, model.heads * model.head_width])
        return self._norm(self._linear(merged, f"{prefix}attn_output"), f"{prefix}post_attention_norm")

    def _activate(self, x: Ref) -> Ref:
        activation = self._model.activation
        return self._call("gelu", x, approximate="tanh") if activation == "gelu_tanh" else self._call(activation, x)

    def _feed_forward(self, x: Ref, prefix: str) -> Ref:
        gate, up = f"{prefix}ffn_gate", f"{prefix}ffn_up"
        if f"{gate}.weight" not in self._weights:
            inner = self._activate(self._linear(x, up))
        elif self._weights[f"{gate}.weight"].kind in FLOATS:
            # The compiler would join these for one row and not for many, and so hold their weights twice.
            gates, ups = self._side_by_side(x, [gate, up])
            inner = self._call("mul.Tensor", ups, self._activate(gates))
        else:
            gates = self._activate(self._linear(x, gate))
            inner = self._call("mul.Tensor", self._linear(x, up), gates)
        return self._norm(self._linear(inner, f"{prefix}ffn_down"), f"{prefix}post_ffw_norm")

    def _head(self, x: Ref) -> Ref:
        x = self._norm(x, "output_norm")
        if "output.weight" in self._weights:
            logits = self._linear(x, "output")
        else:
            self._enter("output", "linear")
            logits = self._product(x, "token_embd", self._weights["token_embd.weight"])
        if cap := float(self._model.logit_cap):
            return self._call("mul.Tensor", self._call("tanh", self._call("div.Tensor", logits, cap)), cap)
        return logits

    def _require(self, holds: Ref, message: str) -> None:
        self._call("_assert_async.msg", self._call("all", holds), message)

    def record(self, count: Any) -> None:
        """The checks come first and the length changes last, so that a refused call leaves the cache as it was."""
        self._enter("tokens", "check")
        given = self.module.input("tokens", torch.int64, [1, count], None, native.InputKind.VARIABLE)
        tokens, length = self._call("view", given, [-1]), self.module.stored(self._storage.length())
        is_known = self._call("eq.Tensor", self._call("clamp", tokens, 0, self._vocabulary - 1), tokens)
        self._require(is_known, f"every token must be in the vocabulary, from 0 to {self._vocabulary - 1}")
        positions = self._call("add.Tensor", self._call("arange", count), length)
        fits = self._call("lt.Scalar", positions, self._context)
        self._require(fits, f"the tokens must fit what is left of the context, which holds {self._context}")
        x = self._embed("token_embd", tokens)
        if self._model.embedding_scale != 1:
            x = self._call("mul.Tensor", x, self._model.embedding_scale)
        if "position_embd.weight" in self._weights:
            x = self._call("add.Tensor", x, self._embed("position_embd", positions))
        turns = [self._turns(index, positions) for index in range(len(self._model.rotaries))]
        for index, layer in enumerate(self._model.layers):
            prefix = f"blk.{index}."
            normed = self._norm(x, f"{prefix}attn_norm")
            attended = self._attend(normed, index, layer, positions, turns)
            if index == len(self._model.layers) - 1:
                x, normed = self._part(x, 0, -1), self._part(normed, 0, -1)
            x = self._call("add.Tensor", attended, x)
            normed = normed if self._model.is_parallel else self._norm(x, f"{prefix}ffn_norm")
            x = self._call("add.Tensor", self._feed_forward(normed, prefix), x)
        self.module.output("logits", self._head(x), [])
        self._enter("length", "add")
        self.module.update(length, self._call("add.Tensor", length, count))


def appending(description: Description, storage: Storage, count: int | None) -> native.Module:
    """Appends ``count`` tokens to the cache, or with None any number, and gives the logits after the last."""
    recorder, context = _Recorder(description, storage), description.context
    recorder.record(count or recorder.module.variable("tokens", 1, context, min(context, 128), 2))
    return recorder.module


def rewinding(storage: Storage) -> native.Module:
    """Keeps at most as many tokens as its input says, and gives the number that are left."""
    module = native.Module(torch.float32)
    most = module.input("most", torch.int64, [1], None, native.InputKind.VARIABLE)
    length = module.stored(storage.length())
    kept = module.call("minimum", [length, module.call("clamp_min", [most, 0])])
    module.output("length", kept, [])
    module.update(length, kept)
    return module
