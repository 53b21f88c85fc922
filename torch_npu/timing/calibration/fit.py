"""Fits keys of a target to measurements, and finds the error on models that the fit has not seen."""

import json
import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from torch_npu._C import timing
from torch_npu.timing import rows, targets
from torch_npu.timing.calibration.table import Measurement
from torch_npu.timing.jobs import Commands

MAX_KEYS = 8
MAX_FOLDS = 20
# With fewer, the errors say too little for an interval.
FEWEST_MODELS = 5
# An error counts by its square up to about this share, and then by its size, so that one bad row does not rule.
_KNEE = 0.05
# How much moving a key from its start by a factor of e costs, as an error. It holds still the keys that no row tests.
_PULL = 0.02
_LEAP = math.log(100)
_OUTLYING = 3
_POOR = 0.5


class _Range(NamedTuple):
    least: float
    usual: float  # The start, if the base has the key switched off.
    most: float


_DTYPES = ("int8", "float16", "bfloat16", "float32")
KEYS = {
    "launch_seconds": _Range(1e-9, 1e-4, 1),
    "staging_bytes_per_second": _Range(1e6, 2e9, 1e13),
    "instruction_cycles": _Range(1, 100, 1e8),
    "matrix.efficiency": _Range(0.01, 0.7, 1),
    "matrix.depthwise_rate": _Range(0.01, 1, 4096),
    "vector.efficiency": _Range(0.001, 0.7, 1),
    "vector.function_cycles": _Range(1, 4, 1e4),
    "vector.requantize_cycles": _Range(0.01, 4, 1e4),
    "sram.contention": _Range(0.001, 0.3, 1),
    "sram.bytes_per_cycle": _Range(1, 512, 1e7),
    "dram.bytes_per_second": _Range(1e6, 1e10, 1e14),
    "dram.latency_seconds": _Range(1e-9, 1e-7, 1),
    "energy.leakage_watts": _Range(1e-6, 0.5, 1e4),
    "energy.vector_op_picojoules": _Range(1e-3, 0.25, 1e5),
    "energy.sram_byte_picojoules": _Range(1e-3, 2, 1e5),
    "energy.dram_byte_picojoules": _Range(1e-3, 60, 1e5),
    **{f"matrix.rates.{dtype}": _Range(0.01, 1, 64) for dtype in _DTYPES},
    **{f"energy.multiply_add_picojoules.{dtype}": _Range(1e-3, 0.5, 1e5) for dtype in _DTYPES},
}
_USUAL_KEYS = ("launch_seconds", "matrix.efficiency", "dram.bytes_per_second", "vector.efficiency")


@dataclass(frozen=True)
class Case:
    measurement: Measurement
    commands: Commands


class Errors(NamedTuple):
    """Each is the modelled figure over the measured one, by case. That of an energy that was not measured is None."""

    time: list[float]
    energy: list[float | None]


@dataclass(frozen=True)
class Calibration:
    cases: Sequence[Case]
    start: dict[str, float]
    values: dict[str, float]
    before: Errors
    fitted: Errors
    unseen: Errors  # Of each case, under a fit that left out every row of its model.
    refits: list[dict[str, float]]  # The values of each such fit.

    def ratios(self, errors: Errors) -> dict[str, list[float]]:
        energies = [ratio for ratio in errors.energy if ratio is not None]
        return {"time": errors.time} | ({"energy": energies} if energies else {})

    def factors(self) -> dict[str, float]:
        """For a target's ``error``."""
        models = {
            "time": {case.measurement.model for case in self.cases},
            "energy": {case.measurement.model for case in self.cases if case.measurement.joules},
        }
        found = self.ratios(self.unseen).items()
        return {f"{kind}_factor": factor(ratios) for kind, ratios in found if len(models[kind]) >= FEWEST_MODELS}

    def doubts(self) -> list[str]:
        """Signs that the table is wrong, or that the base is unlike the chip."""
        found = [
            f"line {case.measurement.line}: even fitted, its {kind} is modelled at {ratio:.2g} times the measurement. "
            "Check the row and its unit."
            for kind, ratios in self.fitted._asdict().items()
            for case, ratio in zip(self.cases, ratios, strict=True)
            if ratio and not 1 / _OUTLYING < ratio < _OUTLYING
        ]
        return found + [
            f"Cross-validated, {kind} is off by over {_POOR:.0%}. Try other keys, or a base that is more like the chip."
            for kind, ratios in self.ratios(self.unseen).items()
            if mean_error(ratios) > _POOR
        ]


