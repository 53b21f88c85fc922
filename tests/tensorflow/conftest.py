import numpy as np
import pytest

import torch_npu
import torch_npu.tensorflow


@pytest.fixture(scope="session")
def assert_same():
    import tensorflow as tf

    def check(actual, expected, tolerance=1e-5):
        """The tolerance is a share of the largest element."""
        tf.nest.assert_same_structure(actual, expected)
        for ours, theirs in zip(tf.nest.flatten(actual), tf.nest.flatten(expected), strict=True):
            assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
            if not theirs.dtype.is_floating:
                np.testing.assert_array_equal(ours, theirs)
                continue
            ours, theirs = (np.asarray(each, np.float64) for each in (ours, theirs))
            largest = np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * largest)

    return check


@pytest.fixture
def parity(assert_same):
    """Compares a function or a model on the NPU, with fallback forbidden, with TensorFlow. Gives the compiled one."""

    def check(function, *inputs, tolerance=1e-5):
        compiled = torch_npu.tensorflow.compile(function)
        with torch_npu.fallback_policy("error"):
            assert_same(compiled(*inputs), function(*inputs), tolerance)
        return compiled

    return check
