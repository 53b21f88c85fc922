"""A package of one instruction, with the bytes that it read."""

import os
from typing import Any

import numpy as np

from torch_npu._files import drafts
from torch_npu.debugger.comparing.reference import Reference, coarser_precision
from torch_npu.debugger.dataflow import Event
from torch_npu.debugger.replay import Replay
from torch_npu.debugger.store import layout
from torch_npu.debugger.store.layout import Array, Key
from torch_npu.debugger.store.package import Package
from torch_npu.debugger.store.program import Program
from torch_npu.debugger.store.tensor import STORAGE
from torch_npu.debugger.store.writer import Writer
from torch_npu.debugger.tensors import Tensors


def _memory_before(package: Package, program: Program, event: Event) -> dict[int, Array]:
    replay = Replay(package)
    for _ in replay.play(event.command, lambda _: ()):
        pass
    buffers = replay.begin(event.command)
    replay.derive(event.command, program, buffers)
    replay.step(program, 0, event.instruction, buffers)
    return buffers


def _identities(program: Program, instruction: int) -> dict[str, object]:
    """The values keep their IDs. Those of the other instructions are dead, and each binding is one buffer."""
    tables = program.part("identities")
    for row, value in zip(tables["values"], program.values, strict=True):
        is_here = value.instruction == instruction
        row.update(fate=value.fate if is_here else "dead", instruction=0 if is_here else -1, buffer=-1, constant=-1)
        if is_here and value.view:
            row.update(buffer=value.view.binding, offset=value.view.offset_bytes // STORAGE[value.view.dtype].itemsize)
    whole = {"offset_bytes": 0, "first": 0, "last": 0, "overwrites": -1}
    buffers = [{"binding": each, "size_bytes": program.size_of(each), **whole} for each in range(program.arena + 1)]
    return {**tables, "buffers": buffers if program.buffers else []}


def _program_entry(writer: Writer, program: Program, instruction: int) -> tuple[dict[str, object], list[Any]]:
    main = program.code.excerpt(instruction) | {"origins": [program.origins[instruction]]}
    costs = program.part("costs")
    costs["steps"] = [[0, *step[1:]] for step in costs["steps"] if step[0] == instruction]
    costs.update(kept=[], prefetched=[], lacking=[[0, why] for at, why in costs["lacking"] if at == instruction])
    parts = {"main": main, "constants": []}, program.part("sources"), _identities(program, instruction), costs
    entry = {name: writer.add_json(part) for name, part in zip(Program.PARTS, parts, strict=True)}
    return {"name": program.name, "instructions": 1, **entry}, main["arguments"]


def reduce(
    package: Package, tensors: Tensors, event: Event, reference: Reference | None, path: str | os.PathLike[str]
) -> None:
    """Its checkpoints and its reference are those of the whole run, so it diverges and mismatches as that does."""
    program = package.program_of(event.command)
    if program is None:
        raise ValueError(f"command {event.command} is a transfer, which has no instruction to reduce the package to")
    if (end := program.next_stop(event.instruction + 1)) != event.instruction + 1 or program.next_stop(
        event.instruction
    ) != event.instruction:
        raise ValueError(
            f"instruction {event.instruction} is in a loop or a branch that ends at {end}, and cannot run alone"
        )
    instruction, slots = program.instructions[event.instruction], program.results[event.instruction]
    keys = {Key(event.command, slot.value): Key(0, max(slot.value, -1)) for slot in slots}
    tensors.compute(keys)
    buffers = _memory_before(package, program, event)
    with drafts.replacing(path) as draft, draft.open("wb") as file:
        writer = Writer(file)
        entry, arguments = _program_entry(writer, program, event.instruction)
        # A result that is written in pieces has the others in it already.
        views = [*instruction.reads, *instruction.writes, *(slot.view for slot in slots)]
        stores = [
            (
                0,
                view.binding,
                view.offset_bytes,
                writer.add_array(buffers[view.binding][view.offset_bytes : view.end_bytes]),
            )
            for view in dict.fromkeys(views)
            if view.size_bytes and view.binding in buffers
        ]
        sizes = [argument["size_bytes"] for argument in arguments]
        written = {view.binding for view in instruction.writes}
        bindings = [
            (index if size else -1, layout.WRITTEN * (index in written), 0, size, 0) for index, size in enumerate(sizes)
        ]
        command = package.commands[event.command : event.command + 1].copy()
        earlier = package.event_counts[: event.command].sum(where=package.is_launch[: event.command])
        wall = package.seconds[earlier + event.instruction]
        faults = [[0, fault.message] for fault in package.faults if fault[:2] == event]
        command["has_faulted"], command["program"], command["binding_count"] = bool(faults), 0, len(bindings)
        command["wall_start"], command["wall_end"], command["modelled_start"] = 0, np.nan_to_num(wall), 0
        command["modelled_end"] = program.costs.launch_seconds + program.costs.steps["seconds"][event.instruction]

        file_name = package.label_of(*event).file
        notes: dict[str, object] = {name: package.notes[name] for name in ("places", "policy") if name in package.notes}
        notes["facts"] = package.facts | {"Reduced from": f"instruction {event.instruction} of command {event.command}"}
        notes["texts"] = {file_name: package.texts.get(file_name, {})}
        notes["checkpoints"] = [
            writer.add_tensor(new, found) for old, new in keys.items() if (found := tensors.get(old))
        ]
        if reference is not None and (known := [old for old in keys if old in reference.tensors]):
            precision = coarser_precision(package, reference)
            rows = [writer.add_tensor(keys[old], reference.tensors[old]) for old in known]
            notes["reference"] = {"name": reference.name, "precision": precision, "tensors": rows}
        metadata = package.metadata | {"programs": [entry], "faults": faults, "error": "", "dropped_commands": 0}
        tables = {b"CMDS": command, b"BIND": bindings, b"MEMS": [(0, size) for size in sizes], b"STOR": stores}
        writer.finish(notes, metadata, tables | {b"SECS": [wall]})
