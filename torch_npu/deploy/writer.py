"""Records exported programs as Modules, and has the compiler bake them into one file."""

import functools
import importlib.metadata
import json
import os
from collections.abc import Mapping

import torch
from torch.export import ExportedProgram
from torch.fx import Node

from torch_npu import npu
from torch_npu._C import compiler as native
from torch_npu._files import drafts
from torch_npu.compat.private_isolation import alone
from torch_npu.compiler import fx
from torch_npu.deploy.source_program import SourceProgram
from torch_npu.deploy.stored_tensors import stored_tensors


def _new_generator() -> native.Stored:
    """A seed, and a position among its numbers. The runtime finds it by its name."""
    return native.Stored("<generator>", torch.int64, [2], lambda: torch.zeros(2, dtype=torch.int64, device="cpu"), True)


def _record(program: SourceProgram, stored: Mapping[Node, native.Stored], generator: native.Stored) -> native.Module:
    importer = fx.ProgramImporter(torch.get_default_dtype())
    module, values = importer.module, importer.values
    program.dimensions.declare(module)
    values.update(program.constants)
    placed: dict[native.Stored, native.Ref] = {}  # Tied weights are one value, so that the passes see both uses.
    for argument in program.arguments:
        importer.name(argument.node, argument.name)
        if argument.value is None:
            dtype = argument.node.meta["val"].dtype
            values[argument.node] = module.input(argument.name, dtype, argument.sizes, None, native.InputKind.VARIABLE)
            continue
        if stored[argument.node] not in placed:
            placed[stored[argument.node]] = module.stored(stored[argument.node])
        values[argument.node] = placed[stored[argument.node]]
    draws = next(filter(fx.is_random, program.nodes), None)
    if draws is not None:
        importer.name(draws, "<generator>")
        state = module.stored(generator)
        module.call("npu::seed", [state])
    importer.add_graph(program.graph)
    if draws is not None:
        module.update(state, module.call("npu::generator", []))
    for name, node in program.results:
        module.output(name, values[node], [])
    for argument in program.arguments:
        if argument.update is not None:
            module.update(values[argument.node], values[argument.update])
    return module


def write(exported: Mapping[str, ExportedProgram], path: str | os.PathLike[str], source_map: bool) -> None:
    producer = f"torch_npu {importlib.metadata.version('torch-npu-emulator')}, torch {torch.__version__}"
    with drafts.replacing(path) as draft, torch.no_grad():
        programs = {}
        for name, program in exported.items():
            try:
                programs[name] = alone(functools.partial(SourceProgram, program))
            except (RuntimeError, ValueError) as error:
                if len(exported) > 1:
                    error.add_note(f"This is in the entry {name!r}.")
                raise
        stored, generator = stored_tensors(programs), _new_generator()
        try:
            entries = [
                (name, _record(program, stored, generator), json.dumps({"torch": program.structure}))
                for name, program in programs.items()
            ]
            native.bake(entries, os.fsencode(draft), npu.current_device(), producer, source_map)
        except native.Refusal as refusal:
            raise RuntimeError(str(refusal)) from None
