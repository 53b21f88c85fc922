"""Readers of a model's files. Each gives a ``Description``, with GGUF's names and transformers' order within a head."""

import os
from pathlib import Path

from torch_npu.language import paths
from torch_npu.language.description import Description
from torch_npu.language.sources.inventory import checked


def read(source: str | os.PathLike[str], with_content: bool = True) -> Description:
    """Without its content, which is the weights' values and the tokenizer, a folder needs only its configuration."""
    name = os.fsdecode(source)
    try:
        if paths.is_gguf(Path(name)):
            paths.require("gguf", "tokenizers")
            from torch_npu.language.sources import gguf_file

            return checked(gguf_file.read(Path(name), with_content))
        paths.require("gguf", "safetensors", "transformers")
        from torch_npu.language.sources import folder

        return checked(folder.read(name, with_content))
    except ValueError as error:
        raise ValueError(f"{name} cannot be used: {error}") from None
    except (TypeError, LookupError, ArithmeticError) as error:
        raise ValueError(f"{name} cannot be used: a setting is missing or malformed ({error!r})") from error
