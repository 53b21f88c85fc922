"""Sizes and numbers that depend on the data, and random numbers, in a file."""

import itertools

import pytest
import torch
from torch import nn
from torch._higher_order_ops import while_loop
from torch.export import Dim
from torch.testing import assert_close

import torch_npu
from torch_npu.deploy.inspection import as_text, inspect


def add_where_positive(x):
    y = x.clone()
    y[x > 0] += x[x > 0].cumsum(0)
    return y


def narrow_twice(x):
    rows = x[x[:, 0] > 0]
    kept = rows[:, 1] > 0
    return rows.softmax(1)[kept] @ x.T, kept.sum(), rows.shape[0]


FUNCTIONS = {
    "nonzero": lambda x: (x > 0).nonzero(),
    "where": lambda x: torch.where(x > 0),
    "mask": lambda x: x[x > 0] * 2,
    "rows": lambda x: x[x[:, 0] > 0].sum(0),
    "columns": lambda x: x[:, x[0] > 0],
    "masked_select": lambda x: x.masked_select(x[:1] > 0),
    "write": add_where_positive,
    "twice": narrow_twice,
    "unique": lambda x: x.round().unique(return_inverse=True, return_counts=True),
    "runs": lambda x: x.sign().unique_consecutive(return_counts=True),
    "each_of_many": lambda x: [x[:, i % 3][x[:, i % 3] > i / 9].sort().values for i in range(8)],
}


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("dynamic", [False, True])
def test_any_count_gives_the_cpus_result(deploy, name, dynamic):
    function = FUNCTIONS[name]
    loaded = deploy(function, torch.randn(6, 3), shapes=[{0: Dim("rows")} if dynamic else None])
    for rows, shift in itertools.product((1, 6, 200) if dynamic else (6,), (-9, -1.3, -0.8, 0, 1, 9)):
        assert_close(loaded(x := torch.randn(rows, 3) + shift), function(x))


@pytest.mark.parametrize("shift", [-9, 0])
def test_npu_run_writes_only_what_was_kept(deploy, npu_run, path, shift):
    deploy(lambda x: narrow_twice(x)[0], torch.randn(40, 3))
    assert_close(npu_run(x := torch.randn(40, 3) + shift), [narrow_twice(x)[0]])
    assert "d1 is the size of index_1, from 0 to 40, which the data chooses" in as_text(inspect(path), False)
    with pytest.warns(UserWarning, match="greatest"):
        assert sum(row.multiply_adds for row in torch_npu.estimate(path).rows) == 40 * 3 * 40


