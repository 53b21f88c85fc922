"""The frequencies of a rotary encoding, from settings with transformers' names."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from torch_npu.language.architecture import Rotary

Frequencies = npt.NDArray[np.float64]
_SCALINGS = ("default", "dynamic", "linear", "llama3", "longrope", "yarn")


def _blended(plain: Frequencies, factor: float, slowed_share: Frequencies) -> Frequencies:
    share = np.clip(slowed_share, 0, 1)
    return plain * (1 - share + share / factor)


def _llama3(plain: Frequencies, settings: Mapping[str, Any], original: int) -> Frequencies:
    low, high = settings["low_freq_factor"], settings["high_freq_factor"]
    turns = original * plain / (2 * math.pi)
    return _blended(plain, settings["factor"], (high - turns) / max(high - low, 1e-9))


def _yarn(plain: Frequencies, settings: Mapping[str, Any], original: int, factor: float) -> tuple[Frequencies, float]:
    def pair_with(turns: float) -> float:
        return len(plain) * math.log(original / (2 * math.pi * turns)) / math.log(settings["rope_theta"])

    def gain(strength: float) -> float:
        return 1 + 0.1 * strength * math.log(max(factor, 1))

    first, last = pair_with(settings.get("beta_fast") or 32), pair_with(settings.get("beta_slow") or 1)
    if settings.get("truncate", True):
        first, last = math.floor(first), math.ceil(last)
    first, last = max(first, 0), min(last, 2 * len(plain) - 1)
    frequencies = _blended(plain, factor, (np.arange(len(plain)) - first) / (last - first or 0.001))
    above, below = settings.get("mscale"), settings.get("mscale_all_dim")
    return frequencies, gain(above) / gain(below) if above and below else gain(1)


def _divided(plain: Frequencies, factors: Sequence[float]) -> Frequencies:
    if len(factors) != len(plain):
        raise ValueError(f"it has {len(factors)} rotary factors for {len(plain)} frequencies")
    return plain / np.asarray(factors, np.float64)


@np.errstate(all="ignore")  # The architecture refuses what is not finite.
def from_settings(settings: Mapping[str, Any], width: int, trained_context: int) -> Rotary:
    """``width`` elements of a head turn. GGUF may give ``divisors`` in place of a scaling."""
    scaling = settings.get("rope_type", "default")
    if scaling not in _SCALINGS:
        raise ValueError(f"its rotary scaling is {scaling!r:.60}, and these are supported: {', '.join(_SCALINGS)}")
    if width < 2 or width % 2:
        raise ValueError(f"it rotates {width} elements of a head, which is not a number of pairs")
    frequencies = np.float64(settings["rope_theta"]) ** -(np.arange(0, width, 2) / width)
    original = settings.get("original_max_position_embeddings") or trained_context
    factor = settings.get("factor") or trained_context / original
    gain, long_frequencies = 1.0, np.empty(0)
    if "divisors" in settings:
        frequencies = _divided(frequencies, settings["divisors"])
    if scaling == "linear":
        frequencies = frequencies / factor
    elif scaling == "llama3":
        frequencies = _llama3(frequencies, settings, original)
    elif scaling == "yarn":
        frequencies, gain = _yarn(frequencies, settings, original, factor)
    elif scaling == "longrope":
        gain = math.sqrt(1 + math.log(max(factor, 1)) / math.log(original))
        long_frequencies = _divided(frequencies, settings["long_factor"])
        frequencies = _divided(frequencies, settings["short_factor"])
    if scaling in ("yarn", "longrope"):
        gain = settings.get("attention_factor") or gain
    return Rotary(tuple(frequencies.tolist()), gain, tuple(long_frequencies.tolist()), original)
