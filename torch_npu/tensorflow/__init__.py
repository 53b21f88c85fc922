"""The TensorFlow front end. Importing it does not import TensorFlow, and only the names in ``__all__`` are public.

``graph`` flattens a traced function, and ``walk`` records its ops in a Module with the table in ``operators/``.
``stages`` runs those Modules between the ops that stay with TensorFlow, and ``saved_model`` writes one to a file.
``tracing/`` is the report. It may import ``_controls``, ``_sizes``, ``reporting`` and what is below them.
"""

import contextlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from torch_npu.tensorflow import paths

if TYPE_CHECKING:
    from torch_npu.reporting.report import TensorFlowReport
    from torch_npu.tensorflow.compiled import CompiledFunction

__all__ = ["compile", "report"]


def compile(function: Callable[..., Any]) -> "CompiledFunction":
    """Runs a ``tf.function``, a Keras model or a plain function of TensorFlow ops on the NPU, for inference.

    The result takes the same arguments and gives the same tensors. It reads variables at each call. Ops that the NPU
    cannot run stay with TensorFlow, and count as CPU fallbacks.
    """
    paths.require()
    from torch_npu.tensorflow.compiled import CompiledFunction

    return CompiledFunction(function)


def report(*, parity: bool = True) -> "contextlib.AbstractContextManager[TensorFlowReport]":
    """Gathers the traces of every ``tf.function`` inside the ``with`` block, and what ``compile`` did with them.

    With ``parity``, the first call of each trace is repeated eagerly and compared, unless it has side effects.
    """
    paths.require()
    from torch_npu.tensorflow.tracing.watcher import reporting

    return reporting(parity)
