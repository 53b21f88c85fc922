"""``npu analyze``, and what the other commands do with an ``.onnx`` file."""

import argparse
import contextlib
import gc
import json
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from torch_npu._cli import quantities
from torch_npu._files import drafts
from torch_npu._sizes.bounds import span
from torch_npu._text.tables import printable
from torch_npu.deploy import inspection
from torch_npu.onnx.paths import is_onnx
from torch_npu.timing import targets

_CHECK_FLAGS = ("inputs", "vectors", "rtol", "atol")


def add_dimensions(parser: argparse.ArgumentParser) -> None:
    described = "of an .onnx file or a SavedModel: batch=4, batch=1:32, or the name of an equal dimension"
    settings: dict[str, Any] = {"type": quantities.dimensions, "action": "extend", "default": []}
    parser.add_argument("--dim", **settings, metavar="NAME=SIZES", help=described)


def _add_check(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("comparing an .onnx file's outputs with those of ONNX Runtime on the CPU")
    group.add_argument("--check", action="store_true", help="run both, and fail if they differ")
    group.add_argument("--inputs", metavar="FILE.npz", help="an array for each input (default: seeded random ones)")
    group.add_argument("--vectors", metavar="FILE.npz", help="write the inputs, and ONNX Runtime's outputs")
    group.add_argument("--rtol", type=quantities.tolerance, help="the error allowed, as a share of each element")
    group.add_argument("--atol", type=quantities.tolerance, help="the error allowed besides")


def add_commands(command: Callable[..., argparse.ArgumentParser], compiling: argparse.ArgumentParser) -> None:
    add_dimensions(compiling)
    compiling.add_argument("--dump-dir", metavar="FOLDER", help="write the text of each stage of an .onnx file")
    _add_check(compiling)

    analyzing = command("analyze", analyze, "say what is in an .onnx file, and what a target would do with each node")
    analyzing.add_argument("model", metavar="MODEL.onnx")
    analyzing.add_argument("--target", help="a name or a JSON file (default: TORCH_NPU_TARGET)")
    add_dimensions(analyzing)
    analyzing.add_argument("--all", action="store_true", help="list every node and tensor, and cut no table short")
    analyzing.add_argument("--json", action="store_true", help="give everything as JSON")
    analyzing.add_argument("--html", metavar="FILE", help="write a page that needs no other file")
    _add_check(analyzing)


def dimensions(settings: argparse.Namespace, model: str | None = None) -> dict[str, Any]:
    if settings.dim and model is not None and not is_onnx(model):
        raise ValueError("--dim is for an .onnx file. Give this model's inputs with --shape")
    names = [name for name, _ in settings.dim]
    if twice := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"the dimension {twice[0]!r} is set twice")
    return dict(settings.dim)


def _check_flags(settings: argparse.Namespace, *outputs: str | Path | None) -> list[str | Path]:
    """Before the work. Gives the files that will be written."""
    if not settings.check and (given := [name for name in _CHECK_FLAGS if getattr(settings, name) is not None]):
        raise ValueError(f"--{given[0]} needs --check")
    taken = {os.path.realpath(path) for path in (settings.inputs, getattr(settings, "target", None)) if path}
    written = [path for path in (*outputs, settings.vectors) if path]
    for path in written:
        if os.path.realpath(path) in taken:
            raise ValueError(f"{path} would replace an input or another output")
        if os.path.isdir(path) or not os.path.isdir(os.path.dirname(os.path.realpath(path))):
            raise ValueError(f"{path} is a folder, or its folder does not exist")
        taken.add(os.path.realpath(path))
    return written


def _fail_if_off(check: dict[str, Any] | None) -> None:
    if check is not None and not check["passed"]:
        off = ", ".join(repr(output["name"]) for output in check["outputs"] if not output["passed"])
        raise ValueError(printable(check["error"] or f"the NPU and ONNX Runtime differ in {off}"))


def compile_file(settings: argparse.Namespace, output: Path) -> None:
    from torch_npu.onnx import compilation, source_model, stages
    from torch_npu.onnx.analysis import check, sections, text

    written = _check_flags(settings, output)
    source = source_model.SourceModel(settings.program, dimensions(settings), dump=stages.StageDump(settings.dump_dir))
    for path in written:
        source.check_output(path)
    ranges = compilation.write(source, output, source_map=not settings.no_source_map)
    print(f"Wrote {output}, {output.stat().st_size:,} bytes")
    for name, (least, most, _) in ranges.items():
        print(printable(f"It takes {name} {span(least, most)}"))
    source.dump.add("package", lambda: inspection.as_text(inspection.inspect(os.fspath(output)), True))
    if settings.check:
        options = check.Options(*(getattr(settings, name) for name in _CHECK_FLAGS))
        found = check.compare(source, {name: size for name, (_, _, size) in ranges.items()}, options, compiled=output)
        print(shown := text.render([sections.check_section(found)], is_full=True))
        source.dump.add("compare", lambda: shown)
        _fail_if_off(found)


@contextlib.contextmanager
def _without_collecting() -> Iterator[None]:
    """A report is many small objects and no cycles, and each collection would go through all of PyTorch's too."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_without_collecting()
def analyze(settings: argparse.Namespace) -> None:
    from torch_npu.onnx import source_model
    from torch_npu.onnx.analysis import check, html, report, sections, text

    target, written = targets.resolve(settings.target), _check_flags(settings, settings.html)
    source = source_model.SourceModel(settings.model, dimensions(settings))
    for path in written:
        source.check_output(path)
    options = check.Options(*(getattr(settings, name) for name in _CHECK_FLAGS))
    found = report.analyze(source, target, options if settings.check else None)
    if settings.html:
        with drafts.replacing(settings.html) as draft:
            draft.write_text(html.render(found), encoding="utf-8")
    if settings.json:
        print(json.dumps(found, indent=2, allow_nan=False))
    else:
        print(text.render(sections.of_report(found, lists_nodes=settings.all), is_full=settings.all))
    _fail_if_off(found["check"])
