"""MetaSchedule's evolutionary search over tilings, with the timing model as its measure."""

import dataclasses
import math
from typing import Any

import numpy as np
import tvm
from tvm.ir.utils import derived_object
from tvm.s_tir import meta_schedule

from torch_npu.compat import private_tvm
from torch_npu.tvm.tiles.layer import Layer, TileProgram
from torch_npu.tvm.tiles.scheduling import BUFFERED, Tiling

_BATCH = 8
_POPULATION = 64
_NEIGHBOURS = 3
_SMALL = 8
_MAX_PASSES = 4096
_CHOICES = [f"npu.{name}" for name in ("rows", "columns", "depth", "rows_outermost", *BUFFERED)]


@dataclasses.dataclass(frozen=True)
class Found:
    tiling: Tiling
    program: TileProgram
    trials: list[tuple[Tiling, float]]  # All that were measured, in order, with their modelled seconds.


def _extents(size: int, least: int) -> list[int]:
    """Its divisors. Those too small to fill an array are all poor, so only the largest of them is kept."""
    divisors = [extent for extent in range(least, size + 1) if size % extent == 0]
    return [x for x in divisors if x < _SMALL][-1:] + [x for x in divisors if x >= _SMALL]


def _tiling_of(module: tvm.IRModule) -> Tiling:
    notes = module["main"].body.block.annotations
    rows, columns, depth, rows_outermost, *doubles = (int(notes[name]) for name in _CHOICES)
    return Tiling(
        rows, columns, depth, bool(rows_outermost), tuple(x for x, y in zip(BUFFERED, doubles, strict=True) if y)
    )


def _simplest(tiling: Tiling, sizes: tuple[int, int, int]) -> Tiling:
    """Without the choices that change nothing: a second buffer for a fixed box, or the order of one loop."""
    rows, columns, depth = (tile < size for tile, size in zip(dataclasses.astuple(tiling), sizes, strict=False))
    changes = {"x": rows or depth, "weight": columns or depth, "y": rows or columns}
    double = tuple(name for name in tiling.double if changes[name])
    return dataclasses.replace(tiling, rows_outermost=tiling.rows_outermost or not (rows and columns), double=double)


def _may_fit(tiling: Tiling, layer: Layer) -> bool:
    rows, columns, depth = tiling.rows, tiling.columns, tiling.depth
    sizes = {"x": rows * depth, "weight": columns * (depth + 8), "y": rows * columns}
    size_bytes = sum(size * (1 + (name in tiling.double)) for name, size in sizes.items())
    size_bytes += 4 * rows * columns * (depth < layer.sizes[2])
    return size_bytes <= layer.sram_bytes and math.prod(layer.sizes) <= _MAX_PASSES * rows * columns * depth


@derived_object
class _Fits(meta_schedule.postproc.PyPostproc):
    """Spares the budget the tilings that are far too small or too large."""

    def __init__(self, layer: Layer) -> None:
        self.layer = layer

    def _initialize_with_tune_context(self, context: Any) -> None:
        pass

    def apply(self, schedule: tvm.s_tir.Schedule) -> bool:
        return _may_fit(_simplest(_tiling_of(schedule.mod), self.layer.sizes), self.layer)

    def clone(self) -> Any:
        return _Fits(self.layer)


@derived_object
class _Neighbours(meta_schedule.cost_model.PyCostModel):
    """Guesses a tiling's speed from the nearest that were measured. One that was measured is of no more interest."""

    def __init__(self, layer: Layer, measured: dict[Tiling, TileProgram]) -> None:
        self.layer, self.measured = layer, measured

    def predict(self, context: Any, candidates: list[meta_schedule.MeasureCandidate]) -> Any:
        tilings = [_simplest(_tiling_of(candidate.sch.mod), self.layer.sizes) for candidate in candidates]
        if not self.measured:
            return np.ones(len(tilings))
        seconds = np.array([program.seconds for program in self.measured.values()])
        known = np.array([_features(tiling) for tiling in self.measured])
        distances = np.abs(np.array([_features(tiling) for tiling in tilings])[:, None] - known).sum(-1).round(6)
        nearest = np.argsort(distances, kind="stable")[:, :_NEIGHBOURS]
        weights = 1 / (np.take_along_axis(distances, nearest, 1) + 0.1) ** 2
        speeds = ((seconds.min() / seconds)[nearest] * weights).sum(1) / weights.sum(1)
        return np.where([tiling in self.measured for tiling in tilings], 1e-3, speeds.round(9))


