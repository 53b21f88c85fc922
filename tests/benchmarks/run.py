"""Prints the tables of docs/results/ that come from `make bench`. Run it on a quiet machine."""

import argparse
import json
import os
import platform
import re
import statistics
import subprocess
from importlib.metadata import version
from pathlib import Path

import torch
import workloads
from contenders import THREADS, measure, seconds_of
from deployment import deployment, int8, onnx, quantization
from half_types import bfloat16, halves
from numerics import experts, numerics
from quantized_accuracy import accuracy, budget, chips
from tables import print_table

ENGINE_BENCHMARKS = Path(__file__).parents[2] / "build" / "native" / "tests" / "engine_benchmarks"
# A counter of the engine benchmarks, its unit, and what it is compared with.
RATES = [("gflops", "GFLOP/s", "peak"), ("gops", "GOP/s", "peak"), ("gb_per_second", "GB/s", "memcpy")]


def compare_models(title, names, runtimes, rounds):
    rows = []
    results, ratios = {}, []
    for name in names:
        results[name] = measure(name, runtimes, rounds)
        seconds = {runtime: result["seconds"] for runtime, result in results[name].items()}
        best_peer = min(value for runtime, value in seconds.items() if not runtime.startswith("NPU"))
        ratios.append((seconds["NPU compiled"] / best_peer, seconds["NPU eager"] / seconds["CPU eager"]))
        rows.append([name, *(f"{value * 1e3:.1f}" for value in seconds.values()), *(f"{r:.2f}" for r in ratios[-1])])
    means = (f"**{statistics.geometric_mean(column):.2f}**" for column in zip(*ratios, strict=True))
    rows.append(["Geometric mean", *[""] * len(runtimes), *means])
    print_table(title, ["Model", *runtimes, "Compiled / best peer", "NPU eager / CPU eager"], rows)
    return results


def headline(rounds):
    runtimes = ["CPU eager", "Inductor", "ONNX Runtime", "OpenVINO", "NPU eager", "NPU compiled"]
    results = compare_models("Inference, in ms", workloads.HEADLINE, runtimes, rounds)
    columns = ["Inductor's first call, s", "NPU's first call, s", "Ratio", "C++ compiler, ms", "Arena / live bytes"]
    rows = []
    for name, result in results.items():
        theirs, ours = result["Inductor"]["first_call"], result["NPU compiled"]["first_call"]
        (log,) = result["NPU compiled"]["compiles"]
        firsts = f"{theirs:.1f}", f"{ours:.1f}", f"{ours / theirs:.2f}"
        rows.append([name, *firsts, f"{log['seconds'] * 1e3:.0f}", f"{log['arena_bytes'] / log['live_bytes']:.2f}"])
    print_table("Compilation", ["Model", *columns], rows)


def others(rounds):
    runtimes = ["CPU eager", "ONNX Runtime", "OpenVINO", "NPU eager", "NPU compiled"]
    compare_models("Other architectures and sizes, in ms", workloads.OTHERS, runtimes, rounds)


def loops(rounds):
    rows = []
    for name in workloads.LOOPS:
        cpu, npu = (result["seconds"] for result in measure(name, ["CPU eager", "NPU eager"], rounds).values())
        rows.append([name, f"{cpu * 1e3:.0f}", f"{npu * 1e3:.0f}", f"{npu / cpu:.2f}"])
    print_table("Eager training and generation, in ms", ["Work", "CPU eager", "NPU eager", "NPU / CPU"], rows)


def compiled_loops(rounds):
    rows = []
    for peer, names in (("Inductor", workloads.COMPILED_TRAINING), ("CPU eager", workloads.COMPILED_GENERATION)):
        for name in names:
            theirs, ours = measure(name, [peer, "NPU compiled"], rounds).values()
            times = (f"{result['seconds'] * 1e3:.0f}" for result in (theirs, ours))
            rows.append([name, peer, *times, f"{ours['seconds'] / theirs['seconds']:.2f}", str(len(ours["compiles"]))])
    print_table(
        "Compiled training and generation, in ms",
        ["Work", "Peer", "Its time", "NPU compiled", "Ratio", "Compiles"],
        rows,
    )


