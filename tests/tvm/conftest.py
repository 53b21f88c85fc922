import inspect

import numpy as np
import pytest
import tvm
from tvm import relax


@pytest.fixture(scope="session")
def module_of():
    """Makes a module whose main is `body`. Each input is an array to take the type of, or a Relax type."""

    def make(body, *inputs):
        types = [relax.TensorType(x.shape, str(x.dtype)) if isinstance(x, np.ndarray) else x for x in inputs]
        names = inspect.signature(body).parameters
        parameters = [relax.Var(name, type_) for name, type_ in zip(names, types, strict=True)]
        builder = relax.BlockBuilder()
        with builder.function("main", parameters):
            with builder.dataflow():
                result = builder.emit_output(body(*parameters))
            builder.emit_func_output(result)
        return builder.get()

    return make


@pytest.fixture(scope="session")
def compiled():
    """Builds a module, and gives one of its functions as one from arrays to a list of arrays."""

    def build(module, name="main"):
        function = relax.VirtualMachine(tvm.compile(module, "llvm"), tvm.cpu())[name]

        def run(*inputs):
            results = function(*(tvm.runtime.tensor(np.asarray(x)) for x in inputs))
            return [results.numpy()] if hasattr(results, "numpy") else [result.numpy() for result in results]

        return run

    return build


@pytest.fixture
def agrees_with_tvm(compiled):
    """Checks a report's module against the original, which TVM runs alone, for each tuple of inputs."""

    def check(report, module, *cases):
        ours, theirs = compiled(report.module), compiled(module)
        for inputs in cases:
            for index, (actual, expected) in enumerate(zip(ours(*inputs), theirs(*inputs), strict=True)):
                np.testing.assert_allclose(actual, expected, 1e-4, 1e-5, err_msg=f"result {index}", strict=True)

    return check
