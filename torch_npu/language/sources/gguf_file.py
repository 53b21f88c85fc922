"""A GGUF file, or the first of several that make one model."""

import dataclasses
import functools
import math
import re
from pathlib import Path
from typing import Any

import numpy as np

from torch_npu.compat.gguf_reader import Reader
from torch_npu.language import paths
from torch_npu.language.architecture import MAX_LAYERS, Architecture, Layer, Rotary, checked_size
from torch_npu.language.description import Description
from torch_npu.language.sources import families, gguf_tokenizer, rotary
from torch_npu.language.weights import FLOATS, Weight

_FIRST_PART = re.compile(r"(.*)-00001-of-(\d{5})(\.gguf)", re.IGNORECASE | re.DOTALL)
_REQUIRED = object()


def _open(path: Path) -> Reader:
    with path.open("rb") as file:
        start = file.read(64)
    if start.startswith(b"version https://git-lfs"):
        raise ValueError("it is a Git LFS pointer, and not the GGUF file itself")
    if not start.startswith(paths.GGUF_MAGIC):
        raise ValueError("it is not a GGUF file" if start else "it is empty, and so is not a GGUF file")
    try:
        reader = Reader(path)
    except EOFError as error:
        raise ValueError(f"{path.name} is truncated or damaged: {error}") from None
    except (ValueError, LookupError, ArithmeticError, RecursionError) as error:
        if unknown := re.search(r"(\d+)\)? is not a valid GGMLQuantizationType", str(error)):
            raise ValueError(f"a tensor has type number {unknown[1]}, which is not supported") from None
        raise ValueError(f"the gguf package cannot read {path.name}: {error!s:.200}") from None
    if reader.byte_order != "I":
        raise ValueError("it is a big-endian GGUF file")
    return reader


class _Metadata:
    def __init__(self, reader: Reader) -> None:
        self._fields = reader.fields
        self.name = self.general("general.architecture")

    def general(self, key: str, default: Any = _REQUIRED) -> Any:
        if key in self._fields:
            return self._fields[key].contents()
        if default is _REQUIRED:
            raise ValueError(f"its metadata has no {key}")
        return default

    def own(self, key: str, default: Any = _REQUIRED) -> Any:
        return self.general(f"{self.name}.{key}", default)

    def size(self, key: str, default: Any = _REQUIRED) -> int:
        return checked_size(f"{self.name}.{key}", self.own(key, default))


def _weights(path: Path, first: Reader, parts: int) -> dict[str, Weight]:
    readers = [first]
    if parts > 1:
        named = _FIRST_PART.fullmatch(path.name)
        if named is None or int(named[2]) != parts:
            raise ValueError(
                f"it is one of {parts} parts. Give the first, whose name ends in -00001-of-{parts:05}.gguf"
            )
        others = (f"{named[1]}-{part:05}-of-{named[2]}{named[3]}" for part in range(2, parts + 1))
        readers += [_open(path.with_name(name)) for name in others]
    return {
        tensor.name: Weight(
            tensor.tensor_type.name, tuple(tensor.shape.tolist()[::-1]), functools.partial(tensor.data.view, np.uint8)
        )
        for reader in readers
        for tensor in reader.tensors
    }


def _rotary(metadata: _Metadata, weights: dict[str, Weight], width: int, trained: int) -> Rotary:
    """Takes the tensors that are its settings out of ``weights``."""
    factor = metadata.own("rope.scaling.factor", None) or metadata.own("rope.scale_linear", None)
    scaling = metadata.own("rope.scaling.type", "linear")
    settings = {
        "rope_theta": metadata.own("rope.freq_base", 10_000),
        "rope_type": "default" if scaling == "none" or (scaling == "linear" and not factor) else scaling,
        "factor": factor,
        "original_max_position_embeddings": metadata.own("rope.scaling.original_context_length", None),
        "beta_fast": metadata.own("rope.scaling.yarn_beta_fast", None),
        "beta_slow": metadata.own("rope.scaling.yarn_beta_slow", None),
    }
    tensors = {"rope_freqs": "divisors", "rope_factors_long": "long_factor", "rope_factors_short": "short_factor"}
    for name, key in tensors.items():
        if f"{name}.weight" in weights and weights[f"{name}.weight"].kind in FLOATS:
            settings[key] = weights.pop(f"{name}.weight").tensor().flatten().tolist()
    if "long_factor" in settings:
        settings |= {"rope_type": "longrope", "attention_factor": 1.0}
    found = rotary.from_settings(settings, width, trained)
    return dataclasses.replace(found, gain=found.gain * metadata.own("rope.scaling.attn_factor", 1.0))


