"""Autocast for an estimate's meta tensors, which it does not reach. Each call is first tried on fake ones."""

from collections.abc import Callable
from typing import Any

import torch

from torch_npu.compat.private_compile import DispatchMode, fake_tensors
from torch_npu.compat.private_torch import pytree


class _Casts(DispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.dtypes: dict[int, torch.dtype] = {}  # By the id of the tensor that was cast.

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func is torch.ops.aten._to_copy.default:
            self.dtypes.setdefault(id(args[0]), result.dtype)
        return result


def _try(func: Callable[..., Any], leaves: list[Any], tree: Any, device: str, enabled: bool) -> tuple[list[Any], Any]:
    """The type to which each leaf is cast, if it is, and the type of the result, if that is one tensor."""
    with fake_tensors():
        fakes = [
            torch.empty(x.shape, dtype=x.dtype, device=device) if isinstance(x, torch.Tensor) else x for x in leaves
        ]
        args, kwargs = tree.unflatten(fakes)
        with torch.autocast(device, enabled=enabled, cache_enabled=False), _Casts() as casts:
            result = func(*args, **kwargs)
    return [casts.dtypes.get(id(fake)) for fake in fakes], getattr(result, "dtype", None)


def cast_arguments(func: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """As autocast would. The NPU's rules come before the CPU's, if both are on."""
    device = next((each for each in ("npu", "cpu") if torch.is_autocast_enabled(each)), None)
    if device is None or getattr(func, "__name__", "") in ("__get__", "__set__", "backward"):
        return args, kwargs
    leaves, tree = pytree.tree_flatten((args, kwargs))
    floats = [isinstance(x, torch.Tensor) and x.is_floating_point() and x.dtype != torch.float64 for x in leaves]
    if not any(floats):
        return args, kwargs
    try:
        casts, dtype = _try(func, leaves, tree, device, enabled=True)
    except (RuntimeError, TypeError, ValueError):  # The call itself says what is wrong.
        return args, kwargs
    try:
        if (casts, dtype) == _try(func, leaves, tree, device, enabled=False):
            return args, kwargs
    except RuntimeError:  # Only autocast makes its types agree.
        pass
    # A sum or a softmax is not given a cast, but is asked for a wider result.
    casts = casts if any(casts) else [dtype] * len(leaves)
    triples = zip(leaves, casts, floats, strict=True)
    return tree.unflatten([x.to(cast) if cast and is_float else x for x, cast, is_float in triples])
