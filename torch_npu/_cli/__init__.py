"""The ``npu`` command.

It may import every other subpackage but ``_startup`` and ``_distributed``. Nothing imports it.
"""

import argparse
import sys

from torch_npu._cli import (
    calibration,
    debugging,
    doctor,
    files,
    language,
    onnx,
    quantizing,
    run,
    simulating,
    tensorflow,
    timing,
)


def main() -> object:
    parser = argparse.ArgumentParser(prog="npu", description="Tools for the emulated NPU.", allow_abbrev=False)
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, action: object, summary: str, usage: str | None = None) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=summary, description=summary, usage=usage, allow_abbrev=False)
        added.set_defaults(perform=action)
        return added

    summary = "run a script, and report its graphs, graph breaks, recompiles, retraces and CPU fallbacks"
    running = command("run", None, summary, "npu run SCRIPT [--report FILE] [--record FILE] [[--] ARGUMENT ...]")
    running.add_argument("script", metavar="SCRIPT", help="it receives the other arguments, and all that follow --")
    running.add_argument("--report", metavar="FILE", help="as .html, .json or text (default: text on standard error)")
    running.add_argument("--record", metavar="FILE", help="write a replay package, for npu replay and npu debug")

    compiling = command("compile", files.compile_program, "turn a saved model into a .npu file")
    described = "a .pt2 file, which may run code as it loads; an .onnx or .gguf file; a transformers folder or hub name"
    described += "; the folder of a TensorFlow SavedModel, which may run code too"
    compiling.add_argument("program", metavar="MODEL", help=described)
    compiling.add_argument("-o", "--output", metavar="MODEL.npu", help="default: beside the program")
    compiling.add_argument(
        "--no-source-map", action="store_true", help="leave out the names of layers, files and lines"
    )
    onnx.add_commands(command, compiling)
    language.add_commands(command, compiling)
    tensorflow.add_options(compiling)

    inspecting = command("inspect", files.inspect, "verify a .npu file, and show its signature and memory plan")
    inspecting.add_argument("model", metavar="MODEL.npu")
    inspecting.add_argument("--disassembly", action="store_true", help="show each program's buffers and instructions")
    inspecting.add_argument("--json", action="store_true", help="give everything as JSON")

    quantizing.add_command(command)
    timing.add_commands(command)
    calibration.add_command(command)
    simulating.add_command(command)
    debugging.add_commands(command)

    cache = command("cache", files.cache, "list the compile cache, or clear it")
    cache.add_argument("action", nargs="?", choices=["list", "clear"], default="list")

    command("doctor", doctor.examine, "describe this installation, and test it")

    given = sys.argv[1:]
    if given[:1] == ["run"]:
        end = given.index("--") if "--" in given else len(given)
        settings, others = parser.parse_known_args(given[:end])
        return run.run(running, settings, others + given[end + 1 :])
    # A subcommand's list of arguments cannot otherwise follow its options.
    has_list = given[:1] in (["generate"], ["simulate"])
    settings = commands.choices[given[0]].parse_intermixed_args(given[1:]) if has_list else parser.parse_args(given)
    try:
        settings.perform(settings)
    except BrokenPipeError:
        sys.stdout = None  # The reader has had enough, and nothing is left to flush.
    except (OSError, RuntimeError, ValueError) as error:
        return f"npu: {error}"
    return 0
