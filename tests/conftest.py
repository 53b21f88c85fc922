import gc
import os
import subprocess
import sys
import textwrap
import uuid

import pytest
import torch

import torch_npu

# The settings are read at the device's first use, which is later than this. Peer copies need a second device.
os.environ["TORCH_NPU_DEVICE_COUNT"] = "2"

# Tracing makes millions of objects, and at Python's usual pace collecting them takes a tenth of the suite's time.
gc.set_threshold(50_000, 10, 10)

collect_ignore = ["rtl"]  # `make test-rtl` installs its tools, and runs it.


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    """For the fixtures that compile before a test has a folder of its own."""
    os.environ["TORCH_NPU_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def fresh_state(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("TORCH_NPU_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "caches" / uuid.uuid4().hex))
    torch.manual_seed(0)
    torch_npu.reset_stats()


@pytest.fixture(scope="session")
def default_environment():
    """Gives the environment without the device's settings, but for those that a whole run is checked under."""

    def make():
        kept = ("TORCH_NPU_SANITIZE", "TORCH_NPU_SCHEDULE")
        return {name: value for name, value in os.environ.items() if name in kept or not name.startswith("TORCH_NPU_")}

    return make


@pytest.fixture
def run_script(default_environment):
    """Runs Python source in a new interpreter, with default settings but for the keyword arguments.

    The script must exit cleanly. Returns the finished process.
    """

    def run(source, **environment):
        inherited = default_environment()
        inherited["TORCH_NPU_CACHE_DIR"] = os.environ["TORCH_NPU_CACHE_DIR"]
        command = [sys.executable, "-c", textwrap.dedent(source)]
        done = subprocess.run(command, env=inherited | environment, capture_output=True, text=True, timeout=600)
        assert done.returncode == 0, done.stderr
        return done

    return run


@pytest.fixture
def same_as_cpu():
    """Checks that a function returns the same from NPU copies of its inputs, and leaves them the same, as on CPU."""

    def check(function, *inputs, **tolerances):
        on_device = [tensor.to("npu") for tensor in inputs]
        on_host = [tensor.clone() for tensor in inputs]
        actual, expected = function(*on_device), function(*on_host)
        for tensor in actual if isinstance(actual, tuple | list) else [actual]:
            assert tensor.device.type == "npu"
        torch.testing.assert_close((actual, on_device), (expected, on_host), check_device=False, **tolerances)

    return check


@pytest.fixture(scope="session")
def cpu_only_ops():
    """Ops that have nothing but a CPU kernel, so that tests of the fallback outlive the growth of native coverage."""
    library = torch.library.Library("cpu_only", "DEF")

    def define(schema, kernel):
        library.impl(library.define(schema), kernel, "CPU")

    def add_one_then_read(target, other):
        target.add_(1)
        return other.clone()

    define("twice(Tensor x) -> Tensor", lambda x: x * 2)
    define("add(Tensor x, Tensor y) -> Tensor", lambda x, y: x + y)
    define("add_one_then_read(Tensor(a!) target, Tensor other) -> Tensor", add_one_then_read)
    define("tail(Tensor(a) x) -> Tensor(a)", lambda x: x[1:])
    library.define("nowhere(Tensor x) -> Tensor")
    yield torch.ops.cpu_only
    library._destroy()
