"""How a model's callers nest its inputs and outputs. The file keeps this as JSON, and the device never reads it."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from torch_npu.compat.private_torch import pytree


def leaves_by_path(names: Sequence[str], args: Sequence[object], kwargs: Mapping[str, object]) -> dict[str, Any]:
    """As in ``{"x": ..., "cache[0]['key']": ...}``. ``names`` are those of the arguments."""
    if len(args) > len(names):
        raise TypeError(f"The model takes {len(names)} arguments ({', '.join(names)}), but was given {len(args)}.")
    arguments = dict(zip(names, args, strict=False))
    if repeated := arguments.keys() & kwargs.keys():
        raise TypeError(f"The model was given two values for {', '.join(sorted(repeated))}.")
    return {
        name + pytree.keystr(path): leaf
        for name, argument in (arguments | dict(kwargs)).items()
        for path, leaf in pytree.tree_flatten_with_path(argument)[0]
    }


def select_inputs(structure: dict[str, Any], names: Sequence[str], given: dict[str, Any]) -> list[torch.Tensor]:
    """The tensors of these ``names``. The other leaves must have the values that were exported."""
    for name, value in structure["constants"].items():
        found = given.pop(name, value)
        if type(found) is not type(value) or repr(found) != repr(value):
            raise ValueError(f"input {name!r} must be {value!r}, as it was when the model was exported")
    problems = [f"input {name!r} is missing" for name in names if name not in given]
    problems += [f"the model has no input {name!r}" for name in given if name not in names]
    problems += [
        f"input {name!r} must be a tensor" for name in names if name in given and not torch.is_tensor(given[name])
    ]
    if problems:
        raise TypeError(f"{'; '.join(problems)}. The inputs are: {', '.join(names)}.")
    return [given[name] for name in names]


class OutputNesting:
    def __init__(self, structure: dict[str, Any]) -> None:
        self._leaves = structure["leaves"]
        try:
            self._spec = pytree.treespec_loads(structure["tree"])
        except NotImplementedError as error:
            advice = "Import the library that defines it before loading."
            warnings.warn(
                f"The outputs come as a flat tuple, since their type is unknown. {advice} {error}", stacklevel=5
            )
            self._spec = pytree.tree_structure((0,) * len(self._leaves))

    def nest(self, outputs: Sequence[torch.Tensor]) -> Any:
        def value(kind: str, content: Any) -> object:
            return content if kind == "constant" else outputs[content] if kind == "tensor" else outputs[content].item()

        return pytree.tree_unflatten([value(*leaf) for leaf in self._leaves], self._spec)
