"""Scatters, masks, sorting, and the ops whose results are counted."""

import pytest
import torch

import torch_npu


def assign(x, index, value):
    x[index] = value
    return x


UPDATES = {
    "a cache's rows": lambda x, i: x.index_copy_(1, i[:2], x[:, :2] + 1),
    "a transposed view": lambda x, i: x.t().index_add_(0, i, x.t()[:4].clone(), alpha=0.5),
    "a view with gaps": lambda x, i: x[::2, 1:].scatter_add_(1, i.expand(3, 4), x[:3, :4].clone()),
    "negative indices": lambda x, i: assign(x, (slice(None), i[:3] - 7), 2.5),
    "indices apart": lambda x, i: assign(x.view(2, 3, 7), (i[:2] % 2, slice(None), i[:2]), x[0, :3] * 2),
    "accumulation": lambda x, i: x.index_put_((i, i), x[0, :4] + 0, accumulate=True),
    "flat places": lambda x, i: x.t().put_(i[:3] * 5, x[0, :3] + 0),
    "a mask and a number": lambda x, i: assign(x, x > 0, -1),
    "a mask of rows": lambda x, i: assign(x, x[:, 0] > 0, x[0] + 1),
    "a mask of columns": lambda x, i: assign(x, (slice(None), x[0] > 0), 0),
}


@pytest.mark.parametrize("name", UPDATES)
def test_update_in_place(parity, name):
    parity(UPDATES[name], torch.randn(6, 7), torch.tensor([4, 1, 5, 1]))


def test_a_source_that_overlaps_the_destination_is_read_first():
    x = torch.arange(6.0).npu()
    x.index_copy_(0, torch.tensor([1, 2, 3]).npu(), x[:3])
    assert x.tolist() == [0, 0, 1, 2, 4, 5]


@pytest.mark.parametrize("update", [torch.Tensor.index_copy_, torch.Tensor.scatter_add_])
def test_update_of_a_large_tensor_is_one_instruction_and_no_copy(update):
    cache, new = (torch.ones(1, 8, rows, 64, dtype=torch.float16, device="npu") for rows in (512, 1))
    place = torch.tensor([9]).npu()
    torch_npu.reset_stats()
    update(cache, 2, place if update is torch.Tensor.index_copy_ else place.expand_as(new), new)
    assert torch_npu.stats()["instructions"] == 1


def test_bad_index_faults_and_changes_nothing():
    x = torch.zeros(4).npu()
    x.index_add_(0, torch.tensor([0, 4]).npu(), torch.ones(2).npu())
    with pytest.raises(IndexError, match="index 4 is out of range"):
        x.cpu()
    assert x.tolist() == [0] * 4


def test_results_of_a_size_that_depends_on_the_data(eager_parity):
    def count(x, labels):
        mask = x > 0.5
        return (
            x[mask], x[mask[:, 0], 2:], x[:, mask[0].cpu()], mask.nonzero(), x.masked_select(mask[0]), x[x > 9],
            *labels.unique(return_inverse=True, return_counts=True), labels.view(-1, 2).unique(dim=0),
            labels.unique_consecutive(), labels.bincount(x[0]), x.repeat_interleave(labels, dim=1),
        )  # fmt: skip

    eager_parity(count, torch.randn(9, 700), torch.randint(5, (700,)))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64], ids=str)
def test_long_rows_with_ties_sort_and_select_as_on_the_cpu(parity, dtype):
    def order(x):
        return *x.sort(stable=True, descending=True), *x.topk(5), *x.topk(900, largest=False), *x.median(1)

    parity(order, (torch.randn(3, 5000) * 40).to(dtype))


def test_nan_sorts_last_and_is_found_by_searches(eager_parity):
    def search(x):
        ordered = x.sort(stable=True)
        return *ordered, *x.cummax(0), torch.isin(x, x[:400]), torch.searchsorted(ordered.values[:500], x, right=True)

    x = torch.randn(600).round()
    x[[7, 450]], x[9], x[11] = torch.nan, torch.inf, -0.0
    eager_parity(search, x)


@pytest.mark.parametrize("shape", [(200_003,), (2, 70_001), (3, 100, 333), (70_000, 3)])
def test_a_few_long_rows_are_reduced_in_pieces(parity, shape):
    def reduce(x):
        return (
            x.double().sum(),
            x.amax(),
            x.argmin(),
            x.gt(0).sum(),
            x.norm(),
            x.flatten(1 if x.dim() > 1 else 0).var(-1),
        )

    parity(reduce, torch.randn(shape), tolerance=1e-4)


BAD_CALLS = {
    "index larger than the source": lambda x, i: x.scatter(0, i.expand(7, 4), x[:2]),
    "float index": lambda x, i: x.index_add(0, i.float(), x[:4]),
    "source of another type": lambda x, i: x.index_copy(0, i, x[:4].double()),
    "too few slices": lambda x, i: x.index_copy(0, i, x[:3]),
    "mask of another shape": lambda x, i: x[i > 0],
    "mask of another shape, filled": lambda x, i: assign(x, i > 0, 1),
    "values that do not broadcast": lambda x, i: assign(x, i, x[:3]),
    "k beyond the row": lambda x, i: x.topk(8),
    "negative repeats": lambda x, i: (-i).repeat_interleave(-i),
}


@pytest.mark.parametrize("name", BAD_CALLS)
def test_bad_call_is_refused(refused, name):
    refused(BAD_CALLS[name], torch.randn(6, 7), torch.tensor([4, 1, 5, 1]))


def test_edges_that_samples_miss(eager_parity):
    def apply(large, volume, grid):
        return large.histc(4), torch.nn.functional.grid_sample(volume, grid, align_corners=False)

    grid = torch.tensor([[torch.nan, 0, 0], [0, torch.inf, 0], [0.1, 0.2, 0.3]]).view(1, 1, 1, 3, 3)
    eager_parity(apply, torch.tensor([4e7, 4e7]), torch.randn(1, 2, 3, 3, 3), grid)
