"""Builds the chip, the RISC-V core and the firmware from their sources. The compile cache keeps the results."""

import functools
import hashlib
import importlib.util
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from torch_npu import _C
from torch_npu._files.cache_folder import CacheFolder, Entry

Sources = Mapping[str, str]  # The text of each file, by its name.

_FOLDER = Path(_C.__file__).parent / "sdk" / "hardware"
_CROSS = "riscv64-unknown-elf-"
_CORE = "pythondata_cpu_vexriscv"
_PACKAGES = {"verilator": "verilator", f"{_CROSS}gcc": "gcc-riscv64-unknown-elf", "make": "make", "g++": "g++"}
_SV_PACKAGES = ("npu_pkg.sv", "npu_float.sv", "npu_work.sv")


def require() -> None:
    needs = []
    if missing := [package for program, package in _PACKAGES.items() if not shutil.which(program)]:
        needs.append(f"On Debian or Ubuntu, run: sudo apt-get install --no-install-recommends {' '.join(missing)}")
    if "verilator" not in missing and re.match(r"Verilator [34]\.", found := _version("verilator").strip()):
        needs.append(f"This is {found}, and 5 or later is needed. Debian 12 and Ubuntu 24.04 have it.")
    if importlib.util.find_spec(_CORE) is None:
        needs.append('In a clone of the project, run: pip install ".[rtl]"')
    if needs:
        raise RuntimeError("\n".join(["simulating needs Verilator, a RISC-V compiler and a RISC-V core.", *needs]))


def _read(*patterns: str) -> dict[str, str]:
    return {path.name: path.read_text("utf-8") for pattern in patterns for path in sorted(_FOLDER.glob(pattern))}


def chip_sources() -> dict[str, str]:
    """In the order for a compiler, which needs the packages first."""
    return _read(*_SV_PACKAGES, "npu*.sv")


def firmware_sources() -> dict[str, str]:
    return _read("*.c", "*.S", "*.ld", "calls.h", "driver.h", "npu_bus.h")


def _run(command: Sequence[str], folder: Path | None = None) -> str:
    environment = {name: value for name, value in os.environ.items() if name not in ("MAKEFLAGS", "MFLAGS")}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise RuntimeError(f"{command[0]} failed:\n{(done.stderr or done.stdout)[-4000:]}")
    return done.stdout


@functools.cache
def _version(program: str) -> str:
    return _run([program, "--version"])


def _built(what: str, sources: Sources, steps: Sequence[Sequence[str]], tools: Sequence[str], is_slow: bool) -> bytes:
    """The file ``built`` that the steps make."""
    digest = hashlib.sha256(repr((sorted(sources.items()), steps, [*map(_version, tools)])).encode()).hexdigest()
    key = {"simulator": what, "digest": digest, "host": platform.machine()}
    cache = CacheFolder.from_environment()
    for entry in cache.find(key):
        return entry.payload
    if is_slow and sys.stderr.isatty():
        print(f"Building {what}. It is kept for later runs.", file=sys.stderr)
    with tempfile.TemporaryDirectory(prefix="npu-") as name:
        folder = Path(name)
        for file, text in sources.items():
            (folder / file).write_text(text, "utf-8")
        for step in steps:
            _run([word.replace("JOBS", str(len(os.sched_getaffinity(0)))) for word in step], folder)
        payload = (folder / "built").read_bytes()
    cache.add(Entry(key, what, payload))
    return payload


@functools.cache
def _library_folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="npu-")


def _verilated(what: str, sources: Sources, top: str, options: Sequence[str]) -> Path:
    inputs = [name for name in sources if not name.endswith(".h")]
    verilate = ["verilator", "--cc", "--exe", "-O3", "--top-module", top, "--Mdir", ".", "-o", "built", *options]
    verilate += ["-CFLAGS", "-std=c++20 -fPIC -fvisibility=hidden", "-LDFLAGS", "-shared", *inputs]
    make = ["make", "-jJOBS", "-f", f"V{top}.mk", "OPT_FAST=-O2", "OPT_GLOBAL=-O1"]
    make += ["OBJCACHE=ccache"] if shutil.which("ccache") else ["OBJCACHE="]
    payload = _built(what, sources, [verilate, make], ["verilator", "g++"], is_slow=True)
    library = Path(_library_folder().name, f"{hashlib.sha256(payload).hexdigest()}.so")
    if not library.exists():
        library.write_bytes(payload)
    return library


def chip_library(sources: Sources) -> Path:
    # The pipeline's stages are an array, and only repeat what other signals show.
    options = ["--timescale", "1ns/1ns", "--trace", "--trace-structs", "--trace-max-array", "8"]
    return _verilated("the RTL's simulator", {**sources, **_read("chip_model.cpp", "pins.h")}, "npu", options)


def core_library() -> Path:
    # The package's variant with PMP lets user mode reach every uncached address. This one has an MMU.
    core = Path(importlib.import_module(_CORE).data_location, "VexRiscv_Linux.v")
    sources = {**_read("core.sv", "core_model.cpp", "pins.h"), core.name: core.read_text("utf-8")}
    options = ["-Wno-fatal", "-Wno-lint", "-DSYNTHESIS", "--x-assign", "0", "--x-initial", "0"]
    return _verilated("the RISC-V core's simulator", sources, "core", options)


def firmware(sources: Sources) -> bytes:
    units = [name for name in sources if name.endswith((".c", ".S"))]
    gcc = [f"{_CROSS}gcc", "-march=rv32im_zicsr", "-mabi=ilp32", "-ffreestanding", "-nostdlib"]
    steps = [
        [*gcc, "-O2", "-Wall", "-Wextra", "-msmall-data-limit=0", "-c", *units],
        [*gcc, "-T", "link.ld", "-o", "firmware.elf", *(f"{name[:-2]}.o" for name in units)],
        [f"{_CROSS}objcopy", "-O", "binary", "firmware.elf", "built"],
    ]
    return _built("the RISC-V firmware", sources, steps, [gcc[0]], is_slow=False)
