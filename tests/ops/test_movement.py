import pytest
import torch
import torch.nn.functional as F

import torch_npu

INPUTS = {
    "contiguous": lambda: torch.randn(2, 3, 4, 5),
    "channels_last": lambda: torch.randn(2, 3, 4, 5).contiguous(memory_format=torch.channels_last),
    "strided": lambda: torch.randn(2, 3, 8, 6)[:, :, ::2, 1:],
    "bool": lambda: torch.randn(2, 3, 4, 5) > 0,
    "int16": lambda: torch.randint(-999, 999, (2, 3, 4, 5), dtype=torch.int16),
    "bfloat16": lambda: torch.randn(2, 3, 4, 5).bfloat16(),
    "empty": lambda: torch.randn(0, 3, 4, 5),
}


@pytest.mark.parametrize("kind", INPUTS)
def test_joining_and_rearranging(parity, kind):
    def apply(x):
        return (
            torch.cat([x, x[:, :1], x], 1),
            torch.stack([x, x], -1),
            F.pad(x, (1, 2, -1, 3), value=1),
            x.tril(-1),
            x.triu(2),
            x.flip(1, 3),
            x.roll((1, -7), (2, 3)).contiguous(),  # As on CUDA. The CPU keeps channels last.
            x.roll(3),
            x.repeat(2, 1, 2, 1, 3),
            x.slice_scatter(x[..., :2], 3, 1, 3),
            x.slice_scatter(x[..., :2], 3, 1, None, 2),
            x.select_scatter(x[:, 0], 1, -1),
        )

    parity(apply, INPUTS[kind](), tolerance=0)


@pytest.mark.parametrize("kind", INPUTS)
def test_indexing(parity, kind):
    def apply(x, index, grid):
        return (
            x.index_select(2, index),
            x.index_select(1, index[0].int()),
            x.gather(3, grid[: len(x)]),
            x[:, index],
            x[:, index[:, None], index - 3],
            x[:, index, :, index],
        )

    parity(apply, INPUTS[kind](), torch.tensor([2, 0, 2, 1]), torch.randint(0, 5, (2, 2, 4, 7)), tolerance=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64, torch.bool])
def test_index_copy_updates_a_cache(parity, dtype):
    def apply(cache, index, new):
        return (
            cache.index_copy(-2, index[:1], new[:, :1]),
            cache.index_copy(1, index[:0], new[:, :0]),
            cache.index_copy_(1, index, new),
        )

    cache, new = (torch.randn(2, length, 4).mul(3).to(dtype) for length in (7, 3))
    parity(apply, cache, torch.tensor([6, 0, 3]), new, tolerance=0)


@pytest.mark.parametrize("bad", [-1, 7])
def test_index_copy_checks_its_indices(bad):
    with pytest.raises(IndexError, match=f"index {bad} is out of range"):
        torch.zeros(7).npu().index_copy(0, torch.tensor([bad]).npu(), torch.ones(1).npu()).cpu()


def test_more_tensors_than_a_command_holds_are_joined_on_the_cpu():
    with torch_npu.fallback_policy("allow"):
        assert torch.cat([torch.ones(1).npu()] * 70000).sum().item() == 70000


@pytest.mark.filterwarnings("ignore:An output with one or more elements was resized")
def test_a_resized_destination_is_laid_out_like_a_new_result(eager_parity):
    eager_parity(lambda x: torch.add(x.t(), 1, out=x.new_empty(3)), torch.randn(3, 4))


def test_embedding(parity):
    def apply(table, ids):
        return F.embedding(ids, table), F.embedding(ids.t().int(), table), F.embedding(ids[0, 0], table)

    parity(apply, torch.randn(9, 20).t(), torch.randint(0, 20, (3, 4)), tolerance=0)


def test_cat_promotes_and_skips_one_dimensional_empties(parity):
    parity(lambda a, b: torch.cat([a.new_empty(0), a, b], -2), torch.randn(2, 3), torch.arange(3)[None])


def test_views_inside_a_graph(compiled_parity):
    def apply(x):
        views = [x.view(-1, 5), x.permute(2, 0, 1), x[0].t(), x[:, -1, 1:99:2], x[:, 3:1], x[:1].squeeze(), x[None]]
        views += [x[:, :1].expand(2, -1, 6, -1), x.transpose(0, 2).reshape(10, 6), x.unfold(2, 3, 2), x.detach()]
        return [view + 1 for view in (*views, *x.split(3, 1), *x.split([1, 0, 4], 2), *x.unbind(0))]

    compiled_parity(apply, torch.randn(3, 4, 5))


def test_factories(parity):
    def apply(x):
        here = {"device": x.device}
        ranges = [(5,), (2, 2), (9, -4, -3), (0.5, 2.1, 0.25), (2**60, 2**60 + 3)]
        return [torch.arange(*bounds, **here) for bounds in ranges] + [
            torch.arange(4, dtype=torch.bfloat16, **here),
            torch.full((2, 3), 7, **here),
            torch.full((2,), True, **here),
            torch.zeros(3, **here),
            torch.ones(2, dtype=torch.int8, **here),
            torch.full_like(x, 2.5),
            torch.ones_like(x, dtype=torch.bool),
            x.new_zeros(4),
            x.new_full((2,), -1),
            x.to(torch.int32),
        ]

    parity(apply, torch.randn(3, 4).t() * 9)


@pytest.mark.parametrize("bad", [3, -4])
def test_an_index_out_of_range_raises_and_the_device_recovers(bad):
    x, index = torch.ones(3, 3, device="npu"), torch.tensor([0, bad], device="npu")
    for read in (lambda: x[index], lambda: x.index_select(1, index), lambda: x.gather(0, index[None])):
        with pytest.raises((IndexError, RuntimeError), match=r"(?i)index"):
            read().cpu()
    assert x.sum().item() == 9


BAD_CALLS = {
    "cat_shapes": lambda x: torch.cat([x, x.t()]),
    "cat_scalars": lambda x: torch.cat([x[0, 0], x[0, 0]]),
    "cat_axis": lambda x: torch.cat([x, x], 2),
    "stack_shapes": lambda x: torch.stack([x, x[:2]]),
    "overcropping": lambda x: F.pad(x, (-3, -2)),
    "vector_triangle": lambda x: x[0].tril(),
    "repeated_flip": lambda x: x.flip(0, 0),
    "roll_lists": lambda x: x.roll((1, 2), 0),
    "short_repeat": lambda x: x.repeat(2),
    "float_index": lambda x: x.index_select(0, x[0]),
    "matrix_index": lambda x: x.index_select(0, x.long()),
    "gather_rank": lambda x: x.gather(0, x[0].long()),
    "gather_size": lambda x: x[:2].gather(1, x.long()),
    "index_shapes": lambda x: x[x[0].long(), x[:, 0].long()],
    "zero_step": lambda x: torch.arange(0, 3, 0, device=x.device),
    "backward_range": lambda x: torch.arange(3, 0, device=x.device),
}


@pytest.mark.parametrize("name", BAD_CALLS)
def test_bad_arguments_raise(refused, name):
    refused(BAD_CALLS[name], torch.zeros(3, 4))
