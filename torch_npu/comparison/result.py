"""The comparison that users hold."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from torch_npu.reporting.entries import Entry
from torch_npu.reporting.source import Source


@dataclass(kw_only=True)
class Divergence(Entry):
    """``node`` and ``op`` are empty if there is no graph, or if Python code around the graphs makes the difference."""

    node: str
    op: str

    def __str__(self) -> str:
        place = Source(self.filename, self.lineno)
        if not self.node:
            return f"diverges outside its graphs{f', at {place}' * bool(self.lineno)}: {self.reason}"
        return f"diverges at {self.node} ({self.op}), {place}: {self.reason}\n    {self.source}".rstrip()


@dataclass
class Comparison:
    """Each is None if that run gives the results of eager mode."""

    compiled: Divergence | None
    exported: Divergence | None

    def __str__(self) -> str:
        return "\n".join(f"The {run} run {found or 'agrees with eager mode.'}" for run, found in vars(self).items())


def compare(
    model: Callable[..., Any],
    args: tuple[object, ...],
    kwargs: Mapping[str, object] | None = None,
    *,
    dynamic_shapes: Any = None,
    rtol: float = 1e-3,
    atol: float = 1e-4,
) -> Comparison:
    """Runs a model eagerly, compiled and exported, and names the first node at which a run leaves eager mode's values.

    Each run has its own copy of the module and the arguments, the same random numbers, and no gradients. What a
    function only refers to is not copied. ``dynamic_shapes`` is as for ``torch.export.export``.
    """
    from torch_npu.comparison import runs, tolerance  # Dynamo takes a second to import.

    if not isinstance(args, tuple):
        raise TypeError(f"args must be a tuple of the model's positional arguments, not a {type(args).__name__}")
    experiment = runs.Experiment(model, args, dict(kwargs or {}), tolerance.Tolerance(rtol, atol))
    return Comparison(experiment.check_compiled(), experiment.check_exported(dynamic_shapes))
