"""The choices that are made when a model is compiled: its context, and the types of its weights and its cache."""

import dataclasses
import warnings

import torch

from torch_npu.language.architecture import checked_size
from torch_npu.language.blocks import FORMATS
from torch_npu.language.description import Description
from torch_npu.language.weights import KINDS, Weight

DEFAULT_CONTEXT = 4096
MAX_CONTEXT = 1 << 20
CACHES = {"float16": torch.float16, "int8": torch.int8, "float32": torch.float32}
_FLOAT_NAMES = {"FLOAT32": "F32", "FP32": "F32", "FLOAT16": "F16", "FP16": "F16", "HALF": "F16", "BFLOAT16": "BF16"}
_SPELLINGS = {kind: kind for kind in KINDS} | _FLOAT_NAMES | {"INT8": "Q8_0", "INT4": "Q4_0"}
WEIGHT_NAMES = "float32, float16, bfloat16, int8 (q8_0), int4 (q4_0), q4_1, q5_0, q5_1 or mxfp4"


def _spelled(name: object) -> str | None:
    return _SPELLINGS.get(str(name).strip().removeprefix("torch.").upper().replace("-", "_"))


def weight_kind(name: object, is_to_be_stored: bool) -> str:
    kind = _spelled(name)
    if kind is None:
        priced = "" if is_to_be_stored else " An estimate also takes q2_k to q6_k, but a mixture only from a GGUF file."
        raise ValueError(f"The weights can be {WEIGHT_NAMES}, but not {name!r}.{priced}")
    if kind.endswith("_K") and is_to_be_stored:
        raise ValueError(f"Weights of {kind} can only come from a GGUF file that has them. Use {WEIGHT_NAMES}.")
    return kind


def cache_type(name: object) -> str:
    found = {"F16": "float16", "Q8_0": "int8", "F32": "float32"}.get(_spelled(name) or "")
    if found is None:
        raise ValueError(f"The cache can be {', '.join(CACHES)}, but not {name!r}.")
    return found


def _is_multiplied(name: str, weight: Weight) -> bool:
    return len(weight.shape) == 2 and name != "position_embd.weight"


def _as_kind(name: str, weight: Weight, kind: str) -> Weight:
    if not _is_multiplied(name, weight):
        return weight
    # Rounding these two to fewer bits costs the most accuracy.
    if kind in FORMATS and name in ("token_embd.weight", "output.weight"):
        kind = "Q8_0"
    fitting = (each for each in (kind, "Q8_0") if each not in FORMATS or weight.shape[1] % FORMATS[each].depth == 0)
    return weight.converted(next(fitting, "F16"), name)


def applied(model: Description, context: int | None, kind: str | None, cache: str | None) -> Description:
    """What is not given stays as the model has it, or else gets its default."""
    weights = {name: _as_kind(name, each, kind) for name, each in model.weights.items()} if kind else model.weights
    trained = model.architecture.trained_context
    if context is None:
        context = model.context or min(trained, DEFAULT_CONTEXT)
    elif checked_size("the context", context, MAX_CONTEXT) > trained:
        if model.architecture.ends_at_trained_context:
            raise ValueError(f"the model encodes {trained:,} positions, so its context cannot be {context:,}")
        warnings.warn(
            f"The model was trained on {trained:,} tokens, and its text may be poor past those.", stacklevel=2
        )
    if cache is None:
        is_exact = all(weight.kind == "F32" for name, weight in weights.items() if _is_multiplied(name, weight))
        cache = model.cache if model.context else "float32" if is_exact else "float16"
    return dataclasses.replace(model, weights=weights, context=context, cache=cache)
