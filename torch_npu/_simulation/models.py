"""A ``.npu`` file on the board, beside the emulator."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from torch_npu._C import deploy, simulation
from torch_npu._files import drafts
from torch_npu._text.tables import printable, table
from torch_npu.deploy.dtypes import DTYPES
from torch_npu.timing.places import Format1Places, Places

MOST_CYCLES = 1_000_000_000
MOST_TRACED_CYCLES = 1_000_000


def _bytes_of(tensor: torch.Tensor) -> torch.Tensor:
    """A row for each element."""
    return tensor.contiguous().reshape(-1, 1).view(torch.uint8)


def _without_rounding(ops: str) -> str:
    """Of fused ops, those that the model had before it was quantised. If it had none, the last one."""
    names = [name.rpartition("::")[2] for name in ops.split("+")]
    return "+".join(name for name in names if "quantize_" not in name) or names[-1]


@dataclass(frozen=True)
class Simulation:
    layers: list[tuple[str, simulation.LayerRun]]
    outputs: dict[str, torch.Tensor]
    differing: dict[str, int]  # The elements of each output whose bits are not the emulator's.
    board_cycles: int

    @property
    def agrees(self) -> bool:
        return not any(self.differing.values()) and not any(run.differing_results for _, run in self.layers)

    def __str__(self) -> str:
        def timed(cycles: int, modelled: float) -> list[str]:
            return [f"{cycles:,}", f"{modelled:,.0f}", f"{modelled / cycles - 1:+z.1%}" if cycles else ""]

        lines = []
        for layer, run in self.layers:
            if run.place == "RTL":
                bits = f"{run.differing_results:,} DIFFER" if run.differing_results else "same"
                lines.append([layer, run.name, "RTL", *timed(run.cycles, run.modelled_cycles), bits])
            else:
                lines.append([layer, run.name, run.place, "", f"{run.modelled_cycles:,.0f}" * bool(run.lack), "", ""])
        on_rtl = [run for _, run in self.layers if run.place == "RTL"]
        total = timed(sum(run.cycles for run in on_rtl), sum(run.modelled_cycles for run in on_rtl))
        lines.append(["All on the RTL", "", "", *total, ""])
        header = ["Layer", "Instruction", "Ran on", "RTL cycles", "Modelled", "Error", "Bits"]
        text = [table(header, lines, numbers=[3, 4, 5]), ""]
        for lack in dict.fromkeys(run.lack for _, run in self.layers if run.lack):
            count = sum(run.lack == lack for _, run in self.layers)
            text.append(f"The RTL lacks {lack}, so the model ran {count} layer{'s' * (count > 1)}.")
        if not on_rtl:
            text.append("No layer ran on the RTL, so the outputs below say nothing about it.")
        text.append(f"With its firmware, the board ran for {self.board_cycles:,} cycles.")
        for name, output in self.outputs.items():
            count, differing = output.numel(), self.differing[name]
            verdict = f"{differing:,} of {count:,} values DIFFER from" if differing else f"all {count:,} values have"
            text.append(f"Output {printable(name)}: {verdict} the emulator's bits.")
        return "\n".join(text)


class Case:
    """An entry with its inputs. The emulator runs it first, and so checks them."""

    def __init__(self, path: str, inputs: Sequence[torch.Tensor], entry: str | None = None) -> None:
        self._path, self._inputs = path, inputs
        with drafts.naming(path):
            self._file: dict[str, Any] = deploy.read_model(os.fsencode(path))
        names = [each["name"] for each in self._file["entries"]]
        if entry not in names and (entry is not None or len(names) > 1):
            raise ValueError(f"choose one of the entries of {path} with --entry: {', '.join(map(printable, names))}")
        self._index = names.index(entry) if entry is not None else 0
        self._entry = self._file["entries"][self._index]
        declared = self._entry["inputs"]
        if len(inputs) != len(declared):
            listed = ", ".join(printable(each["name"]) for each in declared)
            raise ValueError(f"{path} takes {len(declared)} input(s) ({listed}), but {len(inputs)} were given")
        for tensor, each in zip(inputs, declared, strict=True):
            if tensor.dtype != DTYPES[each["dtype"]]:
                raise ValueError(
                    f"input {each['name']!r} has dtype {tensor.dtype}, but must have {DTYPES[each['dtype']]}"
                )
        model = deploy.Model(os.fsencode(path), 0)
        try:
            self._expected = [x.cpu() for x in model.run([x.contiguous().to("npu:0") for x in inputs], self._index)]
        except IndexError as error:
            raise ValueError(str(error).partition("\n")[0]) from None

    @property
    def output_count(self) -> int:
        return len(self._expected)

    def simulate(self, board: simulation.Board, most_cycles: float = MOST_CYCLES) -> Simulation:
        given = [(list(tensor.shape), _bytes_of(tensor).numpy().tobytes()) for tensor in self._inputs]
        try:
            variant, runs, results = board.simulate_file(os.fsencode(self._path), self._index, given, most_cycles)
        except ValueError as error:
            raise ValueError(f"{self._path} cannot be simulated: {error}") from None
        kind = Format1Places if self._file["format_version"] == 1 else Places
        places = kind(self._entry["variants"][variant]["executable"])
        layers = []
        for run in runs:
            place = places.of(run.instruction, "convolution" in run.name or "matmul" in run.name)
            layers.append((place.layer or _without_rounding(place.op) or f"instruction {run.instruction}", run))
        outputs, differing = {}, {}
        for declared, expected, result in zip(self._entry["outputs"], self._expected, results, strict=True):
            actual = torch.frombuffer(bytearray(result), dtype=expected.dtype) if result else expected
            outputs[declared["name"]] = actual.reshape(expected.shape)
            differing[declared["name"]] = int((_bytes_of(actual) != _bytes_of(expected)).any(1).sum())
        return Simulation(layers, outputs, differing, board.cycles)
