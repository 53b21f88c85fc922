"""The public functions. The rest is imported when one is called, since that takes a second."""

import functools
import os
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import torch

from torch_npu._C import quantities
from torch_npu.compat.private_isolation import alone
from torch_npu.deploy.loaded import LoadedModel
from torch_npu.onnx.paths import is_onnx
from torch_npu.timing import targets

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from torch_npu.timing.jobs import Job
    from torch_npu.timing.result import Estimate

PRECISIONS = {"int8": torch.int8, "float16": torch.float16, "bfloat16": torch.bfloat16}
_SPELLINGS = (
    PRECISIONS | {"i8": torch.int8, "bf16": torch.bfloat16} | dict.fromkeys(("fp16", "f16", "half"), torch.float16)
)


def precision_of(precision: object) -> torch.dtype:
    found = quantities.find_name(os.fsencode(str(precision).removeprefix("torch.")), list(_SPELLINGS))
    if found is None:
        raise ValueError(f"The precision must be one of {', '.join(PRECISIONS)}, not {precision!r}.")
    return list(_SPELLINGS.values())[found]


def job_of(program: Any, args: tuple[object, ...], kwargs: dict[str, object], precision: object) -> "Job":
    from torch_npu.timing.capture import capture
    from torch_npu.timing.jobs import FileJob, GraphJob

    dtype = None if precision is None else precision_of(precision)
    if is_onnx(program):
        from torch_npu.timing.onnx_job import job_of_file

        return job_of_file(program, args, kwargs, dtype)
    if isinstance(program, str | os.PathLike):
        shapes = [argument.shape for argument in args if isinstance(argument, torch.Tensor)]
        if kwargs.keys() - {"entry"} or len(shapes) != len(args):
            raise TypeError("A .npu file takes its input tensors in order, or none. Its only keyword is entry.")
        return FileJob(program, shapes, dtype, kwargs.get("entry"))
    if isinstance(program, torch.export.ExportedProgram):
        if not args and not kwargs and program.example_inputs is not None:
            args, kwargs = program.example_inputs
    elif not callable(program) or isinstance(program, LoadedModel):
        kind = type(program).__name__
        raise TypeError(f"Expected a function, a module, an exported program or the path of a .npu file, not a {kind}.")
    return GraphJob(capture(program, args, kwargs), dtype)


def as_program(built: object) -> tuple[object, tuple[object, ...]] | None:
    """What a function that builds a model returned, if that is a module and its arguments."""
    if not (isinstance(built, tuple) and len(built) == 2 and isinstance(built[1], tuple | list | torch.Tensor)):
        return None
    return built[0], (built[1],) if isinstance(built[1], torch.Tensor) else tuple(built[1])


def _job_of_model(model: Callable[[], object] | str | os.PathLike[str], precision: object) -> "Job":
    if isinstance(model, str | os.PathLike):
        return job_of(model, (), {}, precision)
    built = as_program(model()) if callable(model) and not isinstance(model, torch.nn.Module) else None
    if built is None:
        raise TypeError(
            "A sweep takes a file's path, or a function that returns a module and a tuple of its arguments."
        )
    return job_of(*built, {}, precision)


def sweep(
    model: Callable[[], object] | str | os.PathLike[str],
    chips: Iterable[targets.TargetLike],
    /,
    *,
    precision: str | torch.dtype | None = None,
    executor: "Executor | None" = None,
) -> list[dict[str, object]]:
    """Estimates one model on each of the targets ``chips``. Returns a record for each, as in ``npu sweep --json``.

    ``model`` is the path of a ``.npu`` or ``.onnx`` file, or a function that returns a module and its arguments.
    With an ``executor``, each of its workers loads or builds the model once.
    """
    from torch_npu.timing import sweep as sweeps

    if isinstance(chips, str | os.PathLike | dict):
        raise TypeError("A sweep takes a list of targets.")
    points = sweeps.grid([targets.resolve(chip) for chip in chips], {}, each_clock=False)
    capture = functools.partial(_job_of_model, model, None if precision is None else precision_of(precision))
    return sweeps.records(list(sweeps.run(capture, points, executor)))


def estimate(
    fn_or_module: Any,
    /,
    *args: object,
    target: targets.TargetLike = None,
    precision: str | torch.dtype | None = None,
    **kwargs: object,
) -> "Estimate":
    """Models one compiled run of ``fn_or_module(*args, **kwargs)``, without gradients and without computing anything.

    Tensors may be on any device, ``meta`` too. An exported program or the path of a ``.npu`` file needs no arguments.
    For a file with several entries, ``entry`` names the one to price. An ``.onnx`` file takes its inputs, in order or
    by name, or else ``dimensions``, as ``export`` does.
    ``target`` is a name, the path of a target file, or a dictionary in that form; by default, ``TORCH_NPU_TARGET``.
    ``precision`` prices floats as if the program had been converted to ``"int8"``, ``"float16"`` or ``"bfloat16"``.
    """
    from torch_npu.timing.result import Estimate, checked

    chip = targets.resolve(target)
    return checked(alone(lambda: Estimate(job_of(fn_or_module, args, kwargs, precision), chip)))
