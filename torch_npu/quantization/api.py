"""The public functions. The work is imported when they are called."""

import math
import os
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from torch_npu.onnx.paths import is_onnx
from torch_npu.quantization.result import Quantized
from torch_npu.quantization.schemes import CALIBRATORS, SCHEMES, Settings
from torch_npu.timing.targets import TargetLike

if TYPE_CHECKING:
    from torch.export import ExportedProgram

    from torch_npu.quantization.training import Prepared


def _settings(scheme: str, group_size: int, skip: Iterable[str], calibrator: str | None, *switches: bool) -> Settings:
    if not isinstance(scheme, str) or scheme not in SCHEMES:
        raise ValueError(f"There is no scheme {scheme!r}. Choose from {', '.join(map(repr, SCHEMES))}.")
    if not isinstance(group_size, int) or not 8 <= group_size <= 65536 or group_size % 2:
        raise ValueError(f"group_size must be an even number from 8 to 65536, not {group_size!r}.")
    if calibrator is not None and calibrator not in CALIBRATORS:
        raise ValueError(f"There is no calibrator {calibrator!r}. Choose from {', '.join(map(repr, CALIBRATORS))}.")
    return Settings(scheme, group_size, [skip] if isinstance(skip, str) else list(skip), calibrator, *switches)


def quantize(
    exported_program: "ExportedProgram | str | os.PathLike[str]",
    scheme: str,
    samples: Iterable[Any] | None = None,
    *,
    group_size: int = 32,
    skip: Iterable[str] = (),
    target: TargetLike = None,
    max_error: float | None = None,
    metric: Callable[[Any, Any], Any] | None = None,
    calibrator: str | None = None,
    smooth: bool = True,
    correct_bias: bool = True,
    compensate: bool = True,
) -> Quantized:
    """Quantises the layers of the result of ``torch.export.export``, or of an ``.onnx`` file, which is left as it was.

    Args:
        scheme: ``"int8"``, ``"int16"`` or ``"int8-dynamic"`` for 8-bit weights with such activations. For weights
            alone, ``"int8-weights"``, ``"int4-weights"``, ``"fp8-weights"``, ``"mxfp8-weights"`` or
            ``"mxfp4-weights"``.
        samples: Typical inputs, each a tensor, a tuple of arguments or a dict of keyword arguments. ``"int8"`` and
            ``"int16"`` need them, for the ranges of activations, and every scheme rounds better with them. Errors are
            measured on them, or else on the program's example.
        group_size: How many int4 weights share a scale.
        skip: Patterns, as in ``fnmatch``, for the names of weights to leave as floats.
        target: A chip, as for ``estimate``. All of the result runs on it, or a ``ValueError`` says what cannot.
        max_error: Gives layers finer precisions, at the least modelled cost, until the outputs' error is within this.
        metric: The error of one sample, from the quantised outputs and the float ones. By default it is relative.
        calibrator: ``"histogram"``, ``"minmax"`` or ``"percentile"``, for the range that 8-bit activations cover.
        smooth: Whether to move the outliers of an input's channels into the weights.
        correct_bias: Whether to take the mean error of a layer's weights out of its bias.
        compensate: Whether 4-bit weights make up for each other's errors.

    Returns:
        The new ``program``, for ``torch_npu.export``, with the ``error`` of its outputs, its ``layers``, and the
        weights that are ``left`` in floats.
    """
    from torch.export import ExportedProgram

    from torch_npu.quantization.chip import Chip
    from torch_npu.quantization.gauge import Gauge

    if not isinstance(exported_program, ExportedProgram) and not is_onnx(exported_program):
        kind = type(exported_program).__name__
        raise TypeError(f"quantize takes the result of torch.export.export or an .onnx file, not a {kind}")
    settings = _settings(scheme, group_size, skip, calibrator, smooth, correct_bias, compensate)
    if max_error is not None and not (isinstance(max_error, int | float) and 0 < max_error < math.inf):
        raise ValueError(f"max_error must be a positive number, such as 0.01, not {max_error!r}.")
    if max_error is not None and samples is None:
        raise ValueError("max_error needs samples, to measure the error on.")
    if metric is not None and not callable(metric):
        raise TypeError(f"metric must be a function of the quantised outputs and the float ones, not {metric!r}.")
    if isinstance(exported_program, ExportedProgram):
        from torch_npu.quantization import flow

        return flow.run(exported_program, settings, samples, Chip(target), max_error, Gauge(metric))
    from torch_npu.quantization.onnx import flow as onnx_flow

    return onnx_flow.run(exported_program, settings, samples, Chip(target), max_error, Gauge(metric))


def prepare_qat(
    exported_program: "ExportedProgram",
    scheme: str,
    samples: Iterable[Any] | None = None,
    *,
    group_size: int = 32,
    skip: Iterable[str] = (),
    target: TargetLike = None,
    calibrator: str | None = None,
    smooth: bool = True,
) -> "Prepared":
    """A module for quantisation-aware training, which computes what ``quantize`` would ship, and has gradients.

    The arguments are those of ``quantize``. Train the module on any device, eagerly or compiled. Its ``convert()``
    then gives a result like that of ``quantize``.
    """
    from torch.export import ExportedProgram

    from torch_npu.quantization.chip import Chip
    from torch_npu.quantization.training import Prepared

    if not isinstance(exported_program, ExportedProgram):
        raise TypeError(f"prepare_qat takes the result of torch.export.export, not a {type(exported_program).__name__}")
    settings = _settings(scheme, group_size, skip, calibrator, smooth, True, True)
    return Prepared(exported_program, settings, samples, Chip(target))
