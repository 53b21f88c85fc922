"""The simulated board, and one program on it."""

import os
from collections.abc import Sequence

from torch_npu._C import compiler, simulation
from torch_npu._simulation import tools


def start(
    *,
    has_rtl: bool = True,
    firmware: tools.Sources | None = None,
    write_delay_cycles: int = 0,
    seed: int = 0,
    waveform_descriptor: int = -1,
) -> simulation.Board:
    """Without ``has_rtl`` the C++ model is the device. Each of the core's writes takes up to ``write_delay_cycles``."""
    tools.require()
    chip = os.fsencode(tools.chip_library(tools.chip_sources())) if has_rtl else b""
    image = tools.firmware(firmware or tools.firmware_sources())
    return simulation.Board(
        os.fsencode(tools.core_library()), chip, image, write_delay_cycles, seed, waveform_descriptor
    )


def run_tiles(executable: compiler.Executable, inputs: Sequence[bytes], tiles: object = None) -> tuple[bytes, int]:
    """The bytes of a program's result, and the RTL's cycles. It raises if the RTL lacks any of the program's steps.

    ``inputs`` are the bytes of the other arguments. ``tiles`` is a tile program for it, or else the planner's is used.
    """
    result, layers = start().run_tiles(executable, list(inputs), tiles)
    if lacks := [layer.lack for layer in layers if layer.lack]:
        raise ValueError(f"the RTL lacks {lacks[0]}")
    return result, sum(layer.cycles for layer in layers)
