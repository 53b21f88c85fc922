"""What the recipes share: for each chip, quantise, export, run the file from C, and print its accuracy and its cost."""

import argparse
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import torch
from tabulate import tabulate

import torch_npu

CHIPS = ["edge-tpu", "hexagon", "apple-ane", "jetson-dla"]
SDK = Path(torch_npu.__file__).parent / "sdk"
Inputs = tuple[torch.Tensor, ...]


class Entry(NamedTuple):
    model: torch.nn.Module
    samples: list[Inputs]  # To calibrate on. Accuracy is measured on others.
    scheme: str = "int8"


def chosen_chips(description: str | None) -> list[str]:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("chips", nargs="*", default=CHIPS, help="targets' names or files (default: %(default)s)")
    return list(parser.parse_args().chips)


def build(source: str, folder: str) -> Path:
    program = Path(folder, source).with_suffix("")
    linking = [f"-L{SDK / 'lib'}", f"-Wl,-rpath,{SDK / 'lib'}", "-lnpu"]
    command = ["cc", "-O2", str(Path(__file__).with_name(source)), f"-I{SDK / 'include'}", *linking, "-o", str(program)]
    subprocess.run(command, check=True)
    return program


def report(
    chips: list[str],
    entries: Mapping[str, Entry],
    source: str,
    tests: Iterable[Inputs],
    accuracy: Callable[[bytes], dict[str, float]],
) -> list[dict[str, float]]:
    """``source`` is a C program that reads the raw ``tests``. ``accuracy`` judges what it prints, for each file."""
    programs = {name: torch.export.export(entry.model.eval(), entry.samples[0]) for name, entry in entries.items()}
    given = b"".join(tensor.contiguous().numpy().tobytes() for inputs in tests for tensor in inputs)
    found, lines = [], []
    with tempfile.TemporaryDirectory() as folder:
        runner, path = build(source, folder), Path(folder, "model.npu")
        for chip in (None, *chips):
            chosen = dict(programs)
            for name, entry in entries.items() if chip else ():
                chosen[name] = torch_npu.quantize(programs[name], entry.scheme, entry.samples, target=chip).program
            torch_npu.export(chosen, path)
            found.append(
                accuracy(subprocess.run([runner, path], input=given, stdout=subprocess.PIPE, check=True).stdout)
            )
            line = {"Chip": chip or "None, in float32", **found[-1], "MB": path.stat().st_size / 1e6}
            for name in entries if chip else ():
                cost = torch_npu.estimate(path, target=chip, entry=name)
                label = "Modelled" if len(entries) == 1 else f"{name}, modelled"
                line |= {f"{label} ms": cost.seconds * 1e3, f"{label} mJ": cost.energy_joules * 1e3}
            lines.append(line)
    print(tabulate(lines, "keys", "pipe", floatfmt=".4g"))
    return found[1:]
