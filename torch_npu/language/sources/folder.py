"""A transformers folder, or the name of one on the Hugging Face hub. No code that it holds or names is run."""

import errno
import functools
import json
import math
import os
import re
from pathlib import Path
from typing import Any

import safetensors
import torch
import transformers

from torch_npu.language import paths
from torch_npu.language.architecture import MAX_LAYERS, Architecture, Layer, checked_size
from torch_npu.language.description import Description, Text
from torch_npu.language.sources import families, rotary
from torch_npu.language.weights import FLOATS, Weight

# GGUF's name for a layer, and transformers' names for it.
_NAMES = {
    "token_embd": "embed_tokens wte",
    "position_embd": "wpe",
    "output_norm": "norm final_layernorm ln_f",
    "output": "lm_head",
    "attn_norm": "input_layernorm ln_1",
    "attn_qkv": "self_attn.qkv_proj attn.c_attn",
    "attn_q": "self_attn.q_proj",
    "attn_k": "self_attn.k_proj",
    "attn_v": "self_attn.v_proj",
    "attn_q_norm": "self_attn.q_norm self_attn.q_layernorm",
    "attn_k_norm": "self_attn.k_norm self_attn.k_layernorm",
    "attn_output": "self_attn.o_proj self_attn.dense attn.c_proj",
    "ffn_norm": "pre_feedforward_layernorm post_attention_layernorm ln_2",
    "post_ffw_norm": "post_feedforward_layernorm",
    "ffn_gate": "mlp.gate_proj",
    "ffn_up": "mlp.up_proj mlp.gate_up_proj mlp.fc1 mlp.c_fc",
    "ffn_down": "mlp.down_proj mlp.fc2 mlp.c_proj",
}
_RENAMED = {theirs: ours for ours, names in _NAMES.items() for theirs in names.split()}
_TENSOR = re.compile(r"(?:(?:model|transformer|language_model)\.)*(?:(?:layers|h)\.(\d+)\.)?(.*)\.(weight|bias)")
# Buffers that follow from the settings, and the half of a model that reads images.
_UNUSED = re.compile(r".*\.(inv_freq|attn\.bias|attn\.masked_bias)|(model\.)?(vision_tower|multi_modal_projector)\..*")
_ACTIVATIONS = {"silu": "silu", "swish": "silu", "gelu": "gelu", "relu": "relu"} | dict.fromkeys(
    ("gelu_new", "gelu_fast", "gelu_pytorch_tanh"), "gelu_tanh"
)
_TOKENIZER_FILES = ("tokenizer.json", "tokenizer.model", "vocab.json")


def _locate(name: str, with_content: bool) -> Path:
    path = Path(name)
    if not paths.is_hub_name(name):
        if not path.exists():
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), name)
        return path.parent if path.is_file() else path
    import huggingface_hub

    content = ["*.json", "model*.safetensors", "merges.txt", "tokenizer.model", "*.jinja"]
    try:
        patterns = content if with_content else ["config.json"]
        return Path(huggingface_hub.snapshot_download(name, allow_patterns=patterns, ignore_patterns="*/*"))
    except Exception as error:  # Its errors have no base in common.
        cause = str(error).strip().partition("\n")[0]
        raise ValueError(f"there is no such file or folder, and the hub did not give it: {cause}") from None


def _json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path.name} is not JSON: {error}") from None
    if not isinstance(content, dict):
        raise ValueError(f"{path.name} does not hold a JSON object")
    return content


def _configuration(folder: Path) -> tuple[Any, families.Family]:
    """transformers knows each family's defaults, and the older names of its settings."""
    given = _json(folder / "config.json")
    family = families.find(given.get("model_type"), families.BY_MODEL_TYPE)
    if given.get("quantization_config"):
        raise ValueError("its weights are already quantised by another tool. Use the float model, or a GGUF file")
    for key in ("num_hidden_layers", "n_layer"):
        checked_size(key, given.get(key, 1), MAX_LAYERS)
    try:
        config = transformers.AutoConfig.for_model(**given).get_text_config()
    except Exception as error:  # Its validators have errors of their own.
        raise ValueError(f"transformers refuses config.json: {' '.join(str(error).split()):.300}") from None
    if getattr(config, "use_bidirectional_attention", False) or getattr(config, "add_cross_attention", False):
        raise ValueError("its attention is not only causal self-attention")
    return config, family


