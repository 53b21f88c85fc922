"""A ``.npu`` file that holds a language model, on a device."""

import functools
import operator
import threading
from typing import TYPE_CHECKING, Any

import torch

from torch_npu.deploy.loaded import LoadedModel
from torch_npu.language.description import Description

if TYPE_CHECKING:
    import tokenizers

# A longer prompt is given in pieces, which bounds the memory that it takes and gives the same bits.
PIECE_TOKENS = 512


class LoadedLanguageModel(LoadedModel):
    """Call it with tokens of the shape ``[1, n]``. It appends them to its cache, and gives the logits after the last.

    ``context`` is how many tokens the cache can hold, and ``vocabulary`` how many different ones there are.
    """

    def __init__(self, loaded: LoadedModel, description: Description) -> None:
        vars(self).update(vars(loaded))
        self._description, self._lock = description, threading.RLock()
        self._device = self["decode"]._device
        self.context, self.vocabulary = description.context, description.vocabulary

    @property
    def length(self) -> int:
        """How many tokens the cache holds."""
        return self._keep(self.context)

    @functools.cached_property
    def tokenizer(self) -> "tokenizers.Tokenizer":
        """The model's own, from the file."""
        if self._description.text is None:
            raise RuntimeError(f"The model takes only token IDs, because {self._description.no_text_reason}.")
        return self._description.text.tokenizer()

    def __call__(self, tokens: torch.Tensor, /) -> Any:  # type: ignore[override]
        """The logits are on the NPU if the tokens are. A call that is refused changes nothing."""
        if not isinstance(tokens, torch.Tensor) or tokens.dtype not in (torch.int64, torch.int32):
            kind = tokens.dtype if isinstance(tokens, torch.Tensor) else type(tokens).__name__
            raise TypeError(f"The tokens must be a tensor of int64 or int32, not {kind}.")
        if tokens.dim() != 2 or tokens.shape[0] != 1 or tokens.shape[1] == 0:
            raise ValueError(f"The tokens must have the shape [1, n], with n from 1 up, not {list(tokens.shape)}.")
        ids = tokens.tolist()[0]
        if min(ids) < 0 or max(ids) >= self.vocabulary:
            stray = next(token for token in ids if not 0 <= token < self.vocabulary)
            raise ValueError(f"Token {stray} is outside the vocabulary, which is from 0 to {self.vocabulary - 1}.")
        with self._lock:
            if (length := self.length) + len(ids) > self.context:
                raise ValueError(
                    f"The context is full: it holds {length:,} of its {self.context:,} tokens, and has no room for "
                    f"{len(ids):,} more. Call reset() or rewind(), or compile the model with a longer context."
                )
            for start in range(0, len(ids), PIECE_TOKENS):
                piece = ids[start : start + PIECE_TOKENS]
                logits = self._run("decode" if len(piece) == 1 else "prefill", [piece])
        return logits.cpu() if tokens.is_cpu else logits

    def rewind(self, length: int) -> None:
        """Forgets all but the first ``length`` tokens."""
        with self._lock:
            held = self.length
            if not 0 <= operator.index(length) <= held:
                raise ValueError(f"The cache holds {held:,} tokens, so it cannot be rewound to {length:,}.")
            self._keep(length)

    def reset(self, seed: int = 0) -> None:
        """Empties the cache. The model draws no random numbers, so ``seed`` has no effect."""
        self._keep(0)

    def _keep(self, most: int) -> int:
        with self._lock:
            return int(self._run("rewind", [most]).item())

    def _run(self, entry: str, numbers: list[Any]) -> torch.Tensor:
        given = torch.tensor(numbers, dtype=torch.int64, device="cpu").to(self._device)
        return self._model.run([given], self[entry]._index)[0]
