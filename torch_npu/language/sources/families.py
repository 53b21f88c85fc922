"""What tells the families apart, beyond their settings and the weights that they have."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Family:
    activation: str = "silu"  # For GGUF, which does not say.
    has_layer_norms: bool = False
    is_parallel: bool = False
    has_learned_positions: bool = False
    scales_embeddings: bool = False  # By the square root of their width.
    # In transformers:
    norms_add_one: bool = False
    stores_transposed: bool = False
    caps_scores: bool = False
    rotates_a_share: bool = False  # Of each head, if its settings give one.
    # In GGUF:
    rotates_neighbours: bool = False  # And not the halves of a head.
    unrotated_period: int = 0  # The last of each run of this many layers has no rotary encoding.
    global_period: int = 0  # The same for a sliding window.
    local_base: float | None = None  # If the layers with a window have a rotary encoding of their own.
    wide_score_layers: int = 0  # The model of this many layers scales scores by `width / heads`.


_LLAMA = Family(rotates_neighbours=True)
_GEMMA = Family("gelu_tanh", scales_embeddings=True, norms_add_one=True)

BY_GGUF_NAME = {
    "llama": _LLAMA,
    "smollm3": replace(_LLAMA, unrotated_period=4),
    "qwen2": Family(),
    "qwen3": Family(),
    "gemma": _GEMMA,
    "gemma2": replace(_GEMMA, caps_scores=True, global_period=2, wide_score_layers=46),
    "gemma3": replace(_GEMMA, global_period=6, local_base=10_000, wide_score_layers=62),
    "phi2": Family("gelu_tanh", has_layer_norms=True, is_parallel=True, rotates_a_share=True),
    "phi3": Family(rotates_a_share=True),
    "gpt2": Family("gelu_tanh", has_layer_norms=True, has_learned_positions=True, stores_transposed=True),
}
BY_MODEL_TYPE = {name: family for name, family in BY_GGUF_NAME.items() if name != "phi2"} | {
    "mistral": _LLAMA,
    "gemma3_text": BY_GGUF_NAME["gemma3"],
    "phi": BY_GGUF_NAME["phi2"],
}


def find(name: object, families: dict[str, Family]) -> Family:
    if not isinstance(name, str) or name not in families:
        raise ValueError(f"its architecture is {name!r:.60}, and these are supported: {', '.join(sorted(families))}")
    return families[name]
