"""Each collective as one operation of Gloo on flat host buffers.

Arguments are accepted as NCCL accepts them, which is more than Gloo does: any shapes with the right number of
elements, uneven lists, and every dtype and reduction.
"""

import math
from collections.abc import Sequence

import torch
import torch.distributed as dist

from torch_npu._distributed.progress import Exchange
from torch_npu._distributed.reduction import Reduction
from torch_npu._distributed.staging import Destination, as_bytes, download
from torch_npu.compat.private_distributed import Boxed, Tensors, options_for, transport_of


class Exchanges:
    """Starts exchanges in a group. The inputs have been read when a method returns."""

    def __init__(self, group: Boxed, timeout_ms: int = -1) -> None:
        self._gloo = transport_of(group)
        self._rank: int = self._gloo.rank()
        self._size: int = self._gloo.size()
        self._timeout_ms = timeout_ms

    def all_reduce(self, tensor: torch.Tensor, op: Boxed) -> Exchange:
        return self._reduce_and_keep(tensor, [tensor], op, first=0)

    def reduce_scatter(self, output: torch.Tensor, inputs: Tensors, op: Boxed) -> Exchange:
        self._check_one_per_rank("reduce_scatter", inputs)
        _check_fits("reduce_scatter", inputs[self._rank], output)
        return self._reduce_and_keep(output, inputs, op, first=sum(each.numel() for each in inputs[: self._rank]))

    def reduce_scatter_single(self, output: torch.Tensor, whole: torch.Tensor, op: Boxed) -> Exchange:
        _check_fits("reduce_scatter", whole, output, times=self._size)
        return self._reduce_and_keep(output, [whole], op, first=self._rank * output.numel())

    def reduce(self, tensor: torch.Tensor, op: Boxed, root: int) -> Exchange:
        reduction, destination = Reduction(op, self._size), Destination([tensor])
        buffer = reduction.prepare(download([tensor]))
        options = options_for("Reduce", self._timeout_ms, reduceOp=reduction.gloo_op, rootRank=root)
        work = self._gloo.reduce([buffer], options)
        return Exchange(work, (lambda: destination.fill(reduction.finish(buffer))) if self._rank == root else None)

    def broadcast(self, tensor: torch.Tensor, root: int) -> Exchange:
        options = options_for("Broadcast", self._timeout_ms, rootRank=root)
        if self._rank == root:
            return Exchange(self._gloo.broadcast([as_bytes(download([tensor]))], options))
        destination = Destination([tensor])
        buffer = destination.new_buffer()
        return Exchange(self._gloo.broadcast([as_bytes(buffer)], options), lambda: destination.fill(buffer))

    def all_gather(self, outputs: Tensors, tensor: torch.Tensor) -> Exchange:
        self._check_one_per_rank("all_gather", outputs)
        _check_fits("all_gather", outputs[self._rank], tensor)
        if all(output.numel() == tensor.numel() for output in outputs):
            return self._gather_evenly(outputs, tensor)
        sent = download([tensor]).repeat(self._size)
        return self._swap(outputs, [output.nbytes for output in outputs], sent, [tensor.nbytes] * self._size)

    def all_gather_single(self, whole: torch.Tensor, tensor: torch.Tensor) -> Exchange:
        _check_fits("all_gather", whole, tensor, times=self._size)
        return self._gather_evenly([whole], tensor)

    def gather(self, outputs: Tensors, tensor: torch.Tensor, root: int) -> Exchange:
        options = options_for("Gather", self._timeout_ms, rootRank=root)
        sent = [as_bytes(download([tensor]))]
        if self._rank != root:
            return Exchange(self._gloo.gather([], sent, options))
        self._check_each_fits("gather", outputs, tensor)
        destination = Destination(outputs)
        buffer = destination.new_buffer()
        return Exchange(self._gloo.gather([self._shares(buffer)], sent, options), lambda: destination.fill(buffer))

    def scatter(self, output: torch.Tensor, inputs: Tensors, root: int) -> Exchange:
        sent = []
        if self._rank == root:
            self._check_each_fits("scatter", inputs, output)
            sent = [self._shares(download(inputs))]
        destination = Destination([output])
        buffer = destination.new_buffer()
        work = self._gloo.scatter([as_bytes(buffer)], sent, options_for("Scatter", self._timeout_ms, rootRank=root))
        return Exchange(work, lambda: destination.fill(buffer))

    def all_to_all(self, outputs: Tensors, inputs: Tensors) -> Exchange:
        self._check_one_per_rank("all_to_all", outputs)
        self._check_one_per_rank("all_to_all", inputs)
        _check_fits("all_to_all", outputs[self._rank], inputs[self._rank])
        return self._swap(
            outputs, [each.nbytes for each in outputs], download(inputs), [each.nbytes for each in inputs]
        )

    def all_to_all_single(
        self, output: torch.Tensor, whole: torch.Tensor, output_rows: Sequence[int], input_rows: Sequence[int]
    ) -> Exchange:
        if output.dtype != whole.dtype:
            raise ValueError(f"all_to_all_single: cannot receive {whole.dtype} as {output.dtype}")
        received_bytes, sent_bytes = self._split_bytes(output, output_rows), self._split_bytes(whole, input_rows)
        return self._swap([output], received_bytes, download([whole]), sent_bytes)

    def send(self, tensor: torch.Tensor, peer: int, tag: int) -> Exchange:
        return Exchange(self._gloo.send([as_bytes(download([tensor]))], peer, tag))

    def receive(self, tensor: torch.Tensor, peer: int | None, tag: int) -> Exchange:
        destination = Destination([tensor])
        buffer = destination.new_buffer()
        buffers = [as_bytes(buffer)]
        work = self._gloo.recv_anysource(buffers, tag) if peer is None else self._gloo.recv(buffers, peer, tag)
        return Exchange(work, lambda: destination.fill(buffer))

    def barrier(self) -> Exchange:
        return Exchange(self._gloo.barrier(options_for("Barrier", self._timeout_ms)))

    def _reduce_and_keep(self, output: torch.Tensor, inputs: Tensors, op: Boxed, first: int) -> Exchange:
        """Gloo's own reduce-scatter is an all-reduce too, and has no future."""
        reduction, destination = Reduction(op, self._size), Destination([output])
        buffer = reduction.prepare(download(inputs))
        kept = buffer[first : first + output.numel()]
        work = self._gloo.allreduce([buffer], options_for("Allreduce", self._timeout_ms, reduceOp=reduction.gloo_op))
        return Exchange(work, lambda: destination.fill(reduction.finish(kept)))

    def _gather_evenly(self, outputs: Tensors, tensor: torch.Tensor) -> Exchange:
        destination = Destination(outputs)
        buffer = destination.new_buffer()
        options = options_for("Allgather", self._timeout_ms)
        work = self._gloo.allgather([self._shares(buffer)], [as_bytes(download([tensor]))], options)
        return Exchange(work, lambda: destination.fill(buffer))

    def _swap(self, outputs: Tensors, received_bytes: list[int], sent: torch.Tensor, sent_bytes: list[int]) -> Exchange:
        destination = Destination(outputs)
        buffer = destination.new_buffer()
        options = options_for("AllToAll", self._timeout_ms)
        work: dist.Work = self._gloo.alltoall_base(
            as_bytes(buffer), as_bytes(sent), received_bytes, sent_bytes, options
        )
        return Exchange(work, lambda: destination.fill(buffer))

    def _shares(self, buffer: torch.Tensor) -> Tensors:
        return list(as_bytes(buffer).tensor_split(self._size))

    def _split_bytes(self, tensor: torch.Tensor, rows: Sequence[int]) -> list[int]:
        """The bytes for each rank, given its rows. With none given, the rows are shared equally."""
        shares = list(rows) or [tensor.size(0) // self._size] * self._size
        if len(shares) != self._size or sum(shares) != tensor.size(0) or min(shares) < 0:
            wanted = f"into {list(rows)}" if rows else "equally"
            raise ValueError(f"all_to_all_single: cannot split {tensor.size(0)} rows {wanted} for {self._size} ranks")
        return [share * math.prod(tensor.shape[1:]) * tensor.element_size() for share in shares]

    def _check_one_per_rank(self, name: str, tensors: Tensors) -> None:
        if len(tensors) != self._size:
            raise ValueError(f"{name}: expected a tensor for each of {self._size} ranks, but got {len(tensors)}")

    def _check_each_fits(self, name: str, tensors: Tensors, part: torch.Tensor) -> None:
        self._check_one_per_rank(name, tensors)
        for tensor in tensors:
            _check_fits(name, tensor, part)


def _check_fits(name: str, whole: torch.Tensor, part: torch.Tensor, times: int = 1) -> None:
    if whole.dtype != part.dtype or whole.numel() != times * part.numel():
        raise ValueError(
            f"{name}: expected {times * part.numel()} elements of {part.dtype}, "
            f"but got {whole.dtype} of shape {list(whole.shape)}"
        )
