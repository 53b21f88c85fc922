"""These tests need the tools that `make test-rtl` installs, so `make test` leaves this folder out.

With `--short`, as in CI, they take fewer seeds and do not synthesise.
"""

import subprocess
from pathlib import Path

import pytest

from torch_npu._simulation import tools

BUILD = Path(__file__).parents[2] / "build"


def pytest_addoption(parser):
    parser.addoption("--short", action="store_true", help="fewer random cases for the RTL, and no synthesis")


@pytest.fixture(scope="session")
def is_short(request):
    return request.config.getoption("--short")


@pytest.fixture(autouse=True)
def lasting_cache(fresh_state, monkeypatch):
    """The simulators take a minute to build."""
    monkeypatch.setenv("TORCH_NPU_CACHE_DIR", str(BUILD / "rtl-cache"))
    tools.require()


@pytest.fixture
def bench():
    """Runs one of this folder's programs."""

    def run(name, *arguments):
        command = [BUILD / "native" / "tests" / name, *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, timeout=3600)

    return run


@pytest.fixture
def patched():
    """A copy of some sources, with one piece of text replaced."""

    def patch(sources, name, old, new):
        assert sources[name].count(old) == 1, f"{name} no longer has this once: {old}"
        return {**sources, name: sources[name].replace(old, new)}

    return patch
