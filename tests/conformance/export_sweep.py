"""Exports the samples of PyTorch's operator database (OpInfo) to files, and compares those with the CPU.

`python tests/conformance/export_sweep.py --help` runs a sweep by hand.
"""

import argparse
import collections
import contextlib
import io
import logging
import tempfile
import warnings
from pathlib import Path

import torch
from opinfo_sweep import TOLERANCES, Observer, Sweep, arguments_on, samples_of
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_flatten, tree_leaves

import torch_npu


def as_real(value):
    return torch.view_as_real(value.resolve_conj()) if torch.is_tensor(value) and value.is_complex() else value


class Calls(torch.nn.Module):
    """Several samples make one program, as most of an export's time is the same for any."""

    def __init__(self, info, samples):
        super().__init__()
        self.op = info.op
        self.calls = [tree_flatten(arguments_on("cpu", info, sample)) for sample in samples]

    def inputs(self):
        tensors = (leaf for leaves, _ in self.calls for leaf in leaves if torch.is_tensor(leaf))
        return tuple(as_real(tensor).clone(memory_format=torch.contiguous_format) for tensor in tensors)

    def forward(self, *inputs):
        given, results = iter(inputs), []
        for leaves, tree in self.calls:
            read = [next(given) if torch.is_tensor(leaf) else leaf for leaf in leaves]
            is_complex = [torch.is_tensor(leaf) and leaf.is_complex() for leaf in leaves]
            args, kwargs = tree.unflatten(
                torch.view_as_complex(x) if c else x for x, c in zip(read, is_complex, strict=True)
            )
            results += [as_real(result) for result in tree_leaves(self.op(*args, **kwargs)) if result is not None]
        return results


def traced(info, samples):
    """The program of all the samples, or else of the first that torch.export can trace."""
    for chosen in [samples, *([sample] for sample in samples if len(samples) > 1)]:
        with contextlib.suppress(Exception), contextlib.redirect_stderr(io.StringIO()):
            module = Calls(info, chosen)
            with Observer() as observer:
                expected = module(*module.inputs())
            if all(result.layout == torch.strided for result in expected if torch.is_tensor(result)):
                program = torch.export.export(module, module.inputs())
                if any(symbol.name.startswith("u") for symbol in program.range_constraints):
                    program.module()(*module.inputs())  # It may have asserted a bound that the sample breaks.
                return module, program, expected, observer.is_random
    return None


def judge(info, sweep, path):
    """ "right", "refused" or "wrong", with the details. None if torch.export itself cannot trace the entry."""
    if sweep.dtype not in info.supported_dtypes("cpu") or not (found := traced(info, samples_of(info, sweep))):
        return None
    module, program, expected, is_random = found
    try:
        with contextlib.redirect_stderr(io.StringIO()):
            torch_npu.export(program, path)
    except Exception as error:
        return "refused", f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
    tolerance = TOLERANCES.get(sweep.dtype, TOLERANCES[torch.float32])
    try:
        actual = torch_npu.load(path)(*module.inputs())
        if is_random or "empty" in info.name or info.name.startswith("resize"):
            assert [(a.shape, a.dtype) for a in actual] == [(e.shape, e.dtype) for e in expected], "shape or dtype"
        else:
            torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance, equal_nan=True)
    except Exception as error:
        return "wrong", " ".join(str(error).split())[:300]
    return "right", ""


def run(sweep, names=(), every=1):
    """The verdict of each entry, by its full name."""
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), tempfile.TemporaryDirectory() as folder:
            for info in op_db[::every]:
                if (not names or info.name in names) and (verdict := judge(info, sweep, Path(folder, "op.npu"))):
                    yield info.full_name, *verdict
    finally:
        logging.disable(logging.NOTSET)


def main():
    parser = argparse.ArgumentParser(description="Prints the OpInfo entries that do not run from a file as on the CPU.")
    parser.add_argument("names", nargs="*", help="entries (default: all)")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--samples", type=int, default=3)
    parser.add_argument("--seed", type=int, default=0)
    settings = parser.parse_args()
    counts = collections.Counter()
    sweep = Sweep(getattr(torch, settings.dtype), samples=settings.samples, seed=settings.seed)
    for name, verdict, details in run(sweep, settings.names):
        counts[verdict] += 1
        if verdict != "right":
            print(f"{name}: {verdict}: {details}", flush=True)
    print(f"{counts['right']} of {counts.total()} run from a file; {counts['wrong']} are wrong")


if __name__ == "__main__":
    main()
