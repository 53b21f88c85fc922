"""Builds the extension with CMake. The package's metadata is in pyproject.toml."""

import importlib.metadata
import os
import shutil
import subprocess
import sys
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

ROOT = Path(__file__).parent.resolve()


class BuildWithCMake(build_ext):
    def run(self) -> None:
        # An editable install shares its build folder with `make build`, so that rebuilds are incremental.
        build_dir = ROOT / "build" / "native" if self.inplace else Path(self.build_temp).resolve()
        package_dir = Path(self.get_ext_fullpath(self.extensions[0].name)).resolve().parent
        configure = [
            *("cmake", "-S", str(ROOT), "-B", str(build_dir)),
            "-DNPU_BUILD_EXTENSION=ON",
            f"-DNPU_EXTENSION_DIR={package_dir}",
            f"-DPython_EXECUTABLE={sys.executable}",
        ]
        if ninja := shutil.which("ninja"):
            # The cached path may be that of an earlier, deleted build environment.
            configure += ["-GNinja", f"-DCMAKE_MAKE_PROGRAM={ninja}"]
        jobs = os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL") or str(len(os.sched_getaffinity(0)))
        subprocess.run(configure, check=True)
        subprocess.run(["cmake", "--build", str(build_dir), "--target", "npu_extension", "-j", jobs], check=True)


def torch_requirement() -> str:
    """PyTorch's C++ interface changes with every minor version."""
    major, minor, *_ = importlib.metadata.version("torch").split(".")
    return f"torch=={major}.{minor}.*"


setup(
    ext_modules=[Extension("torch_npu._C", sources=[])],
    cmdclass={"build_ext": BuildWithCMake},
    install_requires=[torch_requirement()],
)
