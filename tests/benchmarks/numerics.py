"""Transforms, factorisations and sparse products against PyTorch's CPU kernels, and a mixture of experts."""

import statistics
import tempfile
import time
import warnings
from pathlib import Path

import torch
import transformers
from contenders import seconds_of
from tables import print_table

import torch_npu


def in_turns(runs, rounds):
    """The median seconds of each."""

    def turn(run):
        time.sleep(0.1)  # Lets the threads of the one before stop spinning.
        return min(seconds_of(run) for _ in range(5))

    return [statistics.median(times) for times in zip(*([*map(turn, runs)] for _ in range(rounds)), strict=True)]


def numerics(rounds):
    torch.manual_seed(0)
    square = torch.randn(1024, 1024)
    with warnings.catch_warnings(action="ignore"):
        sparse = (torch.randn(4096, 4096) * (torch.rand(4096, 4096) < 0.01)).to_sparse_csr()
    cases = {
        "3,000 real FFTs of 400 points": (torch.fft.rfft, torch.randn(3000, 400)),
        "256 complex FFTs of 4,096 points": (torch.fft.fft, torch.randn(256, 4096, dtype=torch.complex64)),
        "Cholesky, 1,024": (torch.linalg.cholesky, square @ square.T + 1024 * torch.eye(1024)),
        "LU, 1,024": (torch.linalg.lu_factor, square),
        "CSR of 4,096 x 4,096, 1% full, by 128 columns": (torch.matmul, sparse, torch.randn(4096, 128)),
    }
    rows = []
    for name, (function, *on_cpu) in cases.items():
        on_npu = [each.to("npu") for each in on_cpu]
        runs = (lambda f=function, x=on_cpu: f(*x)), (lambda f=function, x=on_npu: (f(*x), torch.npu.synchronize()))
        with torch_npu.fallback_policy("error"):
            cpu, npu = in_turns(runs, rounds)
        rows.append([name, f"{cpu * 1e3:.2f}", f"{npu * 1e3:.2f}", f"{npu / cpu:.2f}"])
    print_table("Numerical ops in float32, in ms", ["Work", "CPU eager", "NPU eager", "NPU / CPU"], rows)


@torch.no_grad()
def experts(rounds):
    token, counts, models, modelled = torch.tensor([[1]]), [(4, 2), (32, 2), (32, 8)], [], []
    sizes = {"hidden_size": 512, "intermediate_size": 1024, "num_attention_heads": 8, "num_key_value_heads": 2}
    with tempfile.TemporaryDirectory() as folder:
        for held, used in counts:
            config = transformers.MixtralConfig(
                vocab_size=32,
                num_hidden_layers=1,
                num_local_experts=held,
                num_experts_per_tok=used,
                use_cache=False,
                **sizes,
            )
            path = Path(folder, f"{held}_{used}.npu")
            torch_npu.export(torch.export.export(transformers.MixtralModel(config).eval(), (token,)), path)
            models.append(torch_npu.load(path))
            modelled.append(torch_npu.estimate(path).seconds)
        walls = in_turns([lambda model=model: model(token) for model in models], rounds)
    rows = [
        [*map(str, pair), f"{wall * 1e3:.2f}", f"{chip * 1e3:.2f}"]
        for pair, wall, chip in zip(counts, walls, modelled, strict=True)
    ]
    print_table("One token of an exported Mixtral layer, in ms", ["Experts", "Used", "Wall clock", "Modelled"], rows)
