"""Each family gives transformers' logits, from a folder and from a GGUF file."""

import copy

import pytest
import torch

import torch_npu


def rope(kind, **settings):
    return {"rope_parameters": {"rope_type": kind, "rope_theta": 500.0, **settings}}


ORIGINAL = {"original_max_position_embeddings": 32}
LONG = rope("longrope", short_factor=[1, 1.1, 1.3, 1.5, 2, 2], long_factor=[1, 2, 3, 5, 8, 9], **ORIGINAL) | ORIGINAL
LONG["rope_parameters"]["partial_rotary_factor"] = 0.75
GEMMA = {"head_dim": 24, "query_pre_attn_scalar": 24, "sliding_window": 7}
IN_BOTH = {
    "llama": ("llama", {"attention_bias": True, "mlp_bias": True}),
    "llama-3": ("llama", rope("llama3", factor=8.0, low_freq_factor=1.0, high_freq_factor=4.0, **ORIGINAL)),
    "llama-linear": ("llama", rope("linear", factor=3.0) | {"tie_word_embeddings": True, "head_dim": 10}),
    "mistral": ("mistral", {"sliding_window": 9}),
    "smollm3": ("smollm3", {"num_hidden_layers": 4}),
    "qwen2-yarn": ("qwen2", rope("yarn", factor=4.0, **ORIGINAL)),
    "qwen3": ("qwen3", {"head_dim": 32}),
    "gemma": ("gemma", {"head_dim": 32, "num_key_value_heads": 1}),
    "gemma2": ("gemma2", GEMMA | {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0}),
    "gemma3": ("gemma3_text", GEMMA | {"num_hidden_layers": 7, "rope_scaling": {"rope_type": "linear", "factor": 8.0}}),
    "phi": ("phi", {}),
    "phi3": ("phi3", {"sliding_window": 11}),
    "gpt2": ("gpt2", {}),
}
IN_FOLDERS = {
    "llama-dynamic": ("llama", rope("dynamic", factor=2.0)),
    "llama-strays": ("llama", {"sliding_window": 3, "query_pre_attn_scalar": 3, "partial_rotary_factor": 0.5}),
    "qwen2-sliding": ("qwen2", {"use_sliding_window": True, "sliding_window": 5, "max_window_layers": 1}),
    "qwen3-yarn": ("qwen3", rope("yarn", factor=4.0, mscale=2.0, mscale_all_dim=1.0, truncate=False, **ORIGINAL)),
    "gemma2-scalar": ("gemma2", GEMMA | {"query_pre_attn_scalar": 7}),
    "phi-norms": ("phi", {"qk_layernorm": True, "hidden_act": "gelu"}),
    "gpt2-scales": ("gpt2", {"scale_attn_by_inverse_layer_idx": True, "scale_attn_weights": False, "n_inner": 40}),
}


def follows(model, reference, chunks=(5, 1, 17, 2, 1, 1, 20, 1), tolerance=2e-4):
    for _ in range(2):
        tokens = torch.randint(reference.config.vocab_size, (1, sum(chunks)))
        expected = reference(tokens).logits
        for chunk in tokens.split(chunks, dim=1):
            logits = model(chunk)
            torch.testing.assert_close(logits, expected[:, model.length - 1], atol=tolerance, rtol=tolerance)
        model.reset()


@pytest.mark.parametrize("case", IN_BOTH | IN_FOLDERS)
def test_a_folder_gives_transformers_logits(case, tiny, compiled):
    model_type, settings = (IN_BOTH | IN_FOLDERS)[case]
    reference = tiny(model_type, **copy.deepcopy(settings))
    follows(compiled(reference, context=50), reference)


@pytest.mark.parametrize("case", IN_BOTH)
def test_a_gguf_file_gives_transformers_logits(case, tiny, compiled, write_gguf):
    model_type, settings = IN_BOTH[case]
    reference = tiny(model_type, **copy.deepcopy(settings))
    follows(compiled(write_gguf(reference), context=50), reference)


@pytest.mark.parametrize(("context", "chunks"), [(32, (9, 1, 22)), (64, (33, 1, 9))])
def test_the_context_chooses_between_phis_two_sets_of_frequencies(context, chunks, tiny, compiled, write_gguf):
    reference = tiny("phi3", **copy.deepcopy(LONG))
    for source in (write_gguf(reference), reference):
        follows(compiled(source, context=context), reference, chunks)


