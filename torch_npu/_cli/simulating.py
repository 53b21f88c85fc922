"""``npu simulate``."""

import argparse
import contextlib
import tokenize
from collections.abc import Callable

import numpy as np
import torch

from torch_npu._cli.models import check_outputs
from torch_npu._files import drafts


def add_command(command: Callable[..., argparse.ArgumentParser]) -> None:
    added = command("simulate", simulate, "run an int8 model on the RTL and its RISC-V firmware, beside the emulator")
    added.add_argument("model", metavar="MODEL.npu")
    added.add_argument("inputs", metavar="IN.npy", nargs="*", help="one for each input, in order")
    added.add_argument(
        "-o", "--output", metavar="OUT.npy", action="append", default=[], help="save the next of the outputs"
    )
    added.add_argument("--entry", metavar="NAME", help="for a file that has several")
    added.add_argument("--waveform", metavar="FILE.vcd", help="write the NPU's signals, for GTKWave")


def _read_array(path: str) -> torch.Tensor:
    with open(path, "rb") as file:
        try:
            array = np.lib.format.read_array(file)
            if array.dtype == np.dtype("V2"):  # NumPy has no bfloat16.
                return torch.from_numpy(array.copy().view(np.int16)).view(torch.bfloat16)
            return torch.from_numpy(array.astype(array.dtype.newbyteorder("="), order="C"))
        except (ValueError, TypeError, EOFError, MemoryError, OverflowError, SyntaxError, tokenize.TokenError) as error:
            raise ValueError(f"{path} is not a .npy file of numbers: {error}") from None


def simulate(settings: argparse.Namespace) -> None:
    from torch_npu._simulation import board, models, tools

    check_outputs([settings.model, *settings.inputs], [*settings.output, settings.waveform])
    for path in [*settings.output, settings.waveform]:
        if path is not None:
            drafts.check_writable(path)
    tools.require()
    case = models.Case(settings.model, [_read_array(path) for path in settings.inputs], settings.entry)
    if len(settings.output) > case.output_count:
        raise ValueError(f"{settings.model} has only {case.output_count} output(s)")
    with contextlib.ExitStack() as stack:
        if settings.waveform is not None:
            file = stack.enter_context(stack.enter_context(drafts.replacing(settings.waveform)).open("wb"))
            traced = board.start(waveform_descriptor=file.fileno())
            stack.callback(traced.end_waveform)
            result = case.simulate(traced, models.MOST_TRACED_CYCLES)
        else:
            result = case.simulate(board.start())
    try:
        print(result)
    finally:  # The table's reader may have left, as `head` does.
        for path, output in zip(settings.output, result.outputs.values(), strict=False):
            with drafts.replacing(path) as draft, draft.open("wb") as file:
                np.save(file, (output.float() if output.dtype == torch.bfloat16 else output).numpy())
        if not result.agrees:
            raise RuntimeError("the RTL and the emulator disagree")
