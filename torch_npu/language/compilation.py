"""Writes a language model as a ``.npu`` file."""

import importlib.metadata
import os

import torch

from torch_npu import npu
from torch_npu._C import compiler as native
from torch_npu._files import drafts
from torch_npu.language import network, settings, sources
from torch_npu.language.description import Description

_MAX_CACHE_BYTES = 64 << 30  # The device's largest allocation.


def write(
    source: str | os.PathLike[str],
    path: str | os.PathLike[str],
    source_map: bool,
    context: int | None,
    weights: object,
    cache: object,
) -> Description:
    kind = None if weights is None else settings.weight_kind(weights, is_to_be_stored=True)
    cache_type = None if cache is None else settings.cache_type(cache)
    if os.path.exists(path) and os.path.exists(source) and os.path.samefile(path, source):
        raise ValueError(f"the model would replace {os.fsdecode(source)}")
    model = settings.applied(sources.read(source), context, kind, cache_type)
    producer = f"torch_npu {importlib.metadata.version('torch-npu-emulator')}, {model.architecture.family}"
    storage = network.Storage()
    with drafts.replacing(path) as draft, torch.no_grad():
        try:
            # Later entries reuse the forms that the first gives the weights, and those for many rows also suit one.
            entries = [
                ("prefill", network.appending(model, storage, None), model.to_front_end()),
                ("decode", network.appending(model, storage, 1), ""),
                ("rewind", network.rewinding(storage), ""),
            ]
            if storage.state_bytes > _MAX_CACHE_BYTES:
                raise ValueError(
                    f"A cache of {model.context:,} tokens takes {storage.state_bytes:,} bytes, which is over the "
                    f"limit of {_MAX_CACHE_BYTES >> 30} GiB. Choose a shorter context."
                )
            native.bake(entries, os.fsencode(draft), npu.current_device(), producer, source_map)
        except native.Refusal as refusal:
            raise RuntimeError(f"{os.fsdecode(source)} cannot be compiled: {refusal}") from None
    return model
