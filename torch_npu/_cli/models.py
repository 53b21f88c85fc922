"""The MODEL of the timing commands, and the check that their outputs replace nothing that they need."""

import os
import runpy
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from torch_npu._cli import files
from torch_npu.compat.private_torch import pytree
from torch_npu.timing import api

if TYPE_CHECKING:
    from torch_npu.timing.jobs import Job


def function_of(script: str, name: str) -> Any:
    """None if the script has no such function."""
    sys.path.insert(0, os.path.dirname(os.path.abspath(script)))
    found = runpy.run_path(script).get(name)
    return found if callable(found) else None


def _from_script(script: str, name: str) -> tuple[object, tuple[object, ...]]:
    build = function_of(script, name)
    built = api.as_program(build()) if build else None
    if built is None:
        raise ValueError(f"{script} must have a function {name}() that returns a module and a tuple of its arguments")
    return built


@dataclass(frozen=True)
class Model:
    """It can be pickled, so that another process can capture it too."""

    name: str
    precision: object = None
    shapes: tuple[list[int], ...] = ()
    entry: str | None = None
    dimensions: dict[str, Any] = field(default_factory=dict, hash=False)

    @property
    def path(self) -> str:
        script = self.name.rpartition(":")[0]
        return script if script.endswith(".py") else self.name

    @property
    def runs_code(self) -> bool:
        return self.path.endswith((".py", ".pt2"))

    def job(self) -> "Job":
        shapes = list(self.shapes)
        if self.entry is not None and self.runs_code:
            raise ValueError("only a .npu file has entries")
        if self.dimensions or not self.runs_code:
            inputs = tuple(torch.empty(shape, device="meta") for shape in shapes)
            bounds = {"dimensions": self.dimensions} if self.dimensions else {}
            return api.job_of(self.name, inputs, {**bounds, "entry": self.entry}, self.precision)
        program: Any
        if self.path != self.name:
            (program, args), kwargs = _from_script(self.path, self.name.rpartition(":")[2]), {}
        elif self.name.endswith(".pt2"):
            program = files.read_program(Path(self.name))
            if program.example_inputs is None:
                raise ValueError(f"{self.name} was saved without its example inputs")
            args, kwargs = program.example_inputs
        else:
            raise ValueError(f"name the function that builds the model, as in {self.name}:build")
        count = sum(isinstance(leaf, torch.Tensor) for leaf in pytree.tree_leaves((args, kwargs)))
        if shapes and len(shapes) != count:
            raise ValueError(f"the model has {count} input tensor(s), but {len(shapes)} shape(s) were given")
        if shapes:
            args, kwargs = pytree.tree_map_only(
                torch.Tensor, lambda x: torch.empty(shapes.pop(0), dtype=x.dtype, device="meta"), (args, kwargs)
            )
        return api.job_of(program, args, kwargs, self.precision)


def check_outputs(inputs: Iterable[str], outputs: Iterable[str | None]) -> None:
    """Before the work, and so that no output replaces an input or another output."""
    taken = set(map(os.path.realpath, inputs))
    for path in filter(None, outputs):
        if os.path.realpath(path) in taken:
            raise ValueError(f"{path} would replace an input or another output")
        if os.path.isdir(path) or not os.path.isdir(os.path.dirname(os.path.realpath(path))):
            raise ValueError(f"{path} is a folder, or its folder does not exist")
        taken.add(os.path.realpath(path))
