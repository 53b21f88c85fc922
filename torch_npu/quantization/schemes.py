"""The precisions that a layer can have."""

from typing import Literal, NamedTuple

FLOAT = "float"


class Scheme(NamedTuple):
    weights: Literal["channels", "int8", "int4", "fp8", "mxfp8", "mxfp4"]
    activations: Literal["int8", "int16", "dynamic"] | None
    finer: str | None  # What a layer gets if this loses too much, short of floats.

    @property
    def is_static(self) -> bool:
        return self.activations in ("int8", "int16")


SCHEMES = {
    "int8": Scheme("channels", "int8", "int16"),
    "int16": Scheme("channels", "int16", None),
    "int8-dynamic": Scheme("channels", "dynamic", None),
    "int8-weights": Scheme("int8", None, None),
    "int4-weights": Scheme("int4", None, "int8-weights"),
    "fp8-weights": Scheme("fp8", None, None),
    "mxfp8-weights": Scheme("mxfp8", None, None),
    "mxfp4-weights": Scheme("mxfp4", None, "mxfp8-weights"),
}
CALIBRATORS = ("histogram", "minmax", "percentile")


class Settings(NamedTuple):
    scheme: str
    group_size: int
    skip: list[str]
    calibrator: str | None
    smooth: bool
    correct_bias: bool
    compensate: bool
