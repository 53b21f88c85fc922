"""``npu run``"""

import argparse
import contextlib
import os
import runpy
import sys
import traceback
from pathlib import Path

from torch_npu.compat.import_hooks import patch_after_import
from torch_npu.debugger.api import record
from torch_npu.reporting import listeners
from torch_npu.reporting.report import ScriptReport, watching_pytorch


def _run_script(script: str, arguments: list[str]) -> object:
    """Runs it as ``python`` would. Returns what to exit with."""
    sys.argv, sys.path[0] = [script, *arguments], os.path.dirname(os.path.realpath(script))
    try:
        runpy.run_path(os.path.abspath(script), run_name="__main__")
    except SystemExit as leaving:
        return leaving.code
    except Exception as error:
        frames = error.__traceback__
        while frames is not None and frames.tb_frame.f_code.co_filename != os.path.abspath(script):
            frames = frames.tb_next
        traceback.print_exception(type(error), error, frames)
        return 1
    return 0


def _destination(parser: argparse.ArgumentParser, given: str | None, what: str, script: str) -> Path | None:
    """The script may change the working folder, and a bad path should not cost a whole run."""
    if given is None:
        return None
    target = Path(given).absolute()
    if target.is_dir() or not os.access(target if target.exists() else target.parent, os.W_OK):
        parser.error(f"cannot write the {what} to {given}")
    if target.exists() and target.samefile(script):
        parser.error(f"the {what} would replace the script")
    return target


def _run_recorded(script: str, arguments: list[str], path: Path) -> object:
    try:
        with contextlib.suppress(SystemExit), record(path):
            if status := _run_script(script, arguments):
                raise SystemExit(status)  # So that the package says how the script ended.
    except (OSError, RuntimeError, ValueError) as error:
        return f"npu: cannot record: {error}"
    print(f"npu: wrote {path}", file=sys.stderr)
    return status


def _watch_tensorflow(hooks: contextlib.ExitStack) -> None:
    try:
        from torch_npu.tensorflow.tracing.watcher import watching

        hooks.enter_context(watching(parity=True))
    except (AttributeError, ImportError) as error:  # The script itself may be content with that version.
        print(f"npu: the report leaves out this version of TensorFlow: {error}", file=sys.stderr)


def run(parser: argparse.ArgumentParser, settings: argparse.Namespace, arguments: list[str]) -> object:
    if not os.path.isfile(settings.script):
        parser.error(f"there is no script {settings.script}")
    target = _destination(parser, settings.report, "report", settings.script)
    package = _destination(parser, settings.record, "recording", settings.script)
    if package is not None and target is not None and package.resolve() == target.resolve():
        parser.error("the report would replace the recording")
    report = ScriptReport()
    with watching_pytorch, listeners.listening(report._add), contextlib.ExitStack() as hooks:
        patch_after_import({"tensorflow": lambda _: _watch_tensorflow(hooks)})
        try:
            if package is not None:
                return _run_recorded(settings.script, arguments, package)
            return _run_script(settings.script, arguments)
        finally:
            try:
                if target is not None:
                    report.save(target)
            except OSError as error:
                sys.exit(f"npu: cannot write the report: {error}\n{report}")
            print(report if target is None else f"npu: wrote {settings.report}", file=sys.stderr)
