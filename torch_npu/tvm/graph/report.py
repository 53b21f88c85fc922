"""What went to the NPU, and why the rest did not."""

import collections
import dataclasses

import tvm

from torch_npu._text.tables import table


@dataclasses.dataclass(frozen=True)
class OffloadedRegion:
    function: str
    composites: list[str]  # In the order in which they run.
    multiply_adds: int


@dataclasses.dataclass(frozen=True)
class Rejection:
    function: str
    variable: str  # Empty for a call in a region that was turned down as a whole.
    op: str
    reason: str
    multiply_adds: int


@dataclasses.dataclass(frozen=True)
class Report:
    regions: list[OffloadedRegion]
    rejections: list[Rejection]
    partitioned: tvm.IRModule = dataclasses.field(repr=False)  # With composites and regions as Relax functions.
    module: tvm.IRModule = dataclasses.field(repr=False)  # What `offload` gives.

    @property
    def share(self) -> float:
        """Of the multiply-adds, the fraction that is on the NPU."""
        taken = sum(region.multiply_adds for region in self.regions)
        return taken / max(taken + sum(rejection.multiply_adds for rejection in self.rejections), 1)

    def __str__(self) -> str:
        lines = [f"{len(self.regions)} region(s) on the NPU, with {self.share:.1%} of the multiply-adds."]
        for index, region in enumerate(self.regions):
            counts = ", ".join(f"{count} {name}" for name, count in collections.Counter(region.composites).items())
            lines.append(f"  Region {index}: {counts}")
        if self.rejections:
            groups = collections.Counter((x.op, x.reason) for x in self.rejections)
            rows = [[str(count), op, reason] for (op, reason), count in groups.items()]
            lines += ["Left to TVM:", table(["Calls", "Operator", "Reason"], rows, numbers={0})]
        return "\n".join(lines)
