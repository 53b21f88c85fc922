"""Moves tensors between TensorFlow and the device, and keeps the device's copies of weights fresh."""

import weakref

import tensorflow as tf
import torch

from torch_npu.tensorflow.arrays import Known


def host_view(tensor: tf.Tensor) -> torch.Tensor:
    """It shares the tensor's memory, and keeps that alive."""
    return torch.from_dlpack(tf.experimental.dlpack.to_dlpack(tensor))


def to_tensorflow(tensor: torch.Tensor) -> tf.Tensor:
    return tf.experimental.dlpack.from_dlpack(torch.to_dlpack(tensor.cpu()))


def _same_bits(a: torch.Tensor, b: torch.Tensor) -> bool:
    return torch.equal(a.reshape(-1).view(torch.uint8), b.reshape(-1).view(torch.uint8))


class Weights:
    """TensorFlow counts no writes, but it never writes to memory that somebody else holds: it copies it first. So while
    a value that was read is held here, a later read at the same address has the same elements.
    """

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._captures: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}  # On the host, and on the device.
        self._constants: weakref.WeakKeyDictionary[Known, torch.Tensor] = weakref.WeakKeyDictionary()

    def captured(self, capture: int, tensor: tf.Tensor) -> torch.Tensor:
        now = host_view(tensor)
        before, sent = self._captures.get(capture, (None, None))
        if before is None or sent is None or before.shape != now.shape or before.dtype != now.dtype:
            sent = now.to(self.device)
        elif before.data_ptr() == now.data_ptr():
            return sent
        elif not _same_bits(before, now):  # Once a sparse op has touched a variable, each read of it is a copy.
            sent = now.to(self.device)
        self._captures[capture] = now, sent
        return sent

    def constant(self, known: Known) -> torch.Tensor:
        if known not in self._constants:
            self._constants[known] = host_view(known.in_tensorflow).to(self.device)
        return self._constants[known]
