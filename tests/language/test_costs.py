"""`npu estimate` and `npu sweep` of a language model, from its configuration alone."""

import csv
import json

import pytest

LLAMA_8B = {
    "model_type": "llama",
    "vocab_size": 128256,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "max_position_embeddings": 8192,
    "torch_dtype": "bfloat16",
}


@pytest.fixture
def estimate(npu):
    def run(*arguments):
        status, out, _ = npu("estimate", *arguments, "--json")
        assert status == 0
        return json.loads(out)

    return run


def test_an_8b_model_is_priced_by_the_bytes_that_a_token_reads(estimate, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(LLAMA_8B))
    found = estimate(tmp_path, "--weights", "int4", "--depth", 0, "4k", "--context", "8,192")
    layers, head = 32 * 4096 * (2 * 4096 + 2 * 1024 + 3 * 14336) * 18 / 32, 128256 * 4096 * 34 / 32
    cached_token = 32 * 2 * 1024 * 2
    assert found["weight_bytes"] == pytest.approx(layers + 2 * head, rel=0.002)
    assert found["cache_bytes"] == pytest.approx(8192 * cached_token, rel=0.001)
    near, far = found["depths"]
    assert near["dram_bytes_per_token"] == pytest.approx(layers + head, rel=0.01)
    assert far["dram_bytes_per_token"] - near["dram_bytes_per_token"] == pytest.approx(4096 * cached_token, rel=0.02)
    assert far["tokens_per_second"] < near["tokens_per_second"]
    assert far["joules_per_token"] > near["joules_per_token"]
    assert 1 < found["first_token_seconds"] * near["tokens_per_second"] < 512


def test_a_window_bounds_what_a_token_reads(tiny, estimate, tmp_path):
    tiny("mistral", sliding_window=64, max_position_embeddings=4096).config.save_pretrained(tmp_path)
    near, far = estimate(tmp_path / "config.json", "--depth", 100, 4000)["depths"]
    assert far["dram_bytes_per_token"] == pytest.approx(near["dram_bytes_per_token"], rel=0.001)


def test_a_folder_a_gguf_file_and_their_compiled_file_cost_the_same(tiny, write_gguf, compiled, estimate, tmp_path):
    compiled(tiny(), weights="int8", context=64)
    expected = estimate(tmp_path / "model.npu")
    for source in (tmp_path / "folder", write_gguf(tiny())):
        assert estimate(source, "--weights", "Q8_0", "--context", 64) == expected


def test_a_sweep_says_where_it_fits_and_what_each_depth_costs(tiny, npu, tmp_path):
    tiny(vocab_size=50_000, tie_word_embeddings=True).config.save_pretrained(tmp_path)
    table = tmp_path / "points.csv"
    status, out, notes = npu("sweep", tmp_path, "--set", "dram.size_bytes=4MiB,1GiB", "--depth", 8, 100, "--csv", table)
    assert status == 0
    rows = list(csv.DictReader(table.read_text().splitlines()))
    expected = [("8", "False"), ("100", "False"), ("8", "True"), ("100", "True")]
    assert [(row["depth"], row["fits"]) for row in rows] == [(row["depth"], row["pareto"]) for row in rows] == expected
    assert "Least energy for a token at depth 100" in out
    assert "Left off the front" in notes
    assert "It does not fit" in npu("estimate", tmp_path, "--set", "dram.size_bytes=4MiB")[1]


def test_a_target_of_integers_needs_bytes_in_the_weights_and_the_cache(tiny, npu, tmp_path):
    tiny().config.save_pretrained(tmp_path)
    command = "estimate", tmp_path, "--target", "edge-tpu"
    assert "Try --weights int8" in npu(*command)[0]
    assert "Try --cache int8" in npu(*command, "--weights", "int8")[0]
    status, _, notes = npu(*command, "--weights", "int8", "--cache", "int8")
    assert status == 0
    assert "has no scatter" in notes
    assert "--depth at most 127" in npu(*command, "--depth", 128)[0]


def test_a_report_is_refused_and_not_left_unwritten(tiny, npu, tmp_path):
    tiny().config.save_pretrained(tmp_path)
    assert "not for a whole language model" in npu("estimate", tmp_path, "--report", tmp_path / "page.html")[0]
