"""These fail when PyTorch moves something that the compile backend depends on."""

import torch
from torch import nn

from torch_npu.compat.private_compile import is_dense, schema_of, through_aot_autograd, traced_value


def traced_inputs(function, *inputs, **settings):
    """The placeholders' traced values, and the positions that were named as weights."""
    seen = []

    def record(graph, _kind, static):
        seen.append(([node.meta["val"] for node in graph.graph.find_nodes(op="placeholder")], static))
        return graph.forward

    torch.compiler.reset()
    torch.compile(function, backend=lambda *traced: through_aot_autograd(*traced, record), **settings)(*inputs)
    return seen[0]


class Counting(nn.Linear):
    def __init__(self):
        super().__init__(3, 2)
        self.register_buffer("calls", torch.zeros(7))

    def forward(self, x):
        self.calls += 1
        return super().forward(x)


def test_weights_are_the_parameters_and_buffers_that_inference_leaves_alone():
    with torch.no_grad():
        values, static = traced_inputs(Counting(), torch.randn(5, 3))
    assert {values[position].shape for position in static} == {(2, 3), (2,)}
    assert traced_inputs(Counting(), torch.randn(5, 3))[1] == []


def test_symbolic_sizes_give_their_traced_values_and_density():
    values, _ = traced_inputs(lambda x: x + 1, torch.randn(5, 3), dynamic=True)
    traced = values[-1]
    assert [traced_value(size) for size in traced.shape] == [5, 3]
    assert is_dense(traced)
    assert not is_dense(torch.randn(5, 3)[:, :2])
    assert not is_dense(torch.randn(5, 3)[1:])


def test_an_overload_has_its_schema():
    assert schema_of(torch.ops.aten.add_.Tensor).is_mutable
