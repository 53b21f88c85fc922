"""Keeps ``F.interpolate`` whole for the op table, which resizes one axis at a time as it does in eager mode.

AOTAutograd takes it apart before any table of decompositions is asked, into a gather for each corner of a pixel.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any
from unittest import mock

import torch

_aten = torch.ops.aten
_OPS = (_aten.upsample_linear1d, _aten.upsample_bilinear2d, _aten.upsample_trilinear3d, _aten.upsample_bicubic2d)
_KEYS = (torch._C.DispatchKey.Autograd, torch._C.DispatchKey.CompositeImplicitAutograd)
_DTYPES = (torch.float32, torch.float16, torch.bfloat16)


def _resize(
    op: Any,
    by_gathers: Callable[..., Any],
    image: torch.Tensor,
    sizes: Sequence[int] | None,
    aligns_corners: bool,
    scales: Sequence[float] | None,
) -> Any:
    """The gathers still serve gradients, sizes that vary, and scales that do not give whole sizes."""
    sides = image.shape[2:]
    needs_gradient = image.requires_grad and torch.is_grad_enabled()
    is_fixed = all(type(each) in (int, float) for each in (*sides, *(sizes or ()), *(scales or ())))
    if image.device.type == "npu" and image.dtype in _DTYPES and is_fixed and not needs_gradient:
        wanted: Sequence[float] = sizes or [side * scale for side, scale in zip(sides, scales or (), strict=False)]
        if bool(sizes) != bool(scales) and all(size == int(size) for size in wanted):
            with _with_kernels(op.default, {}):
                return op.default(image, [int(size) for size in wanted], aligns_corners, *(scales or ()))
    return by_gathers(image, sizes, aligns_corners, scales)


@contextlib.contextmanager
def _with_kernels(overload: Any, kernels: Mapping[Any, Callable[..., Any]]) -> Iterator[None]:
    """Replaces those that the Python dispatcher has for autograd."""
    others = {key: kernel for key, kernel in overload.py_kernels.items() if key not in _KEYS}
    with mock.patch.dict(overload.py_kernels, {**others, **kernels}, clear=True):
        overload._dispatch_cache.clear()
        try:
            yield
        finally:
            overload._dispatch_cache.clear()


@contextlib.contextmanager
def keeping_resizes_whole() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for op in _OPS:
            stack.enter_context(
                _with_kernels(op.vec, {key: functools.partial(_resize, op, op.vec.py_kernels[key]) for key in _KEYS})
            )
        yield
