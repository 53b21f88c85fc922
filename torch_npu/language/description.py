"""A model as it was read, and what a ``.npu`` file keeps of that. docs/reference/file-format.md has the stored form."""

import base64
import dataclasses
import json
import zlib
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from torch_npu.language import paths
from torch_npu.language.architecture import Architecture

if TYPE_CHECKING:
    import tokenizers

    from torch_npu.language.weights import Weight

VERSION = 1
_MAX_TOKENIZER_BYTES = 256 << 20


@dataclass(frozen=True)
class Text:
    """How text becomes tokens, and back."""

    packed_tokenizer: str
    chat_template: str | None
    special_tokens: dict[str, str]  # For the template, such as `bos_token`.
    stop_tokens: list[int]

    @staticmethod
    def pack(tokenizer: "tokenizers.Tokenizer") -> str:
        return base64.b64encode(zlib.compress(tokenizer.to_str().encode(), 3)).decode()

    def tokenizer(self) -> "tokenizers.Tokenizer":
        paths.require("tokenizers")
        import tokenizers

        try:
            content = zlib.decompressobj().decompress(base64.b64decode(self.packed_tokenizer), _MAX_TOKENIZER_BYTES)
            tokenizer = tokenizers.Tokenizer.from_buffer(content)
        except Exception as error:  # The library raises nothing narrower.
            raise RuntimeError(f"the model's tokenizer cannot be read: {error}") from None
        tokenizer.no_truncation()
        tokenizer.no_padding()
        return tokenizer


@dataclass(frozen=True)
class Description:
    architecture: Architecture
    weights: "dict[str, Weight]"  # By GGUF's names.
    text: Text | None = None
    no_text_reason: str = "it has no tokenizer"
    context: int = 0
    cache: str = "float16"

    @property
    def vocabulary(self) -> int:
        return self.weights["token_embd.weight"].shape[0]

    def to_front_end(self) -> str:
        stored = {
            "version": VERSION,
            "architecture": dataclasses.asdict(self.architecture),
            "weights": {name: [weight.kind, weight.shape] for name, weight in self.weights.items()},
            "text": self.text and dataclasses.asdict(self.text),
            "no_text_reason": self.no_text_reason,
            "context": self.context,
            "cache": self.cache,
        }
        return json.dumps({"language": stored})


def find(entries: list[dict[str, Any]]) -> Description | None:
    """From the entries of a ``.npu`` file, if it is a language model. Its weights have no values."""
    front_end = next((entry["front_end"] for entry in entries if entry["name"] == "prefill"), "")
    if not front_end.startswith('{"language"'):
        return None
    from torch_npu.language.weights import Weight

    try:
        stored = json.loads(front_end)["language"]
        if stored["version"] > VERSION:
            raise RuntimeError("The language model was compiled by a newer torch_npu. Upgrade, or compile it again.")
        return Description(
            Architecture.from_plain(stored["architecture"]),
            {name: Weight(kind, tuple(shape)) for name, (kind, shape) in stored["weights"].items()},
            stored["text"] and Text(**stored["text"]),
            stored["no_text_reason"],
            int(stored["context"]),
            stored["cache"],
        )
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError) as error:
        raise RuntimeError("The file is malformed: the description of its language model cannot be read.") from error