def _architecture(metadata: _Metadata, family: families.Family, weights: dict[str, Weight]) -> Architecture:
    if metadata.own("expert_count", 0):
        raise ValueError("it is a mixture of experts, which is not supported")
    if not metadata.own("attention.causal", True):
        raise ValueError("its attention is not causal, so it is not a model that generates text")
    count = checked_size(f"{metadata.name}.block_count", metadata.own("block_count"), MAX_LAYERS)
    width, heads = metadata.size("embedding_length"), metadata.size("attention.head_count")
    head_width, trained = metadata.size("attention.key_length", width // heads), metadata.size("context_length")
    rotaries = []
    if not family.has_learned_positions:
        turned = metadata.size("rope.dimension_count", head_width)
        rotaries.append(_rotary(metadata, weights, turned, trained))
        if family.local_base:
            local = {"rope_theta": metadata.own("rope.freq_base_swa", family.local_base)}
            rotaries.append(rotary.from_settings(local, turned, trained))
    window = metadata.own("attention.sliding_window", 4096 * family.caps_scores)
    window = window and checked_size("the sliding window", window)
    pattern = metadata.own("attention.sliding_window_pattern", family.global_period)
    score_scale = 1 / math.sqrt(width // heads if count == family.wide_score_layers else head_width)

    def layer(index: int) -> Layer:
        slides = pattern[index] if isinstance(pattern, list) else not pattern or (index + 1) % pattern != 0
        turns = rotaries and not (family.unrotated_period and (index + 1) % family.unrotated_period == 0)
        return Layer(score_scale, window * slides, (len(rotaries) - 1) * bool(window and slides) if turns else None)

    return Architecture(
        family=metadata.name,
        width=width,
        heads=heads,
        key_heads=metadata.size("attention.head_count_kv", heads),
        head_width=head_width,
        trained_context=trained,
        epsilon=metadata.own(f"attention.layer_norm_{'' if family.has_layer_norms else 'rms_'}epsilon"),
        activation=family.activation,
        layers=tuple(map(layer, range(count))),
        rotaries=tuple(rotaries),
        has_layer_norms=family.has_layer_norms,
        is_parallel=family.is_parallel,
        is_gated=not family.has_layer_norms,
        embedding_scale=math.sqrt(width) if family.scales_embeddings else 1.0,
        score_cap=metadata.own("attn_logit_softcapping", 50.0) if family.caps_scores else 0.0,
        logit_cap=metadata.own("final_logit_softcapping", 30.0 * family.caps_scores),
        ends_at_trained_context=family.has_learned_positions,
    )


def _in_halves(weight: Weight, model: Architecture) -> Weight:
    """Puts the first of each rotated pair in the first half of the rotated elements, and the other in the second."""
    turned = 2 * len(model.rotaries[0].frequencies)
    if not weight.shape or weight.shape[0] % model.head_width:
        return weight  # The inventory refuses it.
    within = np.r_[0:turned:2, 1:turned:2, turned : model.head_width]
    return weight.rows(np.arange(weight.shape[0]).reshape(-1, model.head_width)[:, within].flatten())


def read(path: Path, with_content: bool) -> Description:
    reader = _open(path)
    metadata = _Metadata(reader) if "general.architecture" in reader.fields else None
    parts = reader.fields["split.count"].contents() if "split.count" in reader.fields else 1
    weights = _weights(path, reader, parts)
    if metadata is None:
        raise ValueError("its metadata names no architecture")
    family = families.find(metadata.name, families.BY_GGUF_NAME)
    model = _architecture(metadata, family, weights)
    if family.rotates_neighbours:
        for name in weights:
            if re.fullmatch(r"blk\.\d+\.attn_(qkv|q_norm|k_norm)\.weight", name):
                raise ValueError(f"it has a tensor {name!r}, for which {model.family} has no place")
            if re.fullmatch(r"blk\.\d+\.attn_[qk]\.(weight|bias)", name):
                weights[name] = _in_halves(weights[name], model)
    try:
        return Description(model, weights, gguf_tokenizer.read(metadata.general) if with_content else None)
    except ValueError as error:
        return Description(model, weights, no_text_reason=str(error))
