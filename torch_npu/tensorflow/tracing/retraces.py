"""Says why a function was traced again, by comparing the types of its arguments with those of an earlier trace."""

import functools
import reprlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from torch_npu.compat import private_tensorflow as private


class Cause(NamedTuple):
    cause: str
    reason: str
    advice: str
    argument: str | None = None
    old: str | None = None
    new: str | None = None


RECREATED = Cause(
    "function",
    "a new tf.function was made of the same Python function",
    "Call tf.function once, outside the loop or the function that calls it, and keep the result.",
)
_RELAXED_ADVICE = "Nothing: this trace leaves those sizes open. An input_signature would have saved the earlier one."
_CONTEXT = Cause(
    "context",
    "it was called in another scope, such as that of a tf.distribute strategy",
    "Make every call in the same scope, or open the scope inside the function.",
)


def shown(kind: Any) -> str:
    if isinstance(kind, tf.TensorSpec):
        return f"{kind.dtype.name}{'[...]' if kind.shape.rank is None else kind.shape.as_list()}"
    if parts := private.parts_of(kind):
        name, inside = parts
        if name in ("list", "tuple"):
            return ("[{}]" if name == "list" else "({})").format(", ".join(map(shown, inside.values())))
        fields = (f"{key.strip('.[]')}: {shown(each)}" for key, each in inside.items())
        return f"{name}({', '.join(fields)})"
    if (value := private.python_value(kind)) is None:
        return repr(kind)
    if not private.is_by_identity(kind):
        return reprlib.repr(value[0])
    return "an object that has been freed" if value[0] is None else f"<{type(value[0]).__name__} at {id(value[0]):#x}>"


def signature(function_type: Any) -> str:
    return f"({', '.join(f'{name}: {shown(kind)}' for name, kind in private.parameter_types(function_type).items())})"


def _of_tensors(name: str, old: Any, new: Any) -> tuple[str, str, str]:
    if old.dtype != new.dtype:
        return "dtype", f"{name} has another dtype", f"Pass tf.cast({name}, tf.{old.dtype.name})."
    cause = "shape" if old.shape.rank == new.shape.rank is not None else "rank"
    return cause, f"{name} has another {cause}", _RELAXED_ADVICE if old.is_subtype_of(new) else ""


def _tensors(kinds: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, tf.TensorSpec]]:
    for name, kind in kinds.items():
        if isinstance(kind, tf.TensorSpec):
            yield prefix + name, kind
        elif parts := private.parts_of(kind):
            yield from _tensors(parts[1], prefix + name)


def _signature_advice(name: str | None, function_types: Sequence[Any]) -> str:
    """The shape admits every call so far. The first of the types is the new one."""
    specs = [spec for each in function_types for path, spec in _tensors(private.parameter_types(each)) if path == name]
    shape = functools.reduce(tf.TensorShape.most_specific_compatible_shape, (spec.shape for spec in specs))
    spec = f"tf.TensorSpec({None if shape.rank is None else shape.as_list()}, tf.{specs[0].dtype.name})"
    return f"Give tf.function an input_signature in which {name} is {spec}."


def _of_leaves(name: str, old: Any, new: Any) -> tuple[str, str, str]:
    if isinstance(old, tf.TensorSpec) and isinstance(new, tf.TensorSpec):
        return _of_tensors(name, old, new)
    if private.is_by_identity(old) and private.is_by_identity(new):
        return (
            "object",
            f"{name} is another Python object",
            "Pass the same object each time, or pass its fields as tensors.",
        )
    values = private.python_value(old), private.python_value(new)
    if values[0] and values[1] and values[0][0] is not None and values[1][0] is not None:
        advice = f"Pass tf.constant({name}). If it only chooses among a few behaviours, accept one trace for each."
        return "value", f"{name} is a Python value, and has changed", advice
    advice = f"Pass {name} in the same form each time. tf.convert_to_tensor makes a tensor of a number or a list."
    return "type", f"{name} is of another type", advice


def _differences(name: str, old: Any, new: Any) -> Iterator[Cause]:
    if new.is_subtype_of(old):
        return
    before, now = private.parts_of(old), private.parts_of(new)
    if before is None or now is None or before[0] != now[0]:
        yield Cause(*_of_leaves(name, old, new), name, shown(old), shown(new))
    elif before[1].keys() == now[1].keys():
        for key in now[1]:
            yield from _differences(name + key, before[1][key], now[1][key])
    elif now[0] == "dict":
        advice = "Pass the same keys each time, with a neutral value for those that a call does not need."
        yield Cause("keys", f"{name} has other keys", advice, name, shown(old), shown(new))
    else:
        advice = f"Pass tf.stack({name}), with an input_signature in which its first size is None."
        yield Cause("length", f"{name} has another length", advice, name, shown(old), shown(new))


def _all_differences(old_type: Any, new_type: Any) -> list[Cause]:
    old, new = private.parameter_types(old_type), private.parameter_types(new_type)
    found = [cause for name in new if name in old for cause in _differences(name, old[name], new[name])]
    for name in sorted(old.keys() ^ new.keys()):
        values = (shown(each[name]) if name in each else "not given" for each in (old, new))
        advice = "Pass the same arguments each time. Stack a varying number of tensors into one."
        found.append(Cause("arguments", f"{name} is given in only some calls", advice, name, *values))
    return found


def causes(earlier_types: Sequence[Any], new_type: Any) -> list[Cause]:
    """The first argument for each cause, against the earlier trace that is most alike."""
    found = min((_all_differences(old, new_type) for old in reversed(earlier_types)), key=len)
    first: dict[str, Cause] = {}
    for each in found:
        if each.cause not in first:
            advice = each.advice or _signature_advice(each.argument, [new_type, *earlier_types])
            first[each.cause] = each._replace(advice=advice)
    return list(first.values()) or [_CONTEXT]
