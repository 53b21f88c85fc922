"""The ``npu`` command."""

import argparse
import os
import runpy
import sys
import time
import traceback
from pathlib import Path

import torch_npu
from torch_npu._cache_folder import CacheFolder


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


def _run(parser: argparse.ArgumentParser, settings: argparse.Namespace, arguments: list[str]) -> object:
    if not os.path.isfile(settings.script):
        parser.error(f"there is no script {settings.script}")
    # The script may change the working folder, and a bad path should not cost a whole run.
    target = None if settings.report is None else Path(settings.report).absolute()
    if target is not None:
        if target.is_dir() or not os.access(target if target.exists() else target.parent, os.W_OK):
            parser.error(f"cannot write the report to {settings.report}")
        if target.exists() and target.samefile(settings.script):
            parser.error("the report would replace the script")
    with torch_npu.report() as report:
        try:
            return _run_script(settings.script, arguments)
        finally:
            try:
                if target is not None:
                    report.save(target)
            except OSError as error:
                sys.exit(f"npu: cannot write the report: {error}\n{report}")
            print(report if target is None else f"npu: wrote {settings.report}", file=sys.stderr)


def _cache(parser: argparse.ArgumentParser, action: str) -> None:
    try:
        folder = CacheFolder.from_environment()
        files = folder.clear() if action == "clear" else folder.files()
    except (OSError, ValueError) as error:
        parser.exit(1, f"npu: {error}\n")
    for file in files if action == "list" else ():
        entry = folder.read(file)
        source = "(damaged or unfinished)" if entry is None else ascii(entry.source)[1:-1]
        used = time.strftime("%Y-%m-%d %H:%M", time.localtime(file.used))
        print(f"{file.path.name[:12]}  {used}  {file.size_bytes:>11,} bytes  {source}")
    total = (
        f"{len(files)} {'entry' if len(files) == 1 else 'entries'}, {sum(file.size_bytes for file in files):,} bytes"
    )
    print(f"Removed {total}, from {folder.path}" if action == "clear" else f"{total}, in {folder.path}")


def main() -> object:
    parser = argparse.ArgumentParser(prog="npu", description="Tools for the emulated NPU.", allow_abbrev=False)
    commands = parser.add_subparsers(dest="command", required=True)
    summary = "run a script, and report its graphs, graph breaks, recompiles and CPU fallbacks"
    usage = "npu run SCRIPT [--report FILE] [[--] ARGUMENT ...]"
    run = commands.add_parser("run", help=summary, description=summary, usage=usage, allow_abbrev=False)
    run.add_argument("script", metavar="SCRIPT", help="it receives the other arguments, and all that follow --")
    run.add_argument("--report", metavar="FILE", help="as .html, .json or text (default: text on standard error)")
    summary = "list the compile cache, or clear it"
    cache = commands.add_parser("cache", help=summary, description=summary)
    cache.add_argument("action", nargs="?", choices=["list", "clear"], default="list")
    given = sys.argv[1:]
    end = given.index("--") if "--" in given else len(given)
    settings, others = parser.parse_known_args(given[:end])
    if settings.command == "cache":
        _cache(cache, parser.parse_args().action)
        return 0
    return _run(run, settings, others + given[end + 1 :])