@torch.no_grad()
@torch.compiler.config.patch(force_disable_caches=True)
def dynamic(rounds):
    model = workloads.FirstOutput(workloads.bert(6)).eval().npu()
    resizable = torch.compile(model, backend="npu", dynamic=True)
    resizable(torch.ones(3, 50, dtype=torch.long).npu()).cpu()
    rows = []
    for shape in ((2, 8), (2, 40), (4, 128), (16, 24), (8, 256)):
        x = workloads.random_input(shape).npu()
        # A function of its own, so that Dynamo does not answer with the dynamic graph.
        fixed = torch.compile(lambda x: model(x), backend="npu", dynamic=False)
        runs = [lambda run=run, x=x: run(x).cpu() for run in (resizable, fixed)]
        for run in runs:
            run()
        times = [[min(seconds_of(run) for _ in range(3)) for run in runs] for _ in range(rounds)]
        ours, static = map(statistics.median, zip(*times, strict=True))
        rows.append(["{} x {}".format(*shape), *(f"{s * 1e3:.1f}" for s in (ours, static)), f"{ours / static:.2f}"])
    print_table("MiniLM-L6 with dynamic shapes, in ms", ["Tokens", "Dynamic", "Static", "Dynamic / static"], rows)


def depth(_rounds):
    rows = []
    for name in workloads.DEPTHS:
        (log,) = measure(name, ["NPU compiled"], 1)["NPU compiled"]["compiles"]
        rows.append([name, str(log["nodes"]), f"{log['seconds'] * 1e3:.1f}"])
    print_table("Compile time against depth", ["Model", "FX nodes", "C++ compiler, ms"], rows)


def launches(rounds):
    count = 20000

    def add_often(x):
        for _ in range(count):
            y = x + x
        y.cpu()

    tiny = {device: torch.ones(8, device=device) for device in ("cpu", "npu")}
    times = [[seconds_of(lambda x=x: add_often(x)) / count for x in tiny.values()] for _ in range(rounds)]
    cpu, npu = map(statistics.median, zip(*times, strict=True))
    large = torch.ones(2048, 2048, device="npu")
    for _ in range(3):
        torch.npu.synchronize()
        returned = seconds_of(lambda: large @ large)
        finished = returned + seconds_of(torch.npu.synchronize)
    rows = []
    rows.append(["A tiny eager add, sync included", f"{npu * 1e6:.2f} us, {npu / cpu:.2f} of CPU's {cpu * 1e6:.2f} us"])
    rows.append(["A 2048^3 matmul", f"returns after {returned * 1e3:.2f} ms, finishes after {finished * 1e3:.0f} ms"])
    print_table("Launch overhead", ["Measure", "Result"], rows)


def engines(_rounds):
    rows = []
    for threads in sorted({1, THREADS}):
        command = [ENGINE_BENCHMARKS, "--benchmark_format=json"]
        done = subprocess.run(
            command, env=os.environ | {"TORCH_NPU_THREADS": str(threads)}, capture_output=True, check=True
        )
        for row in json.loads(done.stdout)["benchmarks"]:
            if row.get("error_occurred"):  # The host has no dot product of bytes to compare with.
                continue
            key, unit, limit = next(rate for rate in RATES if rate[0] in row)
            rates = f"{row[key]:.0f} {unit}", f"{limit}, {row[f'{limit}_{key}']:.0f} {unit}"
            fractions = f"{row[f'fraction_of_{limit}']:.2f}", f"{row['best_fraction']:.2f}"
            rows.append([f"`{row['name'].split('/iterations')[0]}`", str(threads), *rates, *fractions])
    print_table("Engines", ["Benchmark", "Threads", "Rate", "Reference", "Median fraction", "Best / best"], rows)


SECTIONS = {
    section.__name__: section
    for section in (
        headline,
        others,
        loops,
        compiled_loops,
        dynamic,
        depth,
        deployment,
        int8,
        halves,
        bfloat16,
        onnx,
        quantization,
        accuracy,
        chips,
        budget,
        numerics,
        experts,
        engines,
        launches,
    )
}


def host_cpu():
    """A virtual machine may name every generation alike, so the numbers of its family and model follow."""
    found = re.search(r"cpu family\s*: (.*)\nmodel\s*: (.*)\nmodel name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{found[3]} (family {found[1]}, model {found[2]})" if found else platform.machine()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sections", nargs="+", choices=SECTIONS, default=list(SECTIONS))
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    packages = ", ".join(f"{name} {version(name)}" for name in ("torch", "onnxruntime", "openvino", "transformers"))
    print(f"{host_cpu()}, {THREADS} threads; {packages}.")
    for name in args.sections:
        SECTIONS[name](args.rounds)


if __name__ == "__main__":
    main()
