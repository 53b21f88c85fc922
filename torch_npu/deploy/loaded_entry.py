"""One entry of a loaded model, as a Python callable."""

import json
from typing import Any

import torch

from torch_npu._C import deploy
from torch_npu.compat.private_torch import pytree
from torch_npu.deploy import nesting, structure
from torch_npu.deploy.dtypes import DTYPES, NAMES
from torch_npu.deploy.overlap import first_overlap


def _flat_structure(signature: dict[str, Any]) -> dict[str, Any]:
    """For an entry that PyTorch did not export: an argument for each input, and one output or else a tuple."""
    count = len(signature["outputs"])
    return {
        "arguments": [each["name"] for each in signature["inputs"]],
        "constants": {},
        "leaves": [("tensor", index) for index in range(count)],
        "tree": nesting.dumps(pytree.tree_structure(0 if count == 1 else (0,) * count)),
    }


class LoadedEntry:
    """Takes the arguments that its program was exported with. It tracks no gradients."""

    def __init__(self, model: deploy.Model, index: int, signature: dict[str, Any], device: torch.device) -> None:
        self._model, self._index, self._device = model, index, device
        self._inputs = signature["inputs"]
        self._names = [each["name"] for each in self._inputs]
        self._structure = json.loads(signature["front_end"] or "{}").get("torch") or _flat_structure(signature)
        self._outputs = nesting.OutputNesting(self._structure)
        is_flat = self._structure["arguments"] == self._names and not self._structure["constants"]
        self._plain_types = [torch.Tensor] * len(self._names) if is_flat else None

    def __call__(self, /, *args: object, **kwargs: object) -> Any:
        """The outputs are on the NPU if any input is, and otherwise on the CPU."""
        if torch.jit.is_tracing():
            raise RuntimeError("torch.jit.trace cannot record a .npu model, and would take its results for constants.")
        given = self._inputs_among(args, kwargs)
        sent = [self._send(tensor, declared, given) for tensor, declared in zip(given, self._inputs, strict=True)]
        if pair := first_overlap([(x["name"], y, x["is_written"]) for x, y in zip(self._inputs, given, strict=True)]):
            raise ValueError(f"input {pair[0]!r} is written, and overlaps input {pair[1]!r}. Pass a clone of one.")
        outputs = self._model.run(sent, self._index)
        for tensor, copy, declared in zip(given, sent, self._inputs, strict=True):
            if declared["is_written"]:
                self._write_back(tensor, copy)
        return self._outputs.nest([output.cpu() for output in outputs] if all(x.is_cpu for x in given) else outputs)

    def _inputs_among(self, args: tuple[Any, ...], kwargs: dict[str, object]) -> list[torch.Tensor]:
        # Matching by name would take most of a small model's time.
        if not kwargs and [*map(type, args)] == self._plain_types:
            return list(args)
        leaves = structure.leaves_by_path(self._structure["arguments"], args, kwargs)
        return structure.select_inputs(self._structure, self._names, leaves)

    def _send(self, tensor: torch.Tensor, declared: dict[str, Any], given: list[torch.Tensor]) -> torch.Tensor:
        name = declared["name"]
        if tensor.dtype not in NAMES:
            raise ValueError(
                f"input {name!r} has dtype {tensor.dtype}, but must have dtype {DTYPES[declared['dtype']]}"
            )
        if not (tensor.is_cpu or tensor.device == self._device) or tensor.layout != torch.strided:
            raise ValueError(f"input {name!r} must be a strided tensor on the CPU or on {self._device}")
        sent = tensor.detach().resolve_neg().contiguous().to(self._device)
        if declared["is_written"] and not tensor.is_cpu:
            storage = tensor.untyped_storage().data_ptr()
            if sum(other.untyped_storage().data_ptr() == storage for other in given) > 1:
                return sent.clone()
        return sent

    @staticmethod
    def _write_back(tensor: torch.Tensor, copy: torch.Tensor) -> None:
        if copy.data_ptr() == tensor.data_ptr():
            torch.autograd.graph.increment_version(tensor)
        else:
            tensor.detach().copy_(copy)
