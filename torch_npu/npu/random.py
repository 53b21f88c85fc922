"""The devices' default random number generators. None of this starts the device."""

import secrets
from collections.abc import Iterable

import torch

from torch_npu import _C
from torch_npu.npu._devices import Device, device_count, device_index, is_available

__all__ = [
    "get_rng_state",
    "get_rng_state_all",
    "initial_seed",
    "manual_seed",
    "manual_seed_all",
    "seed",
    "seed_all",
    "set_rng_state",
    "set_rng_state_all",
]


def _generator(device: Device = None) -> torch.Generator:
    return _C.default_generator(device_index(device))


def get_rng_state(device: Device = "npu") -> torch.Tensor:
    """A device's seed and offset, as 16 bytes on the CPU."""
    return _generator(device).get_state()


def get_rng_state_all() -> list[torch.Tensor]:
    """The state of each device."""
    return [get_rng_state(index) for index in range(device_count())]


def set_rng_state(new_state: torch.Tensor, device: Device = "npu") -> None:
    """Restores what ``get_rng_state`` returned."""
    _generator(device).set_state(new_state)


def set_rng_state_all(new_states: Iterable[torch.Tensor]) -> None:
    """Restores what ``get_rng_state_all`` returned."""
    for index, state in enumerate(new_states):
        set_rng_state(state, index)


def manual_seed(seed: int) -> None:
    """Seeds the current device, if there is one."""
    if is_available():
        _generator().manual_seed(int(seed))


def manual_seed_all(seed: int) -> None:
    """Seeds every device. ``torch.manual_seed`` calls this."""
    _C.seed_default_generators(int(seed) % 2**64)


def seed() -> None:
    """Seeds the current device at random."""
    manual_seed(secrets.randbits(64))


def seed_all() -> None:
    """Gives every device the same random seed."""
    manual_seed_all(secrets.randbits(64))


def initial_seed() -> int:
    """The current device's seed."""
    return _generator().initial_seed()
