"""Bad files, settings and tokens are refused by name, and lose nothing."""

import json
import struct

import gguf
import numpy as np
import pytest
import torch

import torch_npu


def test_a_bad_call_leaves_the_cache_as_it_was(tiny, compiled):
    model, tokens = compiled(tiny(), context=20, weights="int8"), torch.randint(101, (1, 20))
    expected = model(tokens)
    model.rewind(12)
    for bad, error, says in [
        (torch.tensor([[3, 101]]), ValueError, "Token 101 is outside the vocabulary, which is from 0 to 100"),
        (torch.tensor([[-1]]), ValueError, "Token -1 is outside"),
        (tokens[:, :9], ValueError, "context is full: it holds 12 of its 20 tokens, and has no room for 9 more"),
        (tokens[0], ValueError, r"shape \[1, n\]"),
        (tokens[:, :0], ValueError, r"shape \[1, n\]"),
        (tokens.float(), TypeError, "not torch.float32"),
        ([[1]], TypeError, "not list"),
    ]:
        with pytest.raises(error, match=says):
            model(bad)
    for length in (13, -1):
        with pytest.raises(ValueError, match=f"cannot be rewound to {length}"):
            model.rewind(length)
    found = model(tokens[:, 12:].int().npu())
    assert found.is_npu
    assert torch.equal(found.cpu(), expected)


@pytest.mark.parametrize("entry", ["decode", "prefill"])
def test_the_program_itself_refuses_the_same_as_it_must_for_c(entry, tiny, compiled):
    model, tokens = compiled(tiny(), context=8), torch.randint(101, (1, 8))
    count = 1 if entry == "decode" else 3
    expected = model(tokens)
    with pytest.raises(RuntimeError, match="left of the context, which holds 8"):
        model[entry](tokens[:, :count])
    assert model.length == 8
    model.rewind(8 - count)
    with pytest.raises(RuntimeError, match="in the vocabulary, from 0 to 100"):
        model[entry](torch.full((1, count), 101))
    assert torch.equal(model[entry](tokens[:, -count:]), expected)


