"""Takes one model with a dynamic length through PyTorch and TensorFlow, and shows their reports side by side.

python two_frameworks.py [FOLDER]

With a folder, it also writes each report there as a page.
"""

import itertools
import sys
import tempfile
import textwrap
from collections.abc import Callable
from pathlib import Path

import numpy as np
import tensorflow as tf
import torch
from tabulate import tabulate

import torch_npu
import torch_npu.tensorflow

LENGTHS = [6, 11, 24]
COLUMN_WIDTH = 58


class TorchAttention(torch.nn.Module):
    def __init__(self, weight: np.ndarray) -> None:
        super().__init__()
        self.weight = torch.nn.Parameter(torch.from_numpy(weight))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        query, key, value = (x @ self.weight).chunk(3, dim=-1)
        return x + (query @ key.T / 4).softmax(-1) @ value


class TensorFlowAttention(tf.Module):
    def __init__(self, weight: np.ndarray) -> None:
        self.weight = tf.Variable(weight)

    def attend(self, x: tf.Tensor) -> tf.Tensor:
        query, key, value = tf.split(x @ self.weight, 3, axis=-1)
        return x + tf.nn.softmax(query @ tf.transpose(key) / 4) @ value


def through_pytorch(weight: np.ndarray) -> dict[str, Callable]:
    model = TorchAttention(weight).to("npu")
    shapes = [{0: torch.export.Dim("length", max=64)}]
    program = torch.export.export(model, (torch.zeros(8, 16, device="npu"),), dynamic_shapes=shapes)
    with tempfile.TemporaryDirectory() as folder:
        torch_npu.export(program, Path(folder, "model.npu"))
        exported = torch_npu.load(Path(folder, "model.npu"))
    runs = {"eager": model, "compiled": torch.compile(model, backend="npu"), "exported": exported}
    return {f"PyTorch, {name}": lambda x, run=run: run(torch.tensor(x).to("npu")).cpu() for name, run in runs.items()}


def through_tensorflow(weight: np.ndarray) -> dict[str, Callable]:
    model = TensorFlowAttention(weight)
    # The signature is the cure that the report gives for the retraces of the plain tf.function.
    cured = tf.function(model.attend, input_signature=[tf.TensorSpec([None, 16])])
    return {
        "TensorFlow, eager": lambda x: model.attend(tf.constant(x)),
        "TensorFlow, traced": tf.function(model.attend),
        "TensorFlow, traced once, on the NPU": torch_npu.tensorflow.compile(cured),
    }


def side_by_side(left: str, right: str) -> str:
    def column(text: str) -> list[str]:
        lines = text.replace(__file__, Path(__file__).name).splitlines()
        return [part for line in lines for part in textwrap.wrap(line, COLUMN_WIDTH, subsequent_indent=" " * 8)]

    pairs = itertools.zip_longest(column(left), column(right), fillvalue="")
    return "\n".join(f"{a:{COLUMN_WIDTH}} | {b}" for a, b in pairs)


@torch.no_grad()
@torch_npu.fallback_policy("error")
def main(folder: str | None = None) -> None:
    generator = np.random.default_rng(0)
    weight = generator.normal(0, 0.25, (16, 48)).astype(np.float32)
    inputs = [generator.normal(size=(length, 16)).astype(np.float32) for length in LENGTHS]
    expected = np.concatenate([TorchAttention(weight)(torch.from_numpy(x)) for x in inputs])

    errors, reports = {}, {}
    for name, runs, reporting in (
        ("pytorch", through_pytorch(weight), torch_npu.report),
        ("tensorflow", through_tensorflow(weight), torch_npu.tensorflow.report),
    ):
        with reporting() as reports[name]:
            for label, run in runs.items():
                errors[label] = np.abs(np.concatenate([run(x) for x in inputs]) - expected).max()
        if folder:
            reports[name].save(Path(folder, f"{name}.html"))

    print(side_by_side(f"PYTORCH\n{reports['pytorch']}", f"TENSORFLOW\n{reports['tensorflow']}"))
    print("\n" + tabulate(errors.items(), ["", "error vs PyTorch on the CPU"], "plain", floatfmt=".0e"))
    assert max(errors.values()) < 1e-5
    # Dynamo makes the length dynamic when it first changes. tf.function traces for each length, unless told otherwise.
    assert len(reports["pytorch"].recompiles) == 1
    assert [retrace.cause for retrace in reports["tensorflow"].retraces] == ["shape", "shape"]
    assert all(check.agrees for check in reports["tensorflow"].parity)
    print("Both frameworks agree in every mode.")


if __name__ == "__main__":
    main(*sys.argv[1:])
