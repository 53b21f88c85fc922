"""Published models, from the file in Python, in npu-run and in C."""

import importlib
import json
import runpy
import subprocess
from pathlib import Path

import huggingface_hub
import numpy as np
import onnxruntime
import scipy.signal
import torch
import transformers
from torch.export import Dim

import torch_npu

EXAMPLES = Path(__file__).parents[2] / "examples"


def close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-3)


def run_in_c(folder, example, *arguments):
    sdk = Path(torch_npu.__file__).parent / "sdk"
    subprocess.run(["cmake", "-S", EXAMPLES, "-B", folder, f"-DCMAKE_PREFIX_PATH={sdk}"], check=True)
    subprocess.run(["cmake", "--build", folder, "--target", example], check=True)
    return subprocess.run([f"./{example}", *arguments], cwd=folder, capture_output=True, text=True, check=True).stdout


def spoken(phonemes):
    """By Piper, at 16 kHz."""
    voice = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    model, settings = (huggingface_hub.hf_hub_download("rhasspy/piper-voices", voice + end) for end in ("", ".json"))
    codes = json.loads(Path(settings).read_text())["phoneme_id_map"]
    ids = [code for phoneme in f"^_{'_'.join(phonemes)}_$" for code in codes[phoneme]]
    inputs = {"input": np.array([ids]), "input_lengths": np.array([len(ids)]), "scales": np.float32([0, 1, 0])}
    (audio,) = onnxruntime.InferenceSession(model).run(None, inputs)
    return torch.tensor(scipy.signal.resample_poly(audio.flatten(), 320, 441), dtype=torch.float32)


@torch.no_grad()
def test_whisper_goes_from_audio_to_tokens_in_one_file(tmp_path, npu_run, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    example = vars(importlib.import_module("export_transcriber"))  # Tracing a loop imports the module of its body.
    example["main"](tmp_path)
    audio = spoken("ðə wˈɛðɚ ɪz vˈɛɹi nˈaɪs tədˈeɪ.")  # noqa: RUF001
    (tokens,) = npu_run(audio, model=tmp_path / "whisper.npu")
    processor = transformers.WhisperProcessor.from_pretrained(example["NAME"])
    assert "weather is very nice today" in processor.decode(tokens)
    whisper = transformers.WhisperForConditionalGeneration.from_pretrained(example["NAME"])
    features = processor(audio.numpy(), sampling_rate=16000, return_tensors="pt").input_features
    assert tokens.tolist() == whisper.generate(features, language="en")[0].tolist()


@torch.no_grad()
def test_the_c_example_lists_the_boxes_that_detr_keeps(tmp_path, npu_run):
    example = runpy.run_path(str(EXAMPLES / "export_detector.py"))
    example["main"](tmp_path)
    lines = run_in_c(tmp_path, "detect", "detr.npu", "coffee.ppm", "objects.txt").splitlines()
    assert {"cup", "spoon"} <= {line.split()[-1] for line in lines}
    pixels = torch.tensor(example["skimage"].data.coffee())
    (boxes,) = npu_run(pixels, model=tmp_path / "detr.npu")
    torch.testing.assert_close(boxes, example["Detector"](example["pretrained"]())(pixels), rtol=1e-3, atol=0.05)
    assert len(boxes) == len(lines)


@torch.no_grad()
def test_the_c_example_classifies_a_photograph_with_resnet(tmp_path, npu_run):
    example = runpy.run_path(str(EXAMPLES / "export_classifier.py"))
    example["main"](tmp_path)
    assert "cat" in run_in_c(tmp_path, "classify", "resnet50.npu", "cat.ppm", "labels.txt")

    pixels = torch.tensor(example["skimage"].data.chelsea()[:, :300])
    actual = torch_npu.load(tmp_path / "resnet50.npu")(pixels)
    network = transformers.ResNetForImageClassification.from_pretrained("microsoft/resnet-50")
    close(actual.log(), example["Classifier"](network)(pixels).log())
    assert torch.equal(*npu_run(pixels, model=tmp_path / "resnet50.npu"), actual)


@torch.no_grad()
def test_minilm_takes_any_batch_and_length(deploy, npu_run):
    model = transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")

    def inputs(batch, length):
        mask = torch.arange(length) <= torch.arange(batch)[:, None] * 3 + length // 2
        return {"input_ids": torch.randint(30000, (batch, length)), "attention_mask": mask.long()}

    axes = {0: Dim("batch", max=64), 1: Dim("length", max=512)}
    loaded = deploy(model, **inputs(3, 9), shapes=[axes, axes])
    for given in (inputs(1, 1), inputs(1, 20), inputs(12, 12), inputs(2, 130)):
        actual = loaded(**given)
        close(actual.last_hidden_state, model(**given).last_hidden_state)
        torch.testing.assert_close(npu_run(*given.values()), list(actual.values()), rtol=0, atol=0)


@torch.no_grad()
def test_distilgpt2_decodes_with_its_cache_as_state(deploy, npu_run):
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    tokens = torch.tensor([[464, 2106, 286, 262, 3644, 2540]])
    expected = model(tokens).logits
    model.generation_config.update(cache_implementation="static", use_cache=True)
    step = transformers.TorchExportableModuleWithStaticCache(model, batch_size=1, max_cache_len=32)
    loaded = deploy(step, input_ids=tokens[:, :1], cache_position=torch.tensor([0]), strict=True)
    logits = [loaded(tokens[:, place, None], torch.tensor([place])) for place in range(6)]
    close(torch.cat(logits, 1), expected)
    assert torch.equal(*npu_run(tokens[:, :1], torch.tensor([0])), logits[0])
