"""Measures what quantisation changed."""

from collections.abc import Mapping
from typing import Any, TypeVar

from torch.fx import Node

from torch_npu._text.progress import progress
from torch_npu.quantization.gauge import Gauge, Score
from torch_npu.quantization.running import Run
from torch_npu.quantization.samples import Sample
from torch_npu.quantization.skeleton import Filling, Skeleton

Key = TypeVar("Key")
_EFFECT_SAMPLES = 4


def measure(
    skeleton: Skeleton, filling: Filling, floats: Filling, samples: list[Sample], gauge: Gauge
) -> tuple[dict[str, float], float]:
    """The error of each slot, against its float twin on the same input, and that of the outputs."""
    plain, scores = Gauge(), []
    local: dict[str, list[Score]] = {x.slot: [] for x in skeleton.layers if x.unit.left_because is None}

    def watch(node: Node, inputs: tuple[Any, ...], result: Any) -> None:
        if node.target in local:
            local[node.target].append(plain.score(result, floats[node.target](*inputs)))

    for sample in progress(samples, "Measuring errors"):
        expected = Run(skeleton, sample).finish(floats)
        scores.append(gauge.score(Run(skeleton, sample).finish(filling, watch), expected))
    return {slot: plain.error(found) for slot, found in local.items()}, gauge.error(scores)


def effects(
    skeleton: Skeleton, changes: Mapping[Key, Filling], floats: Filling, samples: list[Sample], gauge: Gauge
) -> dict[Key, float]:
    """The error of the outputs when each change alone is made to the float program. Only what follows it is run."""
    samples = samples[:: -(-len(samples) // _EFFECT_SAMPLES)]
    scores: dict[Key, list[Score]] = {key: [] for key in changes}

    def trials() -> Any:
        for sample in samples:
            expected, run, waiting = Run(skeleton, sample).finish(floats), Run(skeleton, sample), dict(changes)
            for node in run.steps(floats):
                for key in [
                    key for key, change in waiting.items() if node.op == "call_module" and node.target in change
                ]:
                    yield key, gauge.score(run.fork().finish({**floats, **waiting.pop(key)}), expected)

    for key, score in progress(trials(), "Measuring effects", len(samples) * len(changes)):
        scores[key].append(score)
    return {key: gauge.error(found) for key, found in scores.items()}
