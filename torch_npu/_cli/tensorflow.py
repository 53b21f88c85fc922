"""What ``npu compile`` does with a SavedModel."""

import argparse
import os
from pathlib import Path

from torch_npu._cli import onnx
from torch_npu._sizes.bounds import span
from torch_npu._text.tables import printable
from torch_npu.tensorflow import paths

_OTHERS = ("dump_dir", "check", "inputs", "vectors", "rtol", "atol", "context", "weights", "cache")


def add_options(compiling: argparse.ArgumentParser) -> None:
    compiling.add_argument(
        "--signature", metavar="NAME", help="of a SavedModel (default: serving_default, or its only one)"
    )


def compile_if_saved_model(settings: argparse.Namespace) -> bool:
    if (folder := paths.saved_model_folder(settings.program)) is None:
        if settings.signature is not None:
            raise ValueError("--signature is for a folder with a saved_model.pb")
        if Path(settings.program).suffix.lower() in (".keras", ".h5"):
            raise ValueError("a Keras file needs Keras to run. Load it, call export(folder), and compile that folder")
        if (Path(settings.program) / "variables" / "variables.index").is_file():
            raise ValueError(f"{settings.program} has the variables of a SavedModel, but no saved_model.pb")
        return False
    if given := [name for name in _OTHERS if getattr(settings, name) not in (None, False)]:
        raise ValueError(f"--{given[0].replace('_', '-')} is not for a SavedModel")
    paths.require()
    from torch_npu.tensorflow.saved_model import write

    target = Path(settings.output or f"{os.path.abspath(folder)}.npu")
    ranges = write(folder, target, not settings.no_source_map, settings.signature, onnx.dimensions(settings))
    print(f"Wrote {target}, {target.stat().st_size:,} bytes")
    for name, (least, most, _) in ranges.items():
        print(printable(f"It takes {name} {span(least, most)}"))
    return True