def mean_error(ratios: Sequence[float]) -> float:
    return statistics.fmean(abs(ratio - 1) for ratio in ratios)


def worst_error(ratios: Sequence[float]) -> float:
    return max(abs(ratio - 1) for ratio in ratios)


def factor(ratios: Sequence[float]) -> float:
    """One that a further case should be within 9 times in 10, by its rank among these. Of under 19, it is the worst."""
    ranked = sorted(max(ratio, 1 / ratio) for ratio in ratios)
    return math.ceil(100 * ranked[min(math.ceil(0.9 * (len(ranked) + 1)), len(ranked)) - 1]) / 100


def usual_keys(measurements: Sequence[Measurement]) -> list[str]:
    """Fewer for a short table."""
    keys = list(_USUAL_KEYS[: max(len({each.model for each in measurements}) - 2, 1)])
    return keys + ["energy.leakage_watts"] * (len({each.model for each in measurements if each.joules}) > 1)


def check(measurements: Sequence[Measurement], keys: Sequence[str]) -> None:
    if unknown := [key for key in keys if key not in KEYS]:
        raise ValueError(f"{unknown[0]!r} cannot be fitted. These can: {', '.join(KEYS)}")
    if len(keys) > MAX_KEYS:
        raise ValueError(f"at most {MAX_KEYS} keys can be fitted, not {len(keys)}")
    if len({each.model for each in measurements}) < 2:
        raise ValueError("a fit is checked on a model that it has not seen, so it needs at least two")
    energies = sum(each.joules is not None for each in measurements)
    of_energy = sum(key.startswith("energy.") for key in keys)
    for kind, count, wanted in (("time", len(measurements), len(keys) - of_energy), ("energy", energies, of_energy)):
        if wanted and count <= wanted:
            raise ValueError(f"fitting {wanted} key(s) of {kind} needs more than {count} measurement(s) of it")


