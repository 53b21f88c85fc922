"""Pipelines and decoding strategies of pretrained models, with no fallback."""

import copy

import numpy as np
import pytest
import torch
import transformers

import torch_npu


@pytest.fixture(autouse=True)
def no_fallback():
    with torch_npu.fallback_policy("error"):
        yield


@pytest.fixture(scope="module")
def writers():
    on_host = transformers.pipeline("text-generation", "distilbert/distilgpt2", device="cpu")
    model = copy.deepcopy(on_host.model)
    return on_host, transformers.pipeline("text-generation", model, tokenizer=on_host.tokenizer, device="npu")


@pytest.mark.parametrize(
    "settings",
    [
        {"num_beams": 4, "num_return_sequences": 2, "no_repeat_ngram_size": 2},
        {"repetition_penalty": 1.3, "bad_words_ids": [[262]]},
        {"do_sample": True, "top_k": 1},
    ],
    ids=["beams", "penalties", "sampling the likeliest"],
)
def test_decoding_gives_the_cpus_text(writers, settings):
    settings = {"max_new_tokens": 16, "do_sample": False} | settings
    expected, actual = (write("The history of the computer began when", **settings) for write in writers)
    assert writers[1].model.device.type == "npu"
    assert actual == expected


def test_sampling_follows_the_seed(writers):
    def sample(seed):
        transformers.set_seed(seed)
        return writers[1]("Once upon a time", do_sample=True, top_k=50, top_p=0.9, temperature=0.8, max_new_tokens=16)

    assert sample(1) == sample(1) != sample(2)


def test_whisper_transcribes_as_on_the_cpu():
    seconds = np.arange(32000) / 16000
    sound = (np.sin(2 * np.pi * 220 * seconds * (1 + seconds)) * np.sin(9 * seconds) ** 2).astype(np.float32)
    features = transformers.AutoProcessor.from_pretrained("openai/whisper-tiny")(
        sound, sampling_rate=16000, return_tensors="pt"
    )
    model = transformers.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")
    settings = {"max_new_tokens": 12, "return_timestamps": True}
    expected = model.generate(features.input_features, **settings)
    actual = model.to("npu").generate(features.input_features.to("npu"), **settings)
    assert actual.tolist() == expected.tolist()


def test_compiled_generation_with_a_static_cache_compiles_twice(writers):
    torch.compiler.reset()
    on_host, model = writers[0].model, copy.deepcopy(writers[1].model)
    model.forward = torch.compile(model.forward, backend="npu")
    tokens = writers[0].tokenizer("The history of the computer began when", return_tensors="pt")
    settings = {"max_new_tokens": 16, "do_sample": False, "cache_implementation": "static"}
    expected = on_host.generate(**tokens, **settings)
    assert model.generate(**tokens.to("npu"), **settings).tolist() == expected.tolist()
    assert torch_npu.stats()["compiles"] == 2
