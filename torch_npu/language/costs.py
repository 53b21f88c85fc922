"""What a prompt and a token would cost on a target. It needs no values of the weights."""

import dataclasses
from dataclasses import dataclass

from torch_npu._C import compiler as native
from torch_npu._C import timing
from torch_npu.deploy.loaded_language import PIECE_TOKENS
from torch_npu.language import network
from torch_npu.language.description import Description
from torch_npu.timing.jobs import Commands, Launch
from torch_npu.timing.places import Places
from torch_npu.timing.result import Estimate, Unrunnable


class _Call:
    """A job that appends ``count`` tokens to ``depth`` others.

    Attention is priced as if its cache were full, so this compiles the model with just that much context.
    """

    def __init__(self, model: Description, depth: int, count: int) -> None:
        module = network.appending(dataclasses.replace(model, context=depth + count), network.Storage(), count)
        try:
            executable = module.compile(set(), None, [])[0]
        except native.Refusal as refusal:
            raise RuntimeError(f"the model cannot be compiled: {refusal}") from None
        self.launch = Launch(timing.Workload(executable, [], None), Places(executable))

    def commands(self, target: timing.Target) -> Commands:
        return Commands([self.launch], [], 1, self.launch.workload.arena_bytes)


@dataclass(frozen=True)
class Memory:
    weight_bytes: int
    cache_bytes: int
    working_bytes: int

    @property
    def total_bytes(self) -> int:
        return self.weight_bytes + self.cache_bytes + self.working_bytes


class Costs:
    """Each call is compiled once, for all targets."""

    def __init__(self, model: Description) -> None:
        self.model = model
        self._calls: dict[tuple[int, int], _Call] = {}

    def _call(self, depth: int, count: int) -> _Call:
        if (depth, count) not in self._calls:
            self._calls[depth, count] = _Call(self.model, depth, count)
        return self._calls[depth, count]

    def _estimate(self, depth: int, count: int, target: timing.Target) -> Estimate:
        call = self._call(depth, count)
        for instruction, dtype in call.launch.workload.illegal_products(target):
            is_cache = "attention" in call.launch.places.of(instruction, True).op
            part = "cache" if is_cache else "weights"
            raise Unrunnable(f"{target.name} does not compute in {dtype}, the type of the {part}. Try --{part} int8.")
        return Estimate(call, target)

    def token(self, depth: int, target: timing.Target) -> Estimate:
        """One token, after ``depth`` others."""
        return self._estimate(depth, 1, target)

    def prompt(self, tokens: int, target: timing.Target) -> tuple[float, float]:
        """The seconds and the joules until the first logits, in the pieces that a loaded model takes."""
        starts = range(0, tokens, PIECE_TOKENS)
        pieces = [self._estimate(start, min(PIECE_TOKENS, tokens - start), target) for start in starts]
        return sum(piece.seconds for piece in pieces), sum(piece.energy_joules for piece in pieces)

    def memory(self, prompt_tokens: int) -> Memory:
        """With a cache for the whole context."""
        storage = network.Storage()
        network.appending(self.model, storage, 1)
        working_bytes = self._call(0, min(prompt_tokens, PIECE_TOKENS)).launch.workload.arena_bytes
        return Memory(storage.weight_bytes, storage.state_bytes, working_bytes)

    def lacking(self, depth: int, target: timing.Target) -> list[str]:
        """Why the target could not run some of it. Those ops are priced as if it could."""
        return list(dict.fromkeys(reason for *_, reason in self._call(depth, 1).launch.workload.shortfalls(target)))
