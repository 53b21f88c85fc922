"""Pretrained models agree with the CPU, with no fallback. The first run downloads about 900 MB from Hugging Face."""

import copy

import pytest
import skimage.data
import torch
import transformers

import torch_npu

SENTENCES = ["An emulated accelerator computes real results.", "A short one."]
PROMPT = "The history of the computer began when"


def photograph(name):
    """A cat, scaled and cropped as ImageNet classifiers expect."""
    model = transformers.AutoModelForImageClassification.from_pretrained(name)
    processor = transformers.AutoImageProcessor.from_pretrained(name)
    return model, processor(skimage.data.chelsea(), return_tensors="pt"), "logits"


def padded_sentences(name):
    inputs = transformers.AutoTokenizer.from_pretrained(name)(SENTENCES, padding=True, return_tensors="pt")
    return transformers.AutoModel.from_pretrained(name), inputs, "last_hidden_state"


def prompt(name):
    inputs = transformers.AutoTokenizer.from_pretrained(name)(PROMPT, return_tensors="pt")
    return transformers.AutoModelForCausalLM.from_pretrained(name), inputs, "logits"


MODELS = {
    "microsoft/resnet-50": photograph,
    "google/vit-base-patch16-224": photograph,
    "sentence-transformers/all-MiniLM-L6-v2": padded_sentences,
    "distilbert/distilgpt2": prompt,
}


def to_npu(inputs):
    return {name: tensor.to("npu") for name, tensor in inputs.items()}


@pytest.fixture(scope="module", params=MODELS)
def case(request):
    model, inputs, output_name = MODELS[request.param](request.param)
    with torch.no_grad():
        expected = model(**inputs)[output_name]
    return model.to("npu"), to_npu(inputs), output_name, expected


@pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])
@torch.no_grad()
def test_output_matches_the_cpu(case, compiled):
    model, inputs, output_name, expected = case
    torch.compiler.reset()
    run = torch.compile(model, backend="npu") if compiled else model
    # Later calls reuse packed weights, so they take another path than the first.
    for _ in range(3):
        with torch_npu.fallback_policy("error"):
            actual = run(**inputs)[output_name]
        assert actual.device.type == "npu"
        torch.testing.assert_close(actual.cpu(), expected, rtol=0, atol=1e-3 * expected.abs().max().item())
    assert (torch_npu.stats()["compiles"] > 0) == compiled


@pytest.mark.parametrize("cache", ["dynamic", "static"])
def test_greedy_generation_equals_the_cpus(cache):
    model, inputs, _ = prompt("distilbert/distilgpt2")
    options = {"do_sample": False, "min_new_tokens": 32, "max_new_tokens": 32, "cache_implementation": cache}
    expected = model.generate(**inputs, **options)
    on_device = copy.deepcopy(model).to("npu")
    assert on_device.lm_head.weight is on_device.transformer.wte.weight
    with torch_npu.fallback_policy("error"):
        actual = on_device.generate(**to_npu(inputs), **options)
    assert actual.tolist() == expected.tolist()