def _features(tiling: Tiling) -> list[float]:
    sizes = map(math.log2, (tiling.rows, tiling.columns, tiling.depth))
    return [*sizes, tiling.rows_outermost, *(name in tiling.double for name in BUFFERED)]


def _context(layer: Layer, seed: int) -> meta_schedule.TuneContext:
    rows, columns, depth = layer.sizes
    options = [_extents(rows, 1), _extents(columns, 2), _extents(depth, 2), *[[0, 1]] * (1 + len(BUFFERED))]

    def sample(schedule: tvm.s_tir.Schedule) -> None:
        """A candidate holds only its choices. It is scheduled if it is measured, as its intrinsics depend on them."""
        root = schedule.get_sblock("root")
        for name, x in zip(_CHOICES, options, strict=True):
            schedule.annotate(root, name, schedule.sample_categorical(x, [1 / len(x)] * len(x)) if len(x) > 1 else x[0])

    space = meta_schedule.space_generator.ScheduleFn(sample, [], [_Fits(layer)], {_ChangeOne(): 1.0})
    strategy = meta_schedule.search_strategy.EvolutionarySearch(
        population_size=_POPULATION, init_min_unmeasured=_BATCH, max_fail_count=50, genetic_num_iters=3
    )
    return private_tvm.tune_context(layer.function, space, strategy, layer.key, seed + 1)  # TVM takes no seed of 0.


@derived_object
class _ChangeOne(meta_schedule.mutator.PyMutator):
    """Moves one or two of the choices to a neighbouring option."""

    def _initialize_with_tune_context(self, context: Any) -> None:
        self.random = np.random.RandomState(int(context.rand_state) % (1 << 32))

    def apply(self, trace: Any, *_: object) -> Any:
        sampled = [step for step in trace.insts if step.kind.name == "SampleCategorical"]
        for index in self.random.choice(len(sampled), self.random.randint(1, 3), replace=False):
            step = sampled[index]
            now = int(trace.decisions[step])
            others = [x for x in (now - 1, now + 1) if 0 <= x < len(step.attrs[0])]
            trace = trace.with_decision(step, int(self.random.choice(others)), remove_postproc=True)
        return trace

    def clone(self) -> Any:
        return _ChangeOne()


def search(layer: Layer, *, trials: int = 128, seed: int = 0) -> Found:
    """Measures at most ``trials`` tilings. The same layer's key, target, trials and seed give the same result."""
    if not isinstance(layer, Layer):
        raise TypeError(f"Expected a layer from legalize, not a {type(layer).__name__}.")
    if type(trials) is not int or trials < 1 or type(seed) is not int or not 0 <= seed < 1 << 30:
        raise ValueError(
            f"trials must be a positive integer, and seed one from 0 to 2**30, not {trials!r} and {seed!r}."
        )
    measured: dict[Tiling, TileProgram] = {}
    context, database = _context(layer, seed), meta_schedule.database.MemoryDatabase()
    context.pre_tuning(4 * trials, _BATCH, database=database, cost_model=_Neighbours(layer, measured))
    workload = database.commit_workload(context.mod)
    while len(measured) < trials and (candidates := context.generate_measure_candidates()):
        results = []
        for candidate in candidates:
            tiling = _simplest(_tiling_of(candidate.sch.mod), layer.sizes)
            if tiling not in measured:
                if len(measured) == trials:
                    break
                measured[tiling] = layer.lower(layer.schedule(tiling))
            seconds = [measured[tiling].seconds]
            results.append(meta_schedule.runner.RunnerResult(seconds, None))
            database.commit_tuning_record(meta_schedule.database.TuningRecord(candidate.sch.trace, workload, seconds))
        context.notify_runner_results(candidates[: len(results)], results)
    context.post_tuning()
    if not measured:
        raise ValueError(
            f"No tiling of {layer.key} was found to fit {layer.sram_bytes:,} bytes in {_MAX_PASSES:,} passes."
        )
    best = min(measured, key=lambda tiling: measured[tiling].seconds)
    return Found(best, measured[best], [(tiling, program.seconds) for tiling, program in measured.items()])
