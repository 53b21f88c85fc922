"""What ``compile`` returns."""

import inspect
import sys
import threading
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
import tensorflow as tf
import torch

from torch_npu import npu
from torch_npu.compat import private_tensorflow
from torch_npu.npu._devices import check_available
from torch_npu.reporting import listeners
from torch_npu.reporting.report import TensorFlowReport
from torch_npu.tensorflow import graph, places, stages, transfers
from torch_npu.tensorflow.arrays import Held

_NO_TRAINING = "The NPU runs TensorFlow only for inference"


def _is_keras_layer(given: object) -> bool:
    return "keras" in sys.modules and isinstance(given, sys.modules["keras"].Layer)


def _positional_names(given: Any) -> list[str]:
    try:
        parameters = inspect.signature(given.call if _is_keras_layer(given) else given).parameters.values()
    except (TypeError, ValueError):  # It is not callable, or is not written in Python.
        return []
    return [each.name for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]


def _traceable(given: Any, positional_names: list[str]) -> Any:
    if isinstance(given, tf.types.experimental.PolymorphicFunction | tf.types.experimental.ConcreteFunction):
        return given
    if isinstance(given, torch.nn.Module) and not _is_keras_layer(given):
        raise TypeError('This is a PyTorch module. Use torch.compile(module, backend="npu").')
    if not callable(given):
        raise TypeError(f"compile takes a tf.function or a Keras model, not a {type(given).__name__}.")
    if not _is_keras_layer(given):
        return tf.function(given)
    if (backend := sys.modules["keras"].backend.backend()) != "tensorflow":
        raise ValueError(f"Keras is using {backend}. Set KERAS_BACKEND=tensorflow before it is imported.")

    def forward(inputs: Any = None, *others: Any, **kwargs: Any) -> Any:
        args = () if inputs is None and not others else (inputs, *others)
        # As in `predict`. Some layers, such as RandomFlip, train unless they are told not to.
        is_told = "training" in positional_names[: len(args)]
        return given(*args, **(kwargs if is_told else kwargs | {"training": False}))

    forward.__name__ = given.name
    return tf.function(forward)


def _is_true(flag: Any) -> bool:
    """A tensor of data may have that name too."""
    is_scalar = isinstance(flag, int) or getattr(flag, "shape", None) == ()
    return is_scalar and bool(np.asarray(flag) == 1)


class CompiledFunction:
    """Takes the arguments of its function, and traces when that would. Several threads may call it at once."""

    def __init__(self, function: Callable[..., Any]) -> None:
        check_available()
        self._positional_names = _positional_names(function)
        self._function = _traceable(function, self._positional_names)
        self._weights = transfers.Weights(torch.device("npu", npu.current_device()))
        self._plans: dict[Any, stages.Plan] = {}
        self._report = TensorFlowReport()
        self._lock = threading.Lock()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if not tf.executing_eagerly():
            raise RuntimeError("A function that is compiled for the NPU cannot be traced. Compile its caller instead.")
        if private_tensorflow.is_tape_recording():
            raise NotImplementedError(f"{_NO_TRAINING}, and a GradientTape is recording. Call the original under it.")
        training = (dict(zip(self._positional_names, args, strict=False)) | kwargs).get("training")
        if _is_true(training):
            raise NotImplementedError(f"{_NO_TRAINING}, and this call has training=True.")
        function = concrete = self._function
        if isinstance(function, tf.types.experimental.PolymorphicFunction):
            concrete = function.get_concrete_function(*args, **kwargs)
            args, kwargs = private_tensorflow.canonical_arguments(function, args, kwargs)
        inputs = private_tensorflow.flat_inputs(concrete, args, kwargs)
        outputs, account = self._plan(concrete).run(inputs)
        if account is not None:
            self._report._add(account)
            listeners.publish(account)
        return concrete.function_type.pack_output(outputs)

    def fit(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(f"{_NO_TRAINING}. Call fit on the original, and this will use its new weights.")

    def report(self) -> TensorFlowReport:
        """Its ``graphs`` have the clusters and the ops left to TensorFlow, for each call so far that had to compile."""
        return self._report

    def _plan(self, concrete: Any) -> stages.Plan:
        with self._lock:
            if concrete not in self._plans:
                flat = graph.flatten(concrete.graph, places.innermost(places.stack()))
                graph.refuse_training(flat)
                captures = [id(each) for each in concrete.captured_inputs]
                keys = [None] * (len(flat.inputs) - len(captures)) + captures
                inputs = [
                    Held(*each)
                    for each in zip(flat.inputs, (x.dtype for x in concrete.graph.inputs), keys, strict=True)
                ]
                self._plans[concrete] = stages.Plan(flat, inputs, self._weights)
            return self._plans[concrete]