def _architecture(config: Any, family: families.Family) -> Architecture:
    usual_config = type(config)()

    def setting(*keys: str, default: Any = None) -> Any:
        """A model ignores what config.json holds for other families."""
        values = (getattr(config, key, None) for key in keys if hasattr(usual_config, key) or key == "head_dim")
        return next((value for value in values if value is not None), default)

    def size(key: str, default: int | None = None) -> int:
        return checked_size(key, setting(key, default=default))

    count = checked_size("num_hidden_layers", config.num_hidden_layers, MAX_LAYERS)
    width, heads, trained = size("hidden_size"), size("num_attention_heads"), size("max_position_embeddings")
    head_width = size("head_dim", width // heads)
    activation = setting("hidden_activation", "hidden_act", "activation_function")
    if activation not in _ACTIVATIONS:
        raise ValueError(f"its activation is {activation!r:.60}, and these are supported: {', '.join(_ACTIVATIONS)}")
    window = setting("sliding_window", default=0) and size("sliding_window")
    sorts = setting("layer_types") or ["sliding_attention" if window else "full_attention"] * count
    given = {} if family.has_learned_positions else config.rope_parameters
    ropes = {sort: given.get(sort, given) for sort in dict.fromkeys(sorts) if given}
    share = (given.get("partial_rotary_factor") or 1) if family.rotates_a_share else 1
    turned = {sort: rotary.from_settings(each, int(head_width * share), trained) for sort, each in ropes.items()}
    rotaries = tuple(dict.fromkeys(turned.values()))
    scale = setting("query_pre_attn_scalar", default=head_width) ** -0.5 if setting("scale_attn_weights") != 0 else 1.0

    def layer(index: int) -> Layer:
        turns = rotaries and setting("no_rope_layers", default=[True] * count)[index]
        return Layer(
            scale / (index + 1) if setting("scale_attn_by_inverse_layer_idx") else scale,
            window if sorts[index] == "sliding_attention" else 0,
            rotaries.index(turned[sorts[index]]) if turns else None,
        )

    return Architecture(
        family=config.model_type,
        width=width,
        heads=heads,
        key_heads=size("num_key_value_heads", heads),
        head_width=head_width,
        trained_context=trained,
        epsilon=setting("rms_norm_eps", "layer_norm_eps", "layer_norm_epsilon"),
        activation=_ACTIVATIONS[activation],
        layers=tuple(map(layer, range(count))),
        rotaries=rotaries,
        has_layer_norms=family.has_layer_norms,
        is_parallel=family.is_parallel,
        is_gated=not family.has_layer_norms,
        embedding_scale=math.sqrt(width) if family.scales_embeddings else 1.0,
        score_cap=setting("attn_logit_softcapping", default=0.0) if family.caps_scores else 0.0,
        logit_cap=setting("final_logit_softcapping", default=0.0),
        ends_at_trained_context=not ropes or any(each.get("rope_type") == "dynamic" for each in ropes.values()),
    )


def _stored_tensors(folder: Path) -> dict[str, Weight]:
    index = folder / "model.safetensors.index.json"
    is_whole = (folder / "model.safetensors").exists()
    if not is_whole and not index.exists():
        raise ValueError(
            "it has no model.safetensors. Weights in other forms are not read, as loading them can run code"
        )
    tensors = {}
    for name in ["model.safetensors"] if is_whole else sorted(set(_json(index)["weight_map"].values())):
        if Path(name).name != name:
            raise ValueError(f"{index.name} names {name!r}, which is outside the folder")
        try:
            file = safetensors.safe_open(folder / name, "pt")
        except safetensors.SafetensorError as error:
            raise ValueError(f"{name} is truncated or damaged: {error}") from None
        for key in file.keys():  # noqa: SIM118 (It is no dictionary.)
            view = file.get_slice(key)
            tensors[key] = Weight.of_tensor(view.get_dtype(), view.get_shape(), functools.partial(file.get_tensor, key))
    return tensors


def _implied_tensors(config: Any) -> dict[str, Weight]:
    kind = next((kind for kind, dtype in FLOATS.items() if dtype == config.dtype), "F32")
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config)
    return {name: Weight(kind, tuple(parameter.shape)) for name, parameter in model.named_parameters()}


def _adjusted(name: str, weight: Weight, family: families.Family) -> Weight:
    if family.norms_add_one and name.endswith("_norm.weight") and weight.kind in FLOATS:
        return Weight.of_tensor("F32", weight.shape, lambda: weight.tensor().float() + 1)
    if family.stores_transposed and name.startswith("blk.") and len(weight.shape) == 2:
        return Weight.of_tensor(weight.kind, weight.shape[::-1], lambda: weight.tensor().t())
    return weight


def _renamed(tensors: dict[str, Weight], family: families.Family, is_tied: bool) -> dict[str, Weight]:
    renamed = _RENAMED
    if any("pre_feedforward_layernorm" in name for name in tensors):
        renamed = renamed | {"post_attention_layernorm": "post_attention_norm"}
    weights = {}
    for theirs, weight in tensors.items():
        parts = _TENSOR.fullmatch(theirs)
        name = theirs
        if parts and parts[2] in renamed:
            name = f"blk.{parts[1]}." * bool(parts[1]) + f"{renamed[parts[2]]}.{parts[3]}"
        if not _UNUSED.fullmatch(theirs):
            weights[name] = _adjusted(name, weight, family)
    if not is_tied and "output.weight" not in weights:
        raise ValueError("it has no lm_head.weight, and does not tie that to its embeddings")
    if is_tied and "token_embd.weight" not in weights and "output.weight" in weights:
        weights["token_embd.weight"] = weights.pop("output.weight")
    return weights


def _text(folder: Path, config: Any) -> Text:
    if not any((folder / name).exists() for name in _TOKENIZER_FILES):
        raise ValueError("it has no tokenizer")
    try:
        tokenizer: Any = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        packed = Text.pack(tokenizer.backend_tokenizer)
    except Exception as error:
        raise ValueError(f"transformers cannot read its tokenizer: {' '.join(str(error).split()):.300}") from None
    generation = folder / "generation_config.json"
    ends = [tokenizer.eos_token_id, config.eos_token_id, generation.exists() and _json(generation).get("eos_token_id")]
    stops = {token for end in ends for token in (end if isinstance(end, list) else [end]) if type(token) is int}
    template = tokenizer.chat_template
    named = {name: token for name, token in tokenizer.special_tokens_map.items() if isinstance(token, str)}
    return Text(packed, template.get("default") if isinstance(template, dict) else template, named, sorted(stops))


def read(name: str, with_content: bool) -> Description:
    folder = _locate(name, with_content)
    config, family = _configuration(folder)
    model = _architecture(config, family)
    tensors = _stored_tensors(folder) if with_content else _implied_tensors(config)
    weights = _renamed(tensors, family, config.tie_word_embeddings)
    try:
        return Description(model, weights, _text(folder, config) if with_content else None)
    except ValueError as error:
        return Description(model, weights, no_text_reason=str(error))
