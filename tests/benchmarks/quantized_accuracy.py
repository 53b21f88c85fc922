"""The tables about what quantisation loses, and what it costs on the edge targets. Nothing here is wall-clock speed."""

import tempfile
import time
from pathlib import Path
from pydoc_data.topics import topics

import skimage.data
import torch
import torch.nn.functional as F
import transformers
import workloads
from tables import print_table

import torch_npu

CHIPS = ("edge-tpu", "hexagon", "apple-ane", "jetson-dla")
TEXT = " ".join(" ".join(topics.values()).split())
PLAIN = {"smooth": False, "correct_bias": False, "compensate": False}


def deployed(program, target=None):
    """The loaded file, its size in bytes, and its modelled seconds."""
    with tempfile.TemporaryDirectory() as folder:
        torch_npu.export(program, path := Path(folder, "model.npu"))
        return torch_npu.load(path), path.stat().st_size, torch_npu.estimate(path, target=target).seconds


@torch.no_grad()
def accuracy(_rounds):
    """On the text of Python's `help()` topics. Calibration and measurement have different windows of it."""
    name = "distilbert/distilgpt2"
    model = workloads.FirstOutput(transformers.AutoModelForCausalLM.from_pretrained(name, use_cache=False))
    windows = transformers.AutoTokenizer.from_pretrained(name)(TEXT, return_tensors="pt", verbose=False).input_ids
    windows = windows.split(256, 1)
    calibration, held = windows[4:68:16], windows[:256:8]
    program, weights = torch.export.export(model, (held[0],)), sum(x.numel() for x in model.parameters())
    rows = []
    for scheme, options in [
        (None, {}),
        ("int8", {}),
        ("int8", PLAIN),
        ("int8-weights", {}),
        ("int4-weights", {"group_size": 64}),
        ("mxfp4-weights", {}),
    ]:
        chosen = torch_npu.quantize(program, scheme, calibration, **options).program if scheme else program
        loaded, size_bytes, _ = deployed(chosen)
        losses = torch.stack([F.cross_entropy(loaded(x)[0, :-1], x[0, 1:]) for x in held])
        label = (scheme or "float32") + ", group_size=64" * ("group_size" in options)
        refined = "Off" if "smooth" in options else "On" * bool(scheme)
        rows.append([label, refined, f"{8 * size_bytes / weights:.2f}", f"{losses.mean().exp():.1f}"])
    print_table("DistilGPT-2's perplexity", ["Scheme", "Refinements", "Bits a weight", "Perplexity"], rows)


class Embedder(torch.nn.Module):
    def __init__(self, encoder):
        super().__init__()
        self.encoder = encoder

    def forward(self, tokens, mask):
        return F.normalize((self.encoder(tokens, mask).last_hidden_state * mask[..., None]).sum(1))


def minilm(batches):
    name = "sentence-transformers/all-MiniLM-L6-v2"
    sentences = sorted({each for each in TEXT.split(". ") if len(each) > 30})
    order = torch.randperm(len(sentences), generator=torch.Generator().manual_seed(0))[: 8 * batches]
    settings = {"padding": "max_length", "truncation": True, "max_length": 48, "return_tensors": "pt"}
    found = transformers.AutoTokenizer.from_pretrained(name)([sentences[place] for place in order], **settings)
    samples = list(zip(found.input_ids.split(8), found.attention_mask.split(8), strict=True))
    return Embedder(transformers.AutoModel.from_pretrained(name)).eval(), samples


def networks():
    names = ("chelsea", "coffee", "astronaut", "rocket")
    photographs = (torch.tensor(getattr(skimage.data, name)()).permute(2, 0, 1)[None] / 255 for name in names)
    images = [
        ((F.interpolate(x, 224, mode="bilinear", antialias=True).contiguous() - 0.45) / 0.225,) for x in photographs
    ]
    resnet = transformers.ResNetForImageClassification.from_pretrained("microsoft/resnet-50")
    yield "ResNet-50", workloads.FirstOutput(resnet), images
    yield "MobileNetV2", workloads.build("MobileNetV2")[0], images
    yield "MiniLM-L6, 8 x 48 tokens", *minilm(4)
    whisper = transformers.WhisperModel.from_pretrained("openai/whisper-tiny")
    yield "Whisper-tiny's encoder", workloads.FirstOutput(whisper.encoder), [(torch.randn(1, 80, 3000) / 2,)]


@torch.no_grad()
def chips(_rounds):
    rows = []
    for name, model, samples in networks():
        program = torch.export.export(model.eval(), samples[0])
        for chip in CHIPS:
            quantized = torch_npu.quantize(program, "int8", samples, target=chip).program
            with torch_npu.fallback_policy("allow"):
                preview = torch_npu.estimate(model, *samples[0], target=chip, precision="int8")
            found, (_, size_bytes, seconds) = torch_npu.estimate(quantized, target=chip), deployed(quantized, chip)
            times = (f"{each * 1e3:.4g}" for each in (preview.seconds, found.seconds, seconds))
            rows.append([name, chip, f"{size_bytes / 1e6:.1f}", *times, len(preview.fallbacks), len(found.fallbacks)])
    columns = ["Model", "Target", "MB", "Preview", "Program", "File", "Preview's host ops", "Host ops"]
    print_table('"int8" for each chip, in modelled ms', columns, rows)


@torch.no_grad()
def budget(_rounds):
    """Against skipping the layers with the largest errors of their own, until the file is as large and as slow."""
    model, samples = minilm(28)
    samples, unseen = samples[:12], samples[12:]
    program, expected = torch.export.export(model, samples[0]), torch.cat([model(*each) for each in unseen])
    rows = []

    def add(label, result, took=""):
        loaded, size_bytes, seconds = deployed(result.program)
        error = (torch.cat([loaded(*each) for each in unseen]) - expected).norm() / expected.norm()
        rows.append([label, f"{error:.2%}", f"{size_bytes / 1e6:.1f}", f"{seconds * 1e3:.3f}", took])
        return size_bytes, seconds

    add("No budget", plain := torch_npu.quantize(program, "int8", samples))
    worst = [layer.name for layer in sorted(plain.layers, key=lambda layer: -layer.error)]
    start = time.process_time()
    result = torch_npu.quantize(program, "int8", samples, max_error=0.05)
    costs = add("max_error=0.05", result, f"{time.process_time() - start:.0f}")
    low, high = 0, len(worst) - 1
    while high - low > 1:
        middle = (low + high) // 2
        _, *found = deployed(torch_npu.quantize(program, "int8", samples[:1], skip=worst[:middle]).program)
        low, high = (low, middle) if found[0] >= costs[0] and found[1] >= costs[1] else (middle, high)
    add(f"Skipping the {high} worst", torch_npu.quantize(program, "int8", samples, skip=worst[:high]))
    print_table("MiniLM-L6 within a budget", ["Choice", "Error, unseen", "MB", "Modelled ms", "CPU seconds"], rows)
