"""Writes a transformers model as a GGUF file, with llama.cpp's conventions. The benchmarks use it too."""

import gguf
import numpy as np
import torch

GGUF_NAMES = {"mistral": "llama", "gemma3_text": "gemma3", "phi": "phi2"}


def add_rotary(writer, model):
    config = model.config
    rope = config.rope_parameters.get("full_attention", config.rope_parameters)
    head = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    turned = int(head * rope.get("partial_rotary_factor", 1))
    writer.add_key_length(head)
    writer.add_value_length(head)
    writer.add_rope_dimension_count(turned)
    writer.add_rope_freq_base(rope["rope_theta"])
    if rope["rope_type"] in ("linear", "yarn"):
        writer.add_rope_scaling_type(gguf.RopeScalingType(rope["rope_type"]))
        writer.add_rope_scaling_factor(rope["factor"])
    if rope["rope_type"] in ("yarn", "longrope"):
        writer.add_rope_scaling_orig_ctx_len(rope["original_max_position_embeddings"])
    if rope["rope_type"] == "llama3":
        plain = rope["rope_theta"] ** -(torch.arange(0, turned, 2) / turned)
        writer.add_tensor("rope_freqs.weight", (plain / model.model.rotary_emb.inv_freq).numpy())
    if rope["rope_type"] == "longrope":
        writer.add_rope_scaling_attn_factors(model.model.rotary_emb.attention_scaling)
        for length in ("long", "short"):
            writer.add_tensor(f"rope_factors_{length}.weight", np.float32(rope[f"{length}_factor"]))


def write(path, model, encode=None, change=None, **options):
    """`encode(name, matrix)` may give other bytes, and their type. `change(writer)` has the last word."""
    config = model.config
    name = GGUF_NAMES.get(config.model_type, config.model_type)
    writer = gguf.GGUFWriter(path, name, **options)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(4 * config.hidden_size if name == "gpt2" else config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    if name in ("gpt2", "phi2"):
        writer.add_layer_norm_eps(1e-5)
    else:
        writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    if name != "gpt2":
        writer.add_head_count_kv(config.num_key_value_heads)
        add_rotary(writer, model)
    if getattr(config, "sliding_window", None):
        writer.add_sliding_window(config.sliding_window)
    if name == "gemma2":
        writer.add_attn_logit_softcapping(config.attn_logit_softcapping)
        writer.add_final_logit_softcapping(config.final_logit_softcapping)
    architecture = next(key for key, value in gguf.MODEL_ARCH_NAMES.items() if value == name)
    names = gguf.get_tensor_name_map(architecture, config.num_hidden_layers)
    for theirs, weight in model.named_parameters():
        ours = names.get_name(theirs, try_suffixes=(".weight", ".bias"))
        if name in ("llama", "smollm3") and theirs.split(".")[-2] in ("q_proj", "k_proj"):
            pairs = model.model.layers[0].self_attn.head_dim // 2
            weight = weight.unflatten(0, (-1, 2, pairs)).transpose(1, 2).flatten(0, 2)
        if name.startswith("gemma") and weight.dim() == 1:
            weight = weight + 1
        if name == "gpt2" and ours.startswith("blk"):
            weight = weight.t()
        values, kind = weight.contiguous().numpy(), None
        if encode and weight.dim() == 2:
            values, kind = encode(ours, values)
        writer.add_tensor(ours, values, raw_dtype=kind)
    if change:
        change(writer)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