def test_a_long_prompt_crosses_pieces_spans_and_the_window(tiny, compiled):
    reference = tiny("gemma2", **GEMMA | {"sliding_window": 300, "max_position_embeddings": 1024})
    follows(compiled(reference), reference, (600, 1, 170, 1), tolerance=1e-3)


def test_shards_and_a_model_that_also_reads_images(tiny, compiled, tmp_path):
    import transformers

    reference = tiny("gemma3_text", **GEMMA)
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.Gemma3Config(text_config=reference.config, vision_config=vision)
    whole = transformers.Gemma3ForConditionalGeneration(config)
    whole.model.language_model.load_state_dict(reference.model.state_dict())
    whole.save_pretrained(tmp_path / "shards", max_shard_size="100KB")
    assert len(list((tmp_path / "shards").glob("*.safetensors"))) > 1
    follows(compiled(tmp_path / "shards"), reference)


def test_a_gguf_file_in_parts(tiny, compiled, write_gguf):
    reference = tiny()
    first = write_gguf(reference, split_max_tensors=8)
    follows(compiled(first), reference)
    with pytest.raises(ValueError, match="one of 3 parts"):
        compiled(first.with_name(first.name.replace("00001", "00002")))


@pytest.mark.parametrize(
    ("settings", "most_error"),
    [
        ({"cache": "float16"}, 0.005),
        ({"cache": "int8"}, 0.05),
        ({"weights": "float16"}, 0.005),
        ({"weights": torch.bfloat16}, 0.05),
        ({"weights": "int8"}, 0.08),
        ({"weights": "Q5_1", "cache": "int8"}, 0.3),
    ],
    ids=str,
)
def test_narrow_types_stay_near_and_do_not_depend_on_the_chunks(settings, most_error, tiny, compiled):
    reference = tiny("qwen3", head_dim=24, tie_word_embeddings=True, max_position_embeddings=512)
    model, tokens = compiled(reference, **settings), torch.randint(101, (1, 270))
    logits, expected = model(tokens), reference(tokens).logits[:, -1]
    assert 0 < (logits - expected).norm() / expected.norm() < most_error
    model.reset()
    assert torch.equal([model(chunk) for chunk in tokens.split([1, 2, 250, 16, 1], dim=1)][-1], logits)


def test_a_token_writes_its_own_part_of_the_cache_and_copies_none(tiny, compiled, tmp_path):
    compiled(tiny(max_position_embeddings=8192), context=8192, weights="int8")
    entries = torch_npu._C.deploy.read_model(bytes(tmp_path / "model.npu"))["entries"]
    for entry in entries[:2]:
        for variant in entry["variants"]:
            plan = torch_npu._C.deploy.describe(variant["executable"], variant["example"])
            steps = [line for line in plan["disassembly"].splitlines() if "8192" in line or "512, 16, 16" in line]
            names = {line.split()[1].partition("(")[0] for line in steps if "[2, " in line}
            assert names == {"scatter", "cached_attention"}
            assert plan["arena_bytes"] < 2 * 8192 * 16 * 2


@pytest.mark.parametrize("weights", ["float32", "float16", "int8"])
@pytest.mark.parametrize("model_type", ["llama", "phi", "gpt2"])
def test_the_entries_hold_each_weight_once(model_type, weights, tiny, compiled, tmp_path):
    reference = tiny(
        model_type, hidden_size=128, intermediate_size=512, vocab_size=1024, tie_word_embeddings=model_type != "phi"
    )
    compiled(reference, weights=weights)
    stored = torch_npu._C.deploy.read_model(bytes(tmp_path / "model.npu"))
    weight_bytes = {"float32": 4, "float16": 2, "int8": 34 / 32}[weights]
    assert stored["derived"] == []
    assert stored["data_bytes"] < 1.15 * weight_bytes * reference.num_parameters()


def test_half_weights_that_are_widened_get_a_float32_cache(tiny, compiled):
    reference = tiny("gpt2").bfloat16()
    model = compiled(reference, weights="float32")
    follows(model, reference.float(), tolerance=2e-5)
