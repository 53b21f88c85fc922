"""Runs the Python of a ``tf.function`` eagerly, and compares the result with its graph's."""

from typing import Any

import numpy as np
import tensorflow as tf

from torch_npu._source import Source
from torch_npu.compat import private_tensorflow
from torch_npu.tensorflow import graph
from torch_npu.tensorflow.tracing import guard

_RTOL, _ATOL = 1e-3, 1e-4
_HALF_TOLERANCES = {"float16": 1e-2, "bfloat16": 5e-2}
_PATIENCE_SECONDS = 30


def obstacle_in(concrete: Any) -> str | None:
    """Why running it twice would change what the program does."""
    try:
        nodes = graph.flatten(concrete.graph, Source()).all_nodes()
    except ValueError:
        return "it is nested too deeply"
    stateful = (node.op for node in nodes if node.is_stateful and not node.bodies)
    found = next((op for op in stateful if not guard.is_harmless(op)), None)
    return found and f"its {found} would run again"


def _difference(eager: object, traced: object) -> str | None:
    if eager is None or traced is None:
        return None if eager is traced else "only one is None"
    a, b = np.asarray(eager), np.asarray(traced)
    if a.shape != b.shape:
        return f"the shapes are {list(a.shape)} and {list(b.shape)}"
    if isinstance(traced, tf.Tensor) and traced.dtype == tf.string:
        return None if np.array_equal(tf.convert_to_tensor(eager), b) else "the strings differ"
    if isinstance(eager, tf.Tensor) and a.dtype != b.dtype:
        return f"the dtypes are {a.dtype} and {b.dtype}"
    if b.dtype.kind in "biu":
        return None if np.array_equal(a, b) else f"{np.count_nonzero(a != b):,} of {a.size:,} elements differ"
    loose = _HALF_TOLERANCES.get(b.dtype.name, 0)
    a, b = (each.astype(np.complex128 if b.dtype.kind == "c" else np.float64) for each in (a, b))
    is_off = ~np.isclose(b, a, rtol=loose or _RTOL, atol=loose or _ATOL, equal_nan=True)
    return f"they are up to {np.abs(a[is_off] - b[is_off]).max():.3g} apart" if is_off.any() else None


def compare(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> tuple[bool | None, str]:
    """Whether they agree, and that in words."""
    args, kwargs = tf.nest.map_structure(
        lambda each: tf.constant(each) if isinstance(each, np.ndarray | np.generic) else each,
        private_tensorflow.canonical_arguments(function, args, kwargs),
    )
    try:
        with private_tensorflow.not_recording(), guard.guarding(_PATIENCE_SECONDS):
            returned = function.python_function(*args, **kwargs)
        eager, traced = (tf.nest.flatten(each, expand_composites=True) for each in (returned, result))
        if len(eager) != len(traced):
            return False, f"eager mode gives {len(eager)} results, and the graph {len(traced)}"
        for index, pair in enumerate(zip(eager, traced, strict=True)):
            if difference := _difference(*pair):
                return False, f"eager mode and the graph differ in result {index}: {difference}"
    except guard.Stopped as reason:
        return None, f"not compared, as {reason}"
    except Exception as error:  # The graph has run, so the program goes on.
        return False, f"eager mode raises {type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
    return True, "its Python was run again, and eager mode and the graph agree"
