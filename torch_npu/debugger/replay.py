"""Runs a package's commands again, in the order of their submission, on a machine of its own."""

import collections
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from torch_npu import _C
from torch_npu.debugger.progress import Progress, unwatched
from torch_npu.debugger.store import layout
from torch_npu.debugger.store.layout import Array, Blob, Key, Kind
from torch_npu.debugger.store.package import Fault, Package
from torch_npu.debugger.store.program import Program, Slot, View
from torch_npu.debugger.store.tensor import STORAGE

# A replay can be stopped between two runs of this many.
_INSTRUCTIONS_AT_ONCE = 32


class Sighting(NamedTuple):
    """``elements`` is a view of the replay's memory, and is valid until the replay goes on."""

    key: Key
    slot: Slot
    elements: Array


class Outcome(NamedTuple):
    """A command has ended."""

    command: int
    checked: int  # How many of its bindings had a checksum.
    differing: list[int]  # Those that have another now.
    fault: Fault | None


def _zeros(size_bytes: int) -> Array:
    try:
        room = np.zeros(size_bytes + layout.ALIGNMENT_BYTES, np.uint8)
    except (MemoryError, ValueError):
        raise MemoryError(f"the replay needs {size_bytes:,} bytes at once, which the host does not have") from None
    return room[-room.ctypes.data % layout.ALIGNMENT_BYTES :][:size_bytes]


def elements_of(view: View, buffer: Array) -> Array:
    held = STORAGE[view.dtype]
    if 0 in view.sizes:
        return np.empty(view.sizes, held)
    return np.ndarray(view.sizes, held, buffer, view.offset_bytes, [step * held.itemsize for step in view.strides])


