"""Sparse tensors on the device."""

import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import torch_npu

LAYOUTS = [torch.sparse_coo, torch.sparse_csr, torch.sparse_csc]
pytestmark = pytest.mark.filterwarnings("ignore:Sparse:UserWarning")


@pytest.fixture(autouse=True)
def no_fallback():
    with torch_npu.fallback_policy("error"):
        yield


def holed(*shape, dtype=torch.float32):
    return (torch.randn(shape) * 9 * (torch.rand(shape) > 0.7)).to(dtype)


def agree(function, *arguments):
    actual = function(*((each if torch.is_tensor(each) else copy.deepcopy(each)).to("npu") for each in arguments))
    expected = function(*arguments)
    assert actual.device.type == "npu"
    assert actual.layout == expected.layout
    assert_close(actual.cpu().to_dense(), expected.to_dense(), rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dense", [holed(7, 9), torch.zeros(3, 4), torch.zeros(0, 4), holed(5, 5, dtype=torch.int64)])
def test_transfers_and_conversions_keep_the_entries(layout, dense):
    sparse = dense.to_sparse(layout=layout)
    assert_close(sparse.to("npu").cpu(), sparse)
    assert_close(dense.to("npu").to_sparse(layout=layout).cpu(), sparse)
    assert_close(sparse.to("npu").to_dense().cpu(), dense)
    for other in LAYOUTS:
        agree(lambda x, other=other: x.to_sparse(layout=other), sparse)
    assert "npu:0" in repr(sparse.to("npu"))


def test_repeated_entries_are_summed():
    sparse = torch.sparse_coo_tensor(torch.randint(4, (2, 30)), torch.randn(30, 3), (4, 4, 3))
    assert_close(sparse.to("npu").coalesce().cpu(), sparse.coalesce())
    agree(torch.Tensor.to_dense, sparse)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("width", [1, 19, 300])
def test_products_with_dense_operands(layout, dtype, width):
    sparse, dense = holed(13, 11, dtype=dtype).to_sparse(layout=layout), torch.randn(11, width, dtype=dtype)
    agree(torch.matmul, sparse, dense)
    agree(lambda a, b: a @ b.t().contiguous().t(), sparse, dense)
    agree(lambda a, b: b.t() @ a.t(), sparse, dense)
    agree(lambda a, b: a @ b[:, 0], sparse, dense)
    agree(lambda c, a, b: torch.addmm(c, a, b, beta=2, alpha=3), torch.randn(13, width, dtype=dtype), sparse, dense)


@pytest.mark.parametrize("layout", LAYOUTS[:2])
def test_a_product_has_both_gradients(layout):
    def gradients(sparse, dense):
        sparse, dense = sparse.detach().requires_grad_(), dense.detach().requires_grad_()
        torch.sparse.mm(sparse, dense).square().sum().backward()
        return torch.cat([sparse.grad.to_dense().flatten(), dense.grad.flatten()])

    agree(gradients, (holed(6, 5) / 9).to_sparse(layout=layout), torch.randn(5, 3))


@pytest.mark.parametrize("layout", LAYOUTS[:2])
def test_sums_and_scaling(layout):
    a, b = (holed(6, 5).to_sparse(layout=layout) for _ in range(2))
    agree(lambda a, b: a.add(b, alpha=2), a, b)
    agree(lambda a, b: a.clone().add_(b), a, b)
    agree(lambda a, b: b + a, a, torch.randn(6, 5))
    agree(lambda a: -(a * 3).abs(), a)
    agree(lambda a, b: b.sparse_mask(a), a, torch.randn(6, 5))
    agree(torch.sum, a)
    agree(torch.mul, a, b)
    agree(torch.mul, a, torch.randn(6, 5))
    agree(lambda c, a, b: c.clone().addmm_(a, b), torch.randn(6, 2), a, torch.randn(5, 2))


@pytest.mark.parametrize("optimizer", [torch.optim.SGD, torch.optim.SparseAdam, torch.optim.Adagrad])
@pytest.mark.parametrize("kind", [nn.Embedding, nn.EmbeddingBag])
def test_an_embedding_trains_on_sparse_gradients(optimizer, kind):
    def train(table, ids):
        steps = optimizer(table.parameters(), lr=0.1)
        for batch in ids:
            steps.zero_grad()
            for half in batch.chunk(2):
                table(half).square().sum().backward()
            assert table.weight.grad.is_sparse
            steps.step()
        return table.weight.detach()

    agree(train, kind(20, 4, sparse=True, padding_idx=1), torch.randint(20, (3, 4, 5)))


def test_a_bad_column_faults():
    parts = [torch.tensor(each, device="npu") for each in ([0, 1], [7], [1.0])]
    with pytest.raises(IndexError, match="column 7"):
        (torch.sparse_csr_tensor(*parts, (1, 3), check_invariants=False) @ torch.ones(3, 2, device="npu")).cpu()


def test_another_op_is_refused_plainly():
    with pytest.raises(NotImplementedError, match=r"^The NPU cannot run aten\._sparse_softmax.* on sparse tensors"):
        torch.sparse.softmax(holed(3, 3).to_sparse().to("npu"), 0)
