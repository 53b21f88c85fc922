"""How far a modelled total may be from a measured one, by its target's validation."""

from torch_npu._C import timing
from torch_npu._text.units import with_unit
from torch_npu.timing import targets

Interval = tuple[float, float] | None
NOT_VALIDATED = "not validated"


def of(target: timing.Target, seconds: float, joules: float) -> tuple[Interval, Interval]:
    factors = targets.error_factors(target)

    def around(value: float, key: str) -> Interval:
        return (value / factors[key], value * factors[key]) if key in factors else None

    return around(seconds, "time_factor"), around(joules, "energy_factor")


def as_text(interval: Interval, unit: str) -> str:
    return " to ".join(with_unit(float(f"{end:.2g}"), unit) for end in interval) if interval else NOT_VALIDATED


def sentence(time: Interval, energy: Interval) -> str:
    return f"Likely time: {as_text(time, 's')}. Likely energy: {as_text(energy, 'J')}."


def as_fields(time: Interval, energy: Interval, prefix: str = "") -> dict[str, object]:
    """For a table, whose cells say so where there is no interval."""
    return {
        f"{prefix}{name}_{side}": end
        for name, interval in (("seconds", time), ("joules", energy))
        for side, end in zip(("low", "high"), interval or (NOT_VALIDATED,) * 2, strict=True)
    }
