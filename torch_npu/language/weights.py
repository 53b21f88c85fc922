"""A weight in one of GGUF's types, which is read only when it is stored."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt
import torch

from torch_npu.language.blocks import FORMATS, Bytes

FLOATS = {"F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16}
KINDS = (*FLOATS, *FORMATS)
_CONVERTED_ELEMENTS = 1 << 22


def _no_values() -> Bytes:
    raise RuntimeError("this model was read without its weights")


@dataclass(frozen=True)
class Weight:
    kind: str
    shape: tuple[int, ...]  # A matrix has a row for each output.
    read: Callable[[], Bytes] = _no_values  # Its bytes, as GGUF has them, with a row for each row.

    @classmethod
    def of_tensor(cls, kind: str, shape: Sequence[int], values: Callable[[], torch.Tensor]) -> "Weight":
        return cls(kind, tuple(shape), lambda: values().to(FLOATS[kind]).contiguous().view(torch.uint8).numpy())

    def tensor(self) -> torch.Tensor:
        """Of a float type. Blocks give float32."""
        return _as_tensor(self.read(), self.kind)

    def rows(self, chosen: range | npt.NDArray[np.int64]) -> "Weight":
        """Or the elements of a vector."""
        shape = (len(chosen), *self.shape[1:])
        if len(shape) == 1:
            return Weight.of_tensor("F32", shape, lambda: self.tensor()[torch.as_tensor(chosen)])
        return Weight(self.kind, shape, lambda: self.read()[np.asarray(chosen)])

    def converted(self, kind: str, name: str) -> "Weight":
        def read() -> Bytes:
            rows, step = self.read(), math.ceil(_CONVERTED_ELEMENTS / self.shape[1])
            pieces = (_as_tensor(rows[start : start + step], self.kind) for start in range(0, len(rows), step))
            return np.concatenate([_as_bytes(piece, kind, name) for piece in pieces])

        return self if kind == self.kind else Weight(kind, self.shape, read)


def _as_tensor(raw: Bytes, kind: str) -> torch.Tensor:
    if kind in FLOATS:
        return torch.from_numpy(np.require(raw, requirements=["C", "W"])).view(FLOATS[kind])
    import gguf

    return torch.from_numpy(gguf.dequantize(raw, gguf.GGMLQuantizationType[kind]))


def _as_bytes(values: torch.Tensor, kind: str, name: str) -> Bytes:
    """The scales of blocks are float16."""
    if kind not in ("F32", "BF16") and not float(values.abs().max()) <= torch.finfo(torch.float16).max:
        raise ValueError(f"{name} has a value that is not finite, or is too large for {kind}")
    if kind in FLOATS:
        return values.to(FLOATS[kind]).view(torch.uint8).numpy()
    import gguf

    return gguf.quantize(values.float().numpy(), gguf.GGMLQuantizationType[kind])


def stacked(weights: Sequence[Weight]) -> Weight:
    """The rows of matrices of one kind, in turn."""
    first, *others = weights
    shape = (sum(weight.shape[0] for weight in weights), *first.shape[1:])
    return Weight(first.kind, shape, lambda: np.concatenate([each.read() for each in weights])) if others else first
