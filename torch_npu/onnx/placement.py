"""Where a target would run each node of one graph, and what is known of each value there."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from onnx import NodeProto

from torch_npu._C import onnx as native
from torch_npu._C import timing
from torch_npu._sizes.bounds import Ranges
from torch_npu.onnx.reading import graphs, tensors
from torch_npu.onnx.reading.native_graph import Value


class Known(NamedTuple):
    element: int
    shape: list[int] | None  # None if any size is unknown.

    @property
    def size_bytes(self) -> int | None:
        return None if self.shape is None else tensors.size_bytes(self.element, math.prod(self.shape))


class Placement:
    """``declared`` has the graph's own types. Their symbols take their examples, unless they are ``assumed``."""

    def __init__(
        self,
        graph: native.Graph,
        nodes: list[NodeProto],
        declared: Iterable[Value],
        verdicts: list[native.Verdict],
        ranges: Ranges,
        assumed: set[str],
        target: timing.Target,
        takes_all: bool,
    ) -> None:
        self.nodes, self.verdicts = nodes, verdicts
        self.regions, self.reasons = native.partition(graph, verdicts, target, takes_all)
        self.reads = [list(dict.fromkeys(graphs.reads(node))) for node in nodes]
        self.makers = {name: index for index, node in enumerate(nodes) for name in node.output if name}
        sizes = {name: example for name, (_, _, example) in ranges.items() if name not in assumed}
        self.values: dict[str, Known] = {}
        vague: set[str] = set()  # These depend on a dimension that is only assumed.
        for name, element, axes in declared:
            shape = [sizes.get(axis) if isinstance(axis, str) else axis for axis in axes or ()]
            is_known = axes is not None and None not in shape
            self.values[name] = Known(element, [size or 0 for size in shape] if is_known else None)
            if not is_known and name not in self.makers:
                vague.add(name)
        self.is_sized: list[bool] = []  # Whether the sizes of all that each node reads and writes are known.
        for node, verdict, reads in zip(nodes, verdicts, self.reads, strict=True):
            is_vague = not vague.isdisjoint(reads)
            for name, found in zip(node.output, verdict.outputs, strict=False):
                stated = self.values.get(name, Known(0, None))
                if found is not None:  # A file may give one name to sizes that differ, so the importer's come first.
                    shape_found = stated.shape if is_vague or verdict.is_guess else found[1]
                    self.values[name] = Known(stated.element or found[0], shape_found)
            if is_vague:  # A folded value has a known shape, and may still hold an assumed size.
                vague.update(name for name in node.output if verdict.is_folded or self.known(name).shape is None)
            self.is_sized.append(all(self.known(name).shape is not None for name in (*reads, *node.output) if name))

    def known(self, name: str) -> Known:
        return self.values.get(name, Known(0, None))
