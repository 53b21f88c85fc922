"""``npu quantize``."""

import argparse
import os
import tokenize
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from torch_npu._cli import files, onnx, quantities
from torch_npu._files import drafts
from torch_npu.deploy.api import export
from torch_npu.onnx.paths import is_onnx
from torch_npu.quantization.api import quantize
from torch_npu.quantization.schemes import CALIBRATORS, SCHEMES
from torch_npu.timing.plots import check_can_save


def add_command(command: Callable[..., argparse.ArgumentParser]) -> None:
    parser = command("quantize", perform, "quantise a .pt2 or .onnx file, and say what each layer loses")
    parser.add_argument("model", metavar="MODEL", help="torch.export.load may run code from a .pt2 file")
    described = "a .npu file, or one of the model's own kind (default: a .npu file beside the model)"
    parser.add_argument("-o", "--output", metavar="FILE", help=described)
    parser.add_argument("--scheme", type=str.lower, choices=list(SCHEMES), default="int8", help="default: int8")
    lists: dict[str, Any] = {"nargs": "+", "action": "extend", "default": []}
    described = "each a .npz file with an array for each input, or a .npy file. An extra first axis holds several"
    parser.add_argument("--samples", **lists, metavar="FILE", help=described)
    parser.add_argument("--target", help="a name or a JSON file, on which all of the result must run")
    parser.add_argument("--max-error", type=quantities.tolerance, help="the outputs' relative error to stay within")
    parser.add_argument("--skip", **lists, metavar="PATTERN", help="the names of weights to leave as floats")
    parser.add_argument("--group-size", type=int, default=32, help="how many int4 weights share a scale")
    parser.add_argument("--calibrator", type=str.lower, choices=CALIBRATORS, help="for the range of 8-bit activations")
    parser.add_argument("--plot", metavar="FILE", help="error against size and time, as .svg, .png or .pdf")
    onnx.add_dimensions(parser)


def _arrays(path: str) -> dict[str, Any]:
    import numpy as np

    try:
        loaded = np.load(path, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return {"arr_0": loaded}
        with loaded:
            return {name: np.asarray(array) for name, array in loaded.items()}
    except (ValueError, EOFError, MemoryError, OverflowError, tokenize.TokenError, zipfile.BadZipFile, zlib.error):
        raise ValueError(f"{path} is not a file of arrays from numpy.save or numpy.savez") from None


def _samples(path: str, inputs: dict[str, tuple[torch.dtype, int]]) -> list[list[torch.Tensor]]:
    """``inputs`` has the type and the rank of each. Python's own integers and floats take that type."""
    arrays = _arrays(path)
    names = list(inputs) if arrays.keys() >= inputs.keys() else [f"arr_{place}" for place in range(len(inputs))]
    if not arrays.keys() >= set(names):
        raise ValueError(f"{path} has the arrays {list(arrays)}, and the model takes {list(inputs)}")
    tensors, counts = [], set()
    for name, (dtype, rank) in zip(names, inputs.values(), strict=True):
        array = arrays[name]
        if array.dtype.kind not in "biuf":
            raise ValueError(f"the array {name!r} of {path} does not hold real numbers")
        given = torch.from_numpy(array.astype("f8" if array.itemsize > 8 else array.dtype.newbyteorder("="), order="C"))
        tensors.append(given.to(dtype))
        if not dtype.is_floating_point and not torch.equal(tensors[-1].to(given.dtype), given):
            raise ValueError(f"the array {name!r} of {path} has {array.dtype} values that {dtype} cannot hold")
        counts.add(len(given) if given.dim() == rank + 1 else None)
    if len(counts) > 1:
        raise ValueError(f"the arrays of {path} do not hold the same number of samples")
    return [tensors] if counts == {None} else [list(each) for each in zip(*tensors, strict=True)]


def _onnx_inputs(path: Path) -> dict[str, tuple[torch.dtype, int]]:
    import numpy as np

    from torch_npu.onnx.reading import graphs
    from torch_npu.onnx.source_model import SourceModel

    import onnx as format  # isort: skip (Importing `reading` first gives the install command.)

    types = {value.name: value.type.tensor_type for value in graphs.fed_inputs(SourceModel(path).model.graph)}
    empty = {name: np.empty(0, format.helper.tensor_dtype_to_np_dtype(each.elem_type)) for name, each in types.items()}
    return {name: (torch.from_numpy(empty[name]).dtype, len(each.shape.dim)) for name, each in types.items()}


def _read(settings: argparse.Namespace, source: Path) -> tuple[Any, list[Any]]:
    if is_onnx(source):
        inputs = _onnx_inputs(source)
        return source, [sample for path in settings.samples for sample in _samples(path, inputs)]
    from torch_npu.quantization.samples import from_tensors, tensor_inputs

    program = files.read_program(source)
    inputs = {name: (traced.dtype, traced.dim()) for name, traced in tensor_inputs(program).items()}
    return program, [from_tensors(program, sample) for path in settings.samples for sample in _samples(path, inputs)]


def perform(settings: argparse.Namespace) -> None:
    source = Path(settings.model)
    output, own = Path(settings.output or source.with_suffix(".npu")), ".onnx" if is_onnx(source) else ".pt2"
    if output.suffix.lower() not in (".npu", own):
        raise ValueError(f"the name of the output must end in .npu or {own}, and {output} does not")
    if settings.dim and (own != ".onnx" or output.suffix.lower() != ".npu"):
        raise ValueError("--dim is for a .npu file that is made from an .onnx file")
    taken = {os.path.realpath(path) for path in (source, *settings.samples)}
    for path in filter(None, (output, settings.plot)):
        if os.path.realpath(path) in taken:
            raise ValueError(f"{path} would replace an input")
        if os.path.isdir(path) or not os.path.isdir(os.path.dirname(os.path.realpath(path))):
            raise ValueError(f"{path} is a folder, or its folder does not exist")
    if settings.plot:
        check_can_save(settings.plot)
    model, samples = _read(settings, source)
    options = {name: getattr(settings, name) for name in ("group_size", "skip", "target", "max_error", "calibrator")}
    try:
        result = quantize(model, settings.scheme, samples if settings.samples else None, **options)
    except ModuleNotFoundError as error:
        raise RuntimeError(str(error)) from None
    if output.suffix.lower() == ".npu":
        export(result.program, output, dimensions=onnx.dimensions(settings) or None)
    else:
        with drafts.replacing(output) as draft, draft.open("wb") as file:
            file.write(Path(result.program).read_bytes()) if own == ".onnx" else torch.export.save(result.program, file)
    print(result)
    print(f"Wrote {output}, {output.stat().st_size:,} bytes")
    if settings.plot:
        result.save_plot(settings.plot)