class _Fitter:
    def __init__(self, base: timing.Target, keys: Sequence[str], counts_dram: bool) -> None:
        self._base, self._counts_dram = base, counts_dram
        self.start = {}
        for key in keys:
            value: Any = json.loads(base.json)
            for name in key.split("."):
                value = value.get(name, 1 if name == "efficiency" else 0)
            least, usual, most = KEYS[key]
            self.start[key] = float(min(max(value or usual, least), most))

    def errors(self, cases: Sequence[Case], values: Mapping[str, float]) -> Errors:
        chips: dict[float | None, timing.Target] = {}
        found = Errors([], [])
        for case in cases:
            clock_hz, measured_joules = case.measurement.clock_hz, case.measurement.joules
            if clock_hz not in chips:
                chips[clock_hz] = targets.changed(self._base, {**values, "clock_hz": clock_hz or self._base.clock_hz})
            seconds, joules, dram_bytes = rows.totals(case.commands, chips[clock_hz])
            joules -= 0 if self._counts_dram else dram_bytes * self._base.dram_byte_joules
            found.time.append(seconds / case.measurement.seconds)
            found.energy.append(measured_joules and joules / measured_joules)
        return found

    def fit(self, cases: Sequence[Case]) -> dict[str, float]:
        """Time comes first, so that rough energies do not bend it."""
        values: dict[str, float] = {}
        for is_energy in (False, True):
            if keys := [key for key in self.start if key.startswith("energy.") == is_energy]:
                values |= self._fit_keys(cases, keys, values, is_energy)
        return {key: values[key] for key in self.start}

    def _fit_keys(
        self, cases: Sequence[Case], keys: list[str], settled: dict[str, float], is_energy: bool
    ) -> dict[str, float]:
        try:
            from scipy.optimize import least_squares
        except ImportError:
            raise RuntimeError("Calibration needs SciPy: pip install scipy") from None

        start = np.array([self.start[key] for key in keys])
        least, _, most = np.array([KEYS[key] for key in keys]).T

        # The solver sizes its first step by where it starts, so that is not at zero.
        def values_at(point: Any) -> dict[str, float]:
            return dict(zip(keys, np.clip(start * np.exp(point - 1), least, most).tolist(), strict=True))

        def residuals(point: Any) -> Any:
            errors = self.errors(cases, settled | values_at(point))
            ratios = [ratio for ratio in (errors.energy if is_energy else errors.time) if ratio is not None]
            return np.concatenate([np.log(np.maximum(ratios, 1e-12)), _PULL * (point - 1)])

        bounds = np.log(least / start) + 1, np.log(most / start) + 1
        settings = {"loss": "soft_l1", "f_scale": _KNEE, "diff_step": 1e-3, "ftol": 1e-4, "max_nfev": 60}
        starts = [np.ones(len(keys))]
        if is_energy and len(keys) > 1:  # A term of a sum that starts far too small has no slope to follow.
            starts += [np.minimum(1 + _LEAP * one_key, bounds[1]) for one_key in np.eye(len(keys))]
        point = min((least_squares(residuals, x, bounds=bounds, **settings) for x in starts), key=lambda x: x.cost).x
        return {key: float(f"{value:.3g}") for key, value in values_at(point).items()}


def calibrate(cases: Sequence[Case], base: timing.Target, keys: Sequence[str], counts_dram: bool = True) -> Calibration:
    """Without ``counts_dram``, the measured energies are those of the chip alone."""
    check([case.measurement for case in cases], keys)
    fitter = _Fitter(base, keys, counts_dram)
    before = fitter.errors(cases, {})
    models = sorted({case.measurement.model for case in cases})
    folds = [models.index(case.measurement.model) % MAX_FOLDS for case in cases]
    refits = [
        fitter.fit([case for case, own in zip(cases, folds, strict=True) if own != fold])
        for fold in range(max(folds) + 1)
    ]
    by_fold = [fitter.errors(cases, values) for values in refits]
    unseen = Errors(
        [by_fold[fold].time[index] for index, fold in enumerate(folds)],
        [by_fold[fold].energy[index] for index, fold in enumerate(folds)],
    )
    values = fitter.fit(cases)
    return Calibration(cases, fitter.start, values, before, fitter.errors(cases, values), unseen, refits)


def calibrated_target(base: timing.Target, found: Calibration, name: str, table_name: str) -> dict[str, Any]:
    """With every key, so that it does not change with its base."""
    errors = ", and ".join(
        f"{kind} is off by {mean_error(ratios):.0%} on average and {worst_error(ratios):.0%} at worst"
        for kind, ratios in found.ratios(found.unseen).items()
    )
    notes = {
        "name": name,
        "description": f"{base.name}, calibrated.",
        "source": f"The figures of {base.name}, but for the calibrated keys, which are fitted to {table_name}.",
        "validation": f"Fitted to {len(found.cases)} measurements. On models left out of the fit, {errors}.",
        "calibrated": list(found.values),
        "error": found.factors(),
    }
    clock_hz, *other_clocks = {case.measurement.clock_hz or base.clock_hz for case in found.cases}
    clock = {} if other_clocks else {"clock_hz": clock_hz}
    return targets.sealed(targets.changed(base, {**clock, **found.values, **notes}))