class Replay:
    """Commands must be taken in order, and each once."""

    def __init__(self, package: Package) -> None:
        self._package = package
        self._player = _C.recording.Player(_C.thread_count())
        self._memory: dict[int, Array] = {}
        self._next_store = 0
        # A derived constant is dropped when a memory that it was made from is written or ends.
        self._constants: dict[object, Array] = {}
        self._dependants: dict[int, set[object]] = collections.defaultdict(set)
        self._last_uses = np.full(len(package.memories) + 1, -1, np.int64)
        with package.container.parsing("its bindings"):
            users = np.repeat(np.arange(len(package.commands)), package.commands["binding_count"])
            np.maximum.at(self._last_uses, package.bindings["memory"], users)

    def _bytes(self, memory: int, offset_bytes: int, size_bytes: int) -> Array:
        memories = self._package.memories
        if not 0 <= memory < len(memories) or offset_bytes + size_bytes > int(memories["size"][memory]):
            self._package.container.refuse("is malformed: a command reaches outside its memory")
        if memory not in self._memory:
            self._memory[memory] = _zeros(int(memories["size"][memory]))
        return self._memory[memory][offset_bytes : offset_bytes + size_bytes]

    def _changed(self, memory: int) -> None:
        for key in self._dependants.pop(memory, ()):
            self._constants.pop(key, None)

    def _apply_stores(self, command: int) -> None:
        stores = self._package.stores
        while self._next_store < len(stores) and stores["command"][self._next_store] <= command:
            _, memory, offset_bytes, stored = stores[self._next_store].tolist()
            blob = Blob(*map(int, stored))
            for piece in self._package.container.pieces(blob, f"an input of command {command}"):
                self._bytes(memory, offset_bytes, len(piece))[:] = np.frombuffer(piece, np.uint8)
                offset_bytes += len(piece)
            self._changed(memory)
            self._next_store += 1

    def begin(self, command: int) -> dict[int, Array]:
        """The command's memory, by binding. An address that was not valid has none."""
        self._apply_stores(command)
        rows, buffers = self._package.bindings_of(command).tolist(), {}
        for binding, (memory, flags, offset_bytes, size_bytes, _) in enumerate(rows):
            if flags & layout.IMMEDIATE:
                buffers[binding] = np.array([offset_bytes], np.uint64).view(np.uint8)
            elif memory >= 0:
                buffers[binding] = self._bytes(memory, offset_bytes, size_bytes)
        if (program := self._package.program_of(command)) is not None:
            program.code  # noqa: B018 (It is validated before its sizes are trusted.)
            if len(rows) != program.argument_count:
                self._package.container.refuse(f"is malformed: command {command} does not fit its program")
            buffers[program.arena] = _zeros(program.size_of(program.arena))
        return buffers

    def derive(self, command: int, program: Program, buffers: dict[int, Array]) -> None:
        """Adds the derived constants to the buffers. Raises ``RuntimeError`` for a fault."""
        rows = self._package.bindings_of(command).tolist() if program.plain["constants"] else []
        for index, constant in enumerate(program.plain["constants"]):
            with self._package.container.parsing("a derived constant"):
                sources, own = constant["sources"], constant["program"]
                key = tuple(own["words"]), tuple(rows[source][:4] for source in sources)
                given = {place: buffers[source] for place, source in enumerate(sources) if source in buffers}
                sizes = own["arguments"][len(sources)]["size_bytes"], own["arena_bytes"]
            if key not in self._constants:
                given[len(sources)], given[len(sources) + 1] = map(_zeros, sizes)
                self._player.run(program.code, index, 0, len(own["words"]), given)
                self._constants[key] = given[len(sources)]
                for source in sources:
                    self._dependants[rows[source][0]].add(key)
            buffers[program.argument_count + index] = self._constants[key]

    def step(self, program: Program, first: int, count: int, buffers: dict[int, Array]) -> None:
        """Raises ``RuntimeError`` for a fault."""
        self._player.run(program.code, -1, first, count, buffers)

    def _launch(
        self, command: int, program: Program, buffers: dict[int, Array], slots: Sequence[Slot], progress: Progress
    ) -> Iterator[Sighting | Fault]:
        done = 0
        waiting = collections.deque(sorted(slots, key=lambda slot: slot.instruction))
        while True:
            while waiting and waiting[0].instruction < done:
                slot = waiting.popleft()
                if slot.view.binding in buffers or not slot.view.size_bytes:
                    held = buffers.get(slot.view.binding, _zeros(0))
                    yield Sighting(Key(command, slot.value), slot, elements_of(slot.view, held))
            if done == program.instruction_count:
                return
            progress(done / program.instruction_count)
            end = min(
                waiting[0].instruction + 1 if waiting else program.instruction_count, done + _INSTRUCTIONS_AT_ONCE
            )
            end = program.next_stop(end)
            try:
                if done == 0:
                    self.derive(command, program, buffers)
                self.step(program, done, end - done, buffers)
            except RuntimeError as error:
                fault = Fault.of(command, str(error), done)
                cause = fault.message.partition(", in a program")[0]
                yield Fault(command, min(fault.instruction, program.instruction_count - 1), cause)
                return
            done = end

    def run(self, command: int, slots: Sequence[Slot], progress: Progress = unwatched) -> Iterator[Sighting | Outcome]:
        buffers, fault = self.begin(command), None
        if (program := self._package.program_of(command)) is not None:
            for seen in self._launch(command, program, buffers, slots, progress):
                if isinstance(seen, Fault):
                    fault = seen
                else:
                    yield seen
        elif self._package.commands["kind"][command] == Kind.COPY and len(buffers) == 2:
            with self._package.container.parsing("a copy"):
                buffers[1][:] = buffers[0]
        checked, differing = 0, []
        for binding, (memory, flags, _, _, checksum) in enumerate(self._package.bindings_of(command).tolist()):
            if flags & layout.HAS_CHECKSUM and binding in buffers:
                checked += 1
                differing += [binding] * (layout.checksum_of(buffers[binding]) != checksum)
            is_last = self._last_uses[memory] == command
            if is_last or flags & layout.WRITTEN:
                self._changed(memory)
            if is_last:
                self._memory.pop(memory, None)
        yield Outcome(command, checked, differing, fault)

    def play(
        self, end: int, wanted: Callable[[int], Sequence[Slot]], progress: Progress = unwatched
    ) -> Iterator[Sighting | Outcome]:
        """Runs the commands before ``end``, and shows the tensors that ``wanted`` names for each."""
        for command in range(end):
            progress(command / end)
            yield from self.run(command, wanted(command), lambda share: progress((command + share) / end))  # noqa: B023


def sightings(package: Package, keys: Sequence[Key], progress: Progress = unwatched) -> Iterator[Sighting]:
    """It leaves out the values that no memory holds, and those that a fault comes before."""
    wanted = slots_by_command(package, keys)
    for seen in Replay(package).play(max(wanted, default=-1) + 1, lambda command: wanted.get(command, ()), progress):
        if isinstance(seen, Sighting):
            yield seen


def slots_by_command(package: Package, keys: Sequence[Key]) -> dict[int, list[Slot]]:
    wanted: dict[int, list[Slot]] = {}
    for key in keys:
        if (program := package.program_of(key.command)) and (slot := program.slot(key.value)):
            wanted.setdefault(key.command, []).append(slot)
    return wanted
