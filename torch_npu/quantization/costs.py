"""The modelled time and the size of each layer, at each of its precisions."""

import collections
import itertools
from collections.abc import Iterable

from torch import nn

from torch_npu.compat.private_isolation import alone
from torch_npu.quantization.filling import Filler
from torch_npu.quantization.graph.layers import Unit
from torch_npu.quantization.numerics.formats import Int4
from torch_npu.quantization.numerics.products import Codes
from torch_npu.quantization.samples import Sample
from torch_npu.timing import rows
from torch_npu.timing.capture import capture
from torch_npu.timing.jobs import GraphJob


def size_bytes(modules: Iterable[nn.Module]) -> float:
    """In a file, where codes of 4 bits take half a byte."""
    sizes: dict[int, float] = {}
    for part in itertools.chain.from_iterable(module.modules() for module in modules):
        sizes |= {x.data_ptr(): x.nbytes for x in (*part.buffers(recurse=False), *part.parameters(recurse=False))}
        if isinstance(part, Codes) and isinstance(part.format, Int4):
            sizes[part.codes.data_ptr()] /= 2
    return sum(sizes.values())


def seconds_by_unit(filler: Filler, choices: dict[Unit, str], sample: Sample) -> tuple[dict[Unit, float], float]:
    """In one run of the whole program, whose time is given too."""
    skeleton = filler.skeleton
    module, target = skeleton.assembled(filler.fill(choices)), skeleton.chip.target
    priced = alone(lambda: rows.price(GraphJob(capture(module, *sample), None).commands(target), target))
    by_slot: dict[str, float] = collections.defaultdict(float)
    for row, _ in priced:
        by_slot[row.layer.partition(".")[0]] += row.seconds
    return {unit: sum(by_slot[layer.slot] for layer in unit.layers) for unit in choices}, sum(by_slot.values())
