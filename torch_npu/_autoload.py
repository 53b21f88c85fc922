"""The ``torch.backends`` entry point.

It is a module of its own because after ``import torch_npu`` PyTorch looks it up while the package is half imported.
"""


def load() -> None:
    """Nothing is left to do: importing the package, as the look-up did, registers the device."""