def test_a_gguf_file_that_is_cut_anywhere_is_refused_and_the_old_output_stays(tiny, write_gguf, npu, tmp_path):
    source, output = write_gguf(tiny()), tmp_path / "model.npu"
    whole = source.read_bytes()
    output.write_bytes(b"old")
    for length in [4, 7, 23, *range(24, 2000, 97), len(whole) // 2, len(whole) - 1]:
        source.write_bytes(whole[:length])
        assert "is truncated" in npu("compile", source)[0]
    assert output.read_bytes() == b"old"
    assert sorted(file.name for file in tmp_path.iterdir()) == ["model.gguf", "model.npu"]


ENDLESS = b"GGUF" + struct.pack("<IQQQ", 3, 0, 1, 1) + b"a" + struct.pack("<IIQ", 9, 4, 1 << 60)


@pytest.mark.parametrize(
    ("content", "says"),
    [
        (b"", "it is empty"),
        (b"PK\x03\x04" * 9, "not a GGUF file"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"GGUF" + struct.pack("<IQQ", 1, 0, 0), "version 1"),
        (b"GGUF" + struct.pack(">IQQ", 3, 0, 0), "big-endian"),
        (b"GGUF" + struct.pack("<IQQ", 3, 0, 0), "names no architecture"),
        (ENDLESS, "truncated or damaged"),
    ],
    ids=range(7),
)
def test_a_foreign_file_is_refused(content, says, npu, tmp_path):
    (tmp_path / "model.GGUF").write_bytes(content)
    assert says in npu("compile", tmp_path / "model.GGUF")[0]


def test_the_gguf_packages_reader_still_reads_past_the_end(tmp_path):
    (tmp_path / "empty.gguf").write_bytes(b"GGUF" + struct.pack("<IQQ", 3, 0, 0))
    assert len(gguf.GGUFReader(tmp_path / "empty.gguf")._get(24, np.uint32)) == 0, "compat/gguf_reader.py can go"


@pytest.mark.parametrize(
    ("change", "says"),
    [
        (lambda writer: writer.add_string("general.architecture", "mamba"), "its architecture is 'mamba'"),
        (lambda writer: writer.add_expert_count(8), "mixture of experts"),
        (lambda writer: writer.add_block_count(3), "no tensor blk.2.attn_q.weight"),
        (lambda writer: writer.add_block_count(1 << 30), "from 1 to 1,024"),
        (lambda writer: writer.add_head_count_kv(3), "cannot share 3 key heads"),
        (lambda writer: writer.add_head_count_kv(4), r"attn_k.weight has the shape \[32, 64\], but needs \[64, 64\]"),
        (lambda writer: writer.add_rope_freq_base(0), "not finite"),
        (lambda writer: writer.add_string("llama.attention.layer_norm_rms_epsilon", "small"), "malformed"),
        (lambda writer: writer.add_string("llama.rope.scaling.type", "spiral"), "rotary scaling is 'spiral'"),
        (lambda writer: writer.add_tensor("blk.0.attn_sinks.weight", np.ones(4, np.float32)), "attn_sinks"),
    ],
    ids=range(10),
)
def test_a_gguf_file_of_another_model_is_refused(change, says, tiny, write_gguf, compiled):
    with pytest.raises(ValueError, match=says):
        compiled(write_gguf(tiny(), change=change))


def test_another_block_type_is_named(tiny, write_gguf, compiled):
    def encode(name, matrix):
        return np.zeros((len(matrix), matrix.shape[1] // 32 * 18), np.uint8), gguf.GGMLQuantizationType.IQ4_NL

    with pytest.raises(ValueError, match=r"token_embd\.weight has the type IQ4_NL"):
        compiled(write_gguf(tiny(), encode))


@pytest.mark.parametrize(
    ("changes", "says"),
    [
        ({"model_type": "bert"}, "its architecture is 'bert'"),
        ({"quantization_config": {"quant_method": "gptq"}}, "already quantised"),
        ({"hidden_act": "mish"}, "its activation is 'mish'"),
        ({"num_hidden_layers": 1}, "blk.1."),
        ({"hidden_size": "wide"}, "transformers refuses"),
    ],
    ids=range(5),
)
def test_a_folder_of_another_model_is_refused(changes, says, tiny, npu, tmp_path):
    tiny().save_pretrained(tmp_path)
    config = tmp_path / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | changes))
    assert says in npu("compile", tmp_path, "-o", tmp_path / "model.npu")[0]


def test_missing_or_truncated_safetensors_are_refused(tiny, npu, tmp_path):
    tiny().save_pretrained(tmp_path)
    weights = tmp_path / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-1])
    assert "model.safetensors is truncated" in npu("compile", tmp_path, "-o", tmp_path / "model.npu")[0]
    weights.unlink()
    assert "no model.safetensors" in npu("compile", tmp_path, "-o", tmp_path / "model.npu")[0]


def test_bad_settings_are_refused(tiny, compiled):
    model = tiny("gpt2")
    for settings, says in [
        ({"context": 129}, "encodes 128 positions"),
        ({"context": 0}, "from 1 to"),
        ({"weights": "int3"}, "not 'int3'"),
        ({"weights": "q4_k"}, "only come from a GGUF file"),
        ({"cache": "int4"}, "not 'int4'"),
    ]:
        with pytest.raises(ValueError, match=says):
            compiled(model, **settings)
    model.transformer.h[1].mlp.c_fc.weight[0, 0] = 1e6
    with pytest.raises(ValueError, match=r"blk\.1\.ffn_up\.weight has a value that is not finite, or is too large"):
        compiled(model, weights="float16")
    with pytest.raises(TypeError, match="are for a GGUF file"):
        torch_npu.export("model.onnx", "model.npu", context=8)


def test_a_context_past_the_trained_one_is_warned_of(tiny, compiled):
    with pytest.warns(UserWarning, match="trained on 128 tokens"):
        assert compiled(tiny(), context=200).context == 200
