"""The tables about exported and quantised models."""

import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
import workloads
from contenders import THREADS, measure, save_npu, save_onnx
from tables import print_table

import torch_npu
from torch_npu.deploy.inspection import inspect

RUNNER = Path(torch_npu.__file__).parent / "sdk" / "bin" / "npu-run"
DEPLOYED = ["ResNet-50", "MiniLM-L6, 4 x 128 tokens", "DistilGPT-2, 64 tokens"]
QUANTIZED = {
    "ResNet-50": ["NPU loaded, int8"],
    "MobileNetV2": ["NPU loaded, int8"],
    "MiniLM-L6, 4 x 128 tokens": ["NPU loaded, int8", "NPU loaded, int8-weights"],
    "Llama-135M, 1 token": ["NPU loaded, int8-weights", "NPU loaded, int4-weights"],
}
# A child starts with its parent's peak memory as its own, so the parent is a small process.
START_RUNNER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stderr=subprocess.STDOUT)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)
"""
START_ONNX = f"""
import time, numpy, onnxruntime
start = time.perf_counter()
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = {THREADS}
onnxruntime.InferenceSession("model.onnx", options).run(None, {{"x": numpy.load("x.npy")}})
print((time.perf_counter() - start) * 1e3)
"""


def cold_start(folder):
    """The time to the first result from npu-run and from ONNX Runtime, in ms, and npu-run's peak memory."""

    def output(*command):
        return subprocess.run([sys.executable, *command], cwd=folder, capture_output=True, text=True, check=True).stdout

    ours = output("-Sc", START_RUNNER, RUNNER, "model.npu", "x.npy", "--output-dir", "out", "--time", "1")
    return float(re.search(r"first result: (\S+)", ours)[1]), float(output("-c", START_ONNX)), int(ours.split()[-1])


@torch.no_grad()
def deployment(rounds):
    columns = (
        "Compiled",
        "Loaded",
        "Ratio",
        "First result",
        "ONNX Runtime's",
        "Peak memory, MB",
        "Over weights and arena",
    )
    rows = []
    for name in DEPLOYED:
        compiled, loaded = (x["seconds"] for x in measure(name, ["NPU compiled", "NPU loaded"], 3 * rounds).values())
        model, x = workloads.build(name)
        with tempfile.TemporaryDirectory() as folder:
            np.save(f"{folder}/x.npy", x)
            save_npu(model, x, f"{folder}/model.npu")
            save_onnx(model, x, f"{folder}/model.onnx")
            ours, theirs, peak = map(statistics.median, zip(*(cold_start(folder) for _ in range(rounds)), strict=True))
            file = inspect(f"{folder}/model.npu")
        needed = sum(weight["size_bytes"] for weight in file["weights"]) + file["programs"][0]["arena_bytes"]
        times = f"{compiled * 1e3:.1f}", f"{loaded * 1e3:.1f}", f"{loaded / compiled:.2f}"
        rows.append([name, *times, f"{ours:.0f}", f"{theirs:.0f}", f"{peak / 1e6:.0f}", f"{peak / needed:.2f}"])
    print_table("Exported models, in ms", ["Model", *columns], rows)


def against_peers(runtimes, precision, rounds):
    """The last runtime is ours."""
    rows, ratios = [], []
    for name in workloads.HEADLINE:
        results = measure(name, [f"{runtime}, {precision}" for runtime in runtimes], rounds)
        *peers, ours = (result["seconds"] for result in results.values())
        ratios.append(ours / min(peers))
        rows.append([name, *(f"{seconds * 1e3:.1f}" for seconds in (*peers, ours)), f"{ratios[-1]:.2f}"])
    rows.append(["Geometric mean", *[""] * len(runtimes), f"**{statistics.geometric_mean(ratios):.2f}**"])
    print_table(f"Inference in {precision}, in ms", ["Model", *runtimes, "NPU / best peer"], rows)


def int8(rounds):
    against_peers(["ONNX Runtime", "OpenVINO", "NPU loaded"], "int8", rounds)


def onnx(rounds):
    runtimes = ["ONNX Runtime", "OpenVINO", "NPU from ONNX", "NPU provider"]
    for precision, suffix in (("float32", ""), ("int8", ", int8")):
        rows = []
        for name in workloads.HEADLINE:
            results = measure(name, [runtime + suffix for runtime in runtimes], rounds).values()
            rows.append([name, *(f"{result['seconds'] * 1e3:.1f}" for result in results)])
        print_table(f"One ONNX file in {precision}, in ms", ["Model", *runtimes], rows)


def quantization(rounds):
    rows = []
    for name, runtimes in QUANTIZED.items():
        floats, *others = (x["seconds"] for x in measure(name, ["NPU loaded", *runtimes], 2 * rounds).values())
        for runtime, seconds in zip(runtimes, others, strict=True):
            rows.append([name, runtime, f"{floats * 1e3:.1f}", f"{seconds * 1e3:.1f}", f"{seconds / floats:.2f}"])
    print_table("Quantised models, in ms", ["Model", "Runtime", "NPU float32", "Quantised", "Ratio"], rows)
