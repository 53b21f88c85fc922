"""The tensors of a graph that is being recorded, and the Module that they are recorded in."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import tensorflow as tf
import torch

from torch_npu._C import compiler as native
from torch_npu.tensorflow import sizes
from torch_npu.tensorflow.sizes import Formula, Size

_TYPE_NAMES = ("bool", "uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64")
_TO_TORCH = {tf.as_dtype(name): getattr(torch, name) for name in _TYPE_NAMES}
_FROM_TORCH = {ours: theirs for theirs, ours in _TO_TORCH.items()}


class NotYetKnownError(Exception):
    """The elements of a tensor decide a shape or a branch, and the device has yet to compute them."""


def torch_dtype(dtype: tf.DType) -> torch.dtype:
    if dtype not in _TO_TORCH:
        raise native.Refusal(f"the NPU has no {dtype.name}")
    result: torch.dtype = _TO_TORCH[dtype]
    return result


@dataclass(frozen=True, eq=False)
class Known:
    """A tensor whose elements follow from constants and sizes. If any is a ``Formula``, they are Python objects."""

    elements: np.ndarray[Any, Any]
    dtype: tf.DType

    @property
    def is_symbolic(self) -> bool:
        return bool(self.dtype.is_integer and self.elements.dtype == object)

    @staticmethod
    def of_sizes(elements: Any, dtype: tf.DType) -> "Known":
        array = np.array(elements, dtype=object)
        is_symbolic = any(isinstance(each, Formula) for each in array.flat)
        return Known(array if is_symbolic else array.astype(dtype.as_numpy_dtype), dtype)

    @functools.cached_property
    def in_tensorflow(self) -> tf.Tensor:
        return tf.constant(self.elements, self.dtype)


@dataclass(frozen=True)
class Held:
    """A tensor that is on the host when the Module runs."""

    name: str
    dtype: tf.DType = field(compare=False)
    # For a captured tensor, or a captured variable or its value: what tells it from the others, in every graph.
    capture: int | None = field(default=None, compare=False)
    is_shape_fixed: bool = field(default=False, compare=False)


class Host(Protocol):
    """What is outside the Module."""

    is_file: bool

    def shape(self, tensor: Held) -> Sequence[Size]: ...
    def elements(self, tensor: Held) -> np.ndarray[Any, Any]: ...
    def read(self, variable: Held, dtype: tf.DType, is_shape_fixed: bool) -> Held: ...
    def declare(self, recorder: native.Recorder, tensor: Held | Known) -> native.Ref: ...


class Builder:
    def __init__(self, host: Host, recorder: native.Recorder) -> None:
        self.host, self.recorder = host, recorder
        self.last_statement = -1
        self._declared: dict[Held | Known, native.Ref] = {}

    def call(self, op: str, *operands: object) -> "Array":
        return self.computed(self.record(op, *operands))

    def record(self, op: str, *operands: object) -> native.Ref:
        ref = self.recorder.call(op, self._operand(operands))
        self.last_statement = ref.statement
        return ref

    def computed(self, ref: native.Ref) -> "Array":
        dtype, example = self.recorder.type_of(ref)
        self.recorder.module.expect(ref, dtype, example)
        return Array(self, ref, _FROM_TORCH[dtype])

    def array(self, tensor: Held | Known) -> "Array":
        return Array(self, tensor, tensor.dtype)

    def ref_of(self, tensor: Held | Known) -> native.Ref:
        torch_dtype(tensor.dtype)
        if isinstance(tensor, Known) and (written := self._written_out(tensor)) is not None:
            return written.ref  # Anew each time, as what a branch records is not seen outside it.
        if tensor not in self._declared:
            self._declared[tensor] = self.host.declare(self.recorder, tensor)
        return self._declared[tensor]

    def _written_out(self, tensor: Known) -> "Array | None":
        elements, shape = tensor.elements, list(tensor.elements.shape)
        if tensor.is_symbolic:
            each = [self.call("full", [], element, tensor.dtype) for element in elements.flat]
            return self.call("stack", each).reshape(shape)
        if elements.size > 1:
            return None
        number = elements.item() if elements.size else 0
        return self.call("full", shape, float(number) if tensor.dtype.is_floating else number, tensor.dtype)

    def _operand(self, given: object) -> Any:
        if isinstance(given, list | tuple):
            return [self._operand(each) for each in given]
        if isinstance(given, Array):
            return given.ref
        if isinstance(given, Formula):
            return given.operand
        return torch_dtype(given) if isinstance(given, tf.DType) else given


def _arithmetic(op: str) -> Callable[["Array", "Array | float"], "Array"]:
    return lambda a, b: a.op(f"{op}.Tensor" if isinstance(b, Array) else f"{op}.Scalar", b)


class Array:
    """A tensor that is known or held enters the Module only when a call first reads it."""

    def __init__(self, builder: Builder, origin: native.Ref | Held | Known, dtype: tf.DType) -> None:
        self.builder, self.origin, self.dtype = builder, origin, dtype
        self.declared = tf.TensorShape(None)  # What TensorFlow knows of its shape, for every call.
        self.made_by: tuple[str, Sequence[Value]] = "", ()  # The op and its inputs, if it is a node's output.
        self._shape: list[Size] | None = None

    @property
    def ref(self) -> native.Ref:
        return self.origin if isinstance(self.origin, native.Ref) else self.builder.ref_of(self.origin)

    @property
    def shape(self) -> list[Size]:
        if self._shape is None:
            self._shape = self._find_shape()
        return list(self._shape)

    def _find_shape(self) -> list[Size]:
        origin, recorder = self.origin, self.builder.recorder
        if not isinstance(origin, native.Ref):
            return list(origin.elements.shape if isinstance(origin, Known) else self.builder.host.shape(origin))
        example = recorder.type_of(origin)[1]
        declared = self.declared.as_list() if self.declared.rank is not None else [None] * len(example)
        return [
            Formula(recorder, recorder.call("sym_size.int", [origin, axis]), size)
            if declared[axis] is None and recorder.varies(origin)
            else size
            for axis, size in enumerate(example)
        ]

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def count(self) -> Size:
        return math.prod(self.shape)

    def axis(self, given: int, extra: int = 0) -> int:
        if not -(rank := self.rank + extra) <= given < rank:
            raise native.Refusal(f"a tensor of rank {self.rank} has no axis {given}")
        return given % rank

    def sizes(self) -> Any:
        """The elements, as a number or as nested lists. Raises ``NotYetKnownError``."""
        if isinstance(self.origin, native.Ref):
            raise NotYetKnownError
        origin = self.origin
        return (origin.elements if isinstance(origin, Known) else self.builder.host.elements(origin)).tolist()

    def integers(self) -> list[int]:
        """The same as one flat list, for a setting that cannot vary with the sizes."""
        return [sizes.fixed(each) for each in np.array(self.sizes(), dtype=object).flat]

    def integer(self) -> int:
        if len(found := self.integers()) != 1:
            raise native.Refusal(f"it is given {len(found)} numbers where it takes one")
        return found[0]

    def op(self, name: str, *rest: object) -> "Array":
        return self.builder.call(name, self, *rest)

    def result(self, index: int) -> "Array":
        """Another result of the call that gave this."""
        return self.builder.computed(self.ref.result(index))

    def to(self, dtype: tf.DType) -> "Array":
        return self if dtype == self.dtype else self.op("_to_copy", dtype)

    def reshape(self, shape: Sequence[Size]) -> "Array":
        return self.op("view", shape)

    def permute(self, *order: int) -> "Array":
        return self.op("permute", order)

    def narrow(self, axis: int, start: Size, length: Size) -> "Array":
        return self.op("slice.Tensor", axis, start, start + length)

    def filled(self, number: float) -> "Array":
        """Of no axes, and of this type."""
        return self.builder.call("full", [], number, self.dtype)

    def where(self, then: "Array", otherwise: "Array") -> "Array":
        return self.op("where.self", then, otherwise)

    __add__, __sub__ = _arithmetic("add"), _arithmetic("sub")
    __mul__, __truediv__ = _arithmetic("mul"), _arithmetic("div")


@dataclass(frozen=True)
class TensorList:
    """A ``TensorArray``, which exists only while loops are unrolled. An item that was never set is None."""

    items: tuple[Array | None, ...]


Value = Array | TensorList