def test_the_layers_before_a_count_run_once(deploy):
    class Detector(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(16, 16)
            self.register_buffer("seen", torch.zeros(()))

        def forward(self, x):
            y = self.layer(x)
            kept = y[y[:, 0] > 0] + self.seen
            self.seen += kept.shape[0]
            return kept

    model, x = Detector(), torch.randn(32, 16)
    loaded = deploy(model, x)
    with torch_npu.profile() as profile:
        assert_close(loaded(x), model(x))
    assert sum(row.instruction.startswith("matmul") for row in profile.rows) == 1
    assert_close(loaded(x), model(x))


def test_a_number_that_sizes_nothing_stays_on_the_device(deploy, path):
    def function(x, at):
        n = at.item()
        torch._check(n >= 0)
        torch._check(n <= 3)
        return x[n] * (n + 1) / x.max().item(), x.narrow(0, n, 2), x.select_scatter(x[0] * 0, 0, n)

    x = torch.randn(5, 2)
    loaded = deploy(function, x, torch.tensor(1))
    for at in map(torch.tensor, range(4)):
        assert_close(loaded(x, at), function(x, at))
    assert len(inspect(path)["programs"]) == 1
    with pytest.raises(RuntimeError, match="<= 3"):
        loaded(x, torch.tensor(4))


def test_an_item_gives_a_size_within_its_bounds(deploy):
    def function(x, count):
        n = count.item()
        torch._check(n >= 0)
        torch._check(n <= x.shape[0])
        return x[:n] + torch.arange(n), x.topk(n).values

    loaded = deploy(function, torch.randn(9), torch.tensor(3), shapes=[{0: Dim("length")}, None])
    for length, count in [(9, 0), (9, 1), (9, 9), (300, 200)]:
        assert_close(loaded(x := torch.randn(length), torch.tensor(count)), function(x, torch.tensor(count)))
    with pytest.raises(ValueError, match="10, but it must be from 0 to 9"):
        loaded(torch.randn(9), torch.tensor(10))


def test_a_size_needs_a_bound(deploy):
    def forward(count):
        return torch.ones(count.item())

    with pytest.raises(RuntimeError, match=r"test_data_sizes\.py.*no upper bound"):
        deploy(forward, torch.tensor(3))


def test_a_size_cannot_change_inside_a_loop(deploy):
    def function(x):
        return while_loop(lambda x: x.sum() < 9, lambda x: (x + x[x > 0].sum(),), (x,))

    with pytest.raises(RuntimeError, match="inside a loop"):
        deploy(function, torch.ones(3))


def test_a_count_that_the_program_cannot_take_is_an_error(deploy):
    loaded = deploy(lambda x: x[x > 0].max(), torch.randn(5))
    assert loaded(torch.tensor([1.0, -2, 3, 0, 2])) == 3
    with pytest.raises(ValueError, match="the size of index = 0"):
        loaded(-torch.ones(5))


def test_a_fault_stops_the_later_stages(deploy, npu_run):
    loaded = deploy(lambda x, i: x[i][x[i] > 0], torch.randn(5), torch.tensor([1, 2]))
    with pytest.raises(IndexError, match="out of range"):
        loaded(torch.ones(5), torch.tensor([1, 7]))
    assert "out of range" in npu_run(torch.ones(5), torch.tensor([1, 7]))
    assert_close(loaded(torch.ones(5), torch.tensor([1, 2])), torch.ones(2))


def test_repeats(deploy):
    def function(x, repeats):
        whole = x.repeat_interleave(repeats)
        torch._check(whole.shape[0] <= 20)
        return whole, x.repeat_interleave(repeats.flip(0), output_size=6)

    x, repeats = torch.randn(4), torch.tensor([0, 4, 0, 2])
    assert_close(deploy(function, x, repeats)(x, repeats), function(x, repeats))


def greedy_suppression(boxes, scores, overlap):
    kept = []
    for i in scores.argsort(descending=True, stable=True).tolist():
        sides = (torch.minimum(boxes[i, 2:], boxes[kept, 2:]) - torch.maximum(boxes[i, :2], boxes[kept, :2])).clamp(
            min=0
        )
        areas = (boxes[:, 2:] - boxes[:, :2]).prod(1)
        kept += [] if (sides.prod(1) / (areas[i] + areas[kept] - sides.prod(1)) > overlap).any() else [i]
    return torch.tensor(kept, dtype=torch.int64)


def test_torchvisions_suppression_follows_a_threshold(deploy):
    with torch.library._scoped_library("torchvision", "FRAGMENT") as library:
        library.define("nms(Tensor dets, Tensor scores, float iou_threshold) -> Tensor")
        library.impl("nms", greedy_suppression, "CPU")
        size = lambda: torch.library.get_ctx().new_dynamic_size()  # noqa: E731
        torch.library.register_fake(
            "torchvision::nms", lambda b, *_: b.new_empty(size(), dtype=torch.int64), lib=library
        )

        def detect(boxes, scores):
            is_sure = scores > 0.5
            return boxes[is_sure][torch.ops.torchvision.nms(boxes[is_sure], scores[is_sure], 0.3)]

        boxes = torch.rand(300, 2, 2).cumsum(1).flatten(1)
        loaded = deploy(detect, boxes, torch.rand(300))
        for scores in (torch.rand(300), torch.rand(300) * 0.505, torch.zeros(300), torch.ones(300)):
            assert_close(loaded(boxes, scores), detect(boxes, scores))


def noisy(x):
    return (
        torch.dropout(x, 0.5, True) + torch.randn_like(x),
        torch.multinomial(x.softmax(1), 1),
        torch.randint(9, (3,), device=x.device),
    )


def test_a_file_draws_what_eager_mode_does_from_the_same_seed(deploy, npu_run):
    x = torch.randn(4, 6)
    loaded = deploy(noisy, x)
    first = loaded(x)
    assert_close(tuple(npu_run(x)), first)
    for seed in (5, 0):
        loaded.reset(seed)
        torch.npu.manual_seed(seed)
        for _ in range(2):
            assert_close(loaded(x), noisy(x.to("npu")), check_device=False)
    loaded.reset()
    assert_close(loaded(x), first)


def test_no_pass_and_no_stage_repeats_a_draw(deploy):
    def function(x):
        def step(i, draws):
            return i + 1, draws.index_copy(0, i[None], torch.rand(1, 4))

        draws = while_loop(lambda i, _: i < 5, step, (torch.tensor(0), torch.zeros(5, 4)))[1]
        return torch.cat([draws.flatten(), torch.rand(4), torch.rand_like(x[x > 0])])

    loaded = deploy(function, torch.ones(4))
    assert torch.cat([loaded(torch.ones(4)) for _ in range(2)]).unique().numel() == 2 * 28
