"""``npu cache``, ``npu compile`` and ``npu inspect``."""

import argparse
import json
import logging
import time
import zipfile
from pathlib import Path

import torch

from torch_npu._cli import language, onnx, tensorflow
from torch_npu._files.cache_folder import CacheFolder
from torch_npu._text.tables import table
from torch_npu.deploy import api, inspection
from torch_npu.onnx.paths import is_onnx


def _raise_instead_of_logging(record: logging.LogRecord) -> bool:
    """``torch.export.load`` logs the cause with its traceback, and then raises an error that points to the log."""
    if record.exc_info and record.exc_info[1]:
        raise record.exc_info[1]
    return True


def _first_line_of_cause(error: BaseException) -> str:
    return _first_line_of_cause(error.__cause__) if error.__cause__ else str(error).strip().partition("\n")[0]


def read_program(source: Path) -> "torch.export.ExportedProgram":
    import torch_npu.compat.private_quantization  # noqa: F401 (The file may use its ops.)

    with source.open("rb") as file:
        if not zipfile.is_zipfile(file):
            raise ValueError(f"{source} is not a file from torch.export.save")
        file.seek(0)
        logging.getLogger("torch.export").addFilter(_raise_instead_of_logging)
        try:
            return torch.export.load(file)
        except Exception as error:
            raise ValueError(f"torch.export.load cannot read {source}: {_first_line_of_cause(error)}") from error
        finally:
            logging.getLogger("torch.export").removeFilter(_raise_instead_of_logging)


def compile_program(settings: argparse.Namespace) -> None:
    if tensorflow.compile_if_saved_model(settings) or language.compile_if_model(settings):
        return None
    source = Path(settings.program)
    target = Path(settings.output or source.with_suffix(".npu"))
    if target.exists() and target.samefile(source):
        raise ValueError(f"the model would replace {source}")
    if is_onnx(source):
        return onnx.compile_file(settings, target)
    if settings.dim or settings.dump_dir or settings.check:
        raise ValueError("--dim, --dump-dir and --check are for an .onnx file")
    api.export(read_program(source), target, source_map=not settings.no_source_map)
    print(f"Wrote {target}, {target.stat().st_size:,} bytes")


def inspect(settings: argparse.Namespace) -> None:
    model = inspection.inspect(settings.model)
    print(json.dumps(model, indent=2) if settings.json else inspection.as_text(model, settings.disassembly))


def cache(settings: argparse.Namespace) -> None:
    action, folder = settings.action, CacheFolder.from_environment()
    files = folder.clear() if action == "clear" else folder.files()
    lines = []
    for file in files if action == "list" else ():
        entry = folder.read(file)
        source = "(damaged or unfinished)" if entry is None else entry.source
        used = time.strftime("%Y-%m-%d %H:%M", time.localtime(file.used))
        lines.append([file.path.name[:12], used, f"{file.size_bytes:,}", source])
    if lines:
        print(table(["Entry", "Used", "Bytes", "Source"], lines, numbers=[2]))
    total = (
        f"{len(files)} {'entry' if len(files) == 1 else 'entries'}, {sum(file.size_bytes for file in files):,} bytes"
    )
    print(f"Removed {total}, from {folder.path}" if action == "clear" else f"{total}, in {folder.path}")
