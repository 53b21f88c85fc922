"""All that a decoder is, apart from its weights. Which of those it has decides the rest, such as biases and gates."""

import math
from dataclasses import dataclass
from typing import Any

MAX_LAYERS = 1024
MAX_SIZE = 1 << 24


def checked_size(what: str, size: object, most: int = MAX_SIZE) -> int:
    if not isinstance(size, int) or isinstance(size, bool) or not 1 <= size <= most:
        raise ValueError(f"{what} must be a whole number from 1 to {most:,}, but is {size!r:.60}")
    return size


@dataclass(frozen=True)
class Rotary:
    """Element ``i`` of a head turns with element ``i + len(frequencies)``, by the position times that frequency."""

    frequencies: tuple[float, ...]
    gain: float = 1.0
    # For a context of over `long_after` tokens.
    long_frequencies: tuple[float, ...] = ()
    long_after: int = 0


@dataclass(frozen=True)
class Layer:
    score_scale: float
    window: int  # How many tokens a query sees, itself included. 0 is all of them.
    rotary: int | None  # Among the architecture's.


@dataclass(frozen=True)
class Architecture:
    family: str
    width: int
    heads: int
    key_heads: int
    head_width: int
    trained_context: int
    epsilon: float
    activation: str
    layers: tuple[Layer, ...]
    rotaries: tuple[Rotary, ...]
    has_layer_norms: bool = False  # And not RMS norms.
    is_parallel: bool = False  # The attention and the feed-forward network read the same norm.
    is_gated: bool = True
    embedding_scale: float = 1.0
    score_cap: float = 0.0
    logit_cap: float = 0.0
    ends_at_trained_context: bool = False  # Later positions have no encoding.

    def __post_init__(self) -> None:
        if self.heads % self.key_heads:
            raise ValueError(f"its {self.heads} heads cannot share {self.key_heads} key heads evenly")
        if any(2 * len(rotary.frequencies) > self.head_width for rotary in self.rotaries):
            raise ValueError(f"it rotates more than the {self.head_width} elements of a head")
        numbers = [self.epsilon, self.score_cap, self.logit_cap, *(layer.score_scale for layer in self.layers)]
        numbers += [x for each in self.rotaries for x in (each.gain, *each.frequencies, *each.long_frequencies)]
        if not all(math.isfinite(number) and number >= 0 for number in numbers):
            raise ValueError("its epsilon, a cap, a scale or a rotary frequency is negative or not finite")

    @classmethod
    def from_plain(cls, fields: dict[str, Any]) -> "Architecture":
        """The inverse of ``dataclasses.asdict``."""
        layers = tuple(Layer(**layer) for layer in fields["layers"])
        fields = fields | {"layers": layers, "rotaries": tuple(Rotary(**each) for each in fields["rotaries"])}
        return cls(**fields)
