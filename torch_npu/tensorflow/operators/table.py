"""The table of lowerings."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from torch_npu._C import compiler as native
from torch_npu.tensorflow import sizes
from torch_npu.tensorflow.arrays import Array, Builder, Value
from torch_npu.tensorflow.graph import Graph, Node
from torch_npu.tensorflow.sizes import Size


@dataclass(frozen=True)
class Call:
    node: Node
    builder: Builder
    record_body: Callable[[Graph, Sequence[Value]], list[Value]]

    def __getitem__(self, attribute: str) -> Any:
        value = self.node.attributes[attribute]
        return value.decode() if isinstance(value, bytes) else value


Lowering = Callable[..., Value | Sequence[Value]]  # It takes a Call, and then the node's inputs.
_Lowering = TypeVar("_Lowering", bound=Lowering)


class Entry(NamedTuple):
    lower: Lowering
    takes_anything: bool  # Variables, lists and types that the NPU lacks, which it only looks at or passes on.


TABLE: dict[str, Entry] = {}


def lowers(ops: str, takes_anything: bool = False) -> Callable[[_Lowering], _Lowering]:
    def add(lowering: _Lowering) -> _Lowering:
        TABLE.update(dict.fromkeys(ops.split(), Entry(lowering, takes_anything)))
        return lowering

    return add


def supports(condition: object, reason: str) -> None:
    if not condition:
        raise native.Refusal(reason)


def floats(x: Array) -> Array:
    supports(x.dtype.is_floating, f"it is lowered only for floats, not for {x.dtype.name}")
    return x


def same_shape(a: Sequence[Size], b: Sequence[Size]) -> None:
    """For where ATen would broadcast, and TensorFlow does not."""
    supports(len(a) == len(b), f"its inputs have the ranks {len(a)} and {len(b)}")
    for first, second in zip(a, b, strict=True):
        sizes.require("eq", first, second, "the sizes of its inputs differ")


def of_rank(x: Array, rank: int) -> Array:
    supports(x.rank == rank, f"an input has the rank {x.rank}, not {rank}")
    return x


def why_missing(node: Node) -> str | None:
    if "Random" in node.op or node.op in ("TruncatedNormal", "Multinomial"):
        return "it draws from TensorFlow's generator"
    if node.op.startswith(("Assign", "ResourceScatter", "ResourceStridedSliceAssign")):
        return "it changes a variable, which TensorFlow keeps"
    if node.op in ("Where", "Unique", "UniqueV2") or node.op.startswith("NonMaxSuppression"):
        return "the size of its output depends on the data"
    return "it has a side effect, or uses state that TensorFlow keeps" if node.is_stateful else None
