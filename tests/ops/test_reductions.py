import math

import pytest
import torch

INPUTS = {
    "contiguous": lambda: torch.randn(3, 4, 37),
    "permuted": lambda: torch.randn(37, 3, 4).permute(1, 2, 0),
    "strided": lambda: torch.randn(3, 8, 20)[:, ::2, 1::3],
    "expanded": lambda: torch.randn(3, 1, 5).expand(3, 4, 5),
    "bfloat16": lambda: torch.randn(3, 4, 5).bfloat16(),
    "float64": lambda: torch.randn(3, 4, 5).double(),
}


@pytest.mark.parametrize("kind", INPUTS)
def test_reductions_along_each_kind_of_axis_list(parity, kind):
    def apply(x):
        results = [x.sum(), x.mean(), x.max(), x.min(), x.argmax(), x.var(), x.prod(1), x.cumsum(1), x.cumprod(0)]
        for dim in (0, -1, (0, 2)):
            results += [x.sum(dim), x.mean(dim, keepdim=True), x.amax(dim), x.amin(dim), x.std(dim, correction=0)]
        return [*results, *x.max(1), *x.min(2, keepdim=True), x.argmin(0), *torch.var_mean(x, 2)]

    parity(apply, INPUTS[kind]())


def test_a_zero_dim_tensor_has_the_axes_zero_and_minus_one(parity):
    def apply(x):
        return x.sum(0), x.mean(-1, True), x.amax(0), *x.max(0), x.argmin(), x.cumsum(0), x.any(0), x.softmax(0)

    parity(apply, torch.tensor(2.5))


def test_reducing_nothing_gives_the_identity(parity):
    def apply(x):
        return x.sum(1), x.prod(1), x.mean(1), x.any(1), x.all(), x.amax(0), x.argmax(2), x.norm(dim=1), x.cumsum(1)

    parity(apply, torch.empty(3, 0, 2))


def test_the_first_extreme_wins_and_nan_beats_all(parity):
    x = torch.randint(0, 3, (4, 70)).float()
    x[1, 40], x[1, 66], x[2], x[3, 5] = math.nan, math.nan, -math.inf, math.inf
    parity(lambda x: (x.argmax(1), x.argmin(1), *x.max(1), *x.min(0), x.argmax(), x.amax(1), x.min()), x)


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int32])
def test_integer_totals_widen_to_int64(parity, dtype):
    def apply(x):
        return x.sum(), x.prod(0), x.cumsum(1), x.sum(1, dtype=torch.int8), x.amax(0), x.any(1), x.all(dim=())

    parity(apply, torch.randint(0, 200, (3, 40)).to(dtype))


def test_large_integers_stay_exact(parity):
    parity(lambda x: (x.sum(), x.cumsum(0), x.argmax(), x.max()), torch.tensor([2**60, 2**60 + 1, 3]))


def test_long_half_sums_accumulate_in_float(eager_parity):
    eager_parity(lambda x: (x.sum(), x.mean()), torch.ones(5000, dtype=torch.bfloat16))


def test_variance_survives_a_large_mean(eager_parity):
    eager_parity(lambda x: x.var(1), torch.randn(3, 300) + 1e4, tolerance=1e-4)


def test_vector_norms(parity):
    orders = [0, 1, 2, 3, -1, 0.5, math.inf, -math.inf]
    parity(lambda x: [torch.linalg.vector_norm(x, order, dim=1) for order in orders], torch.randn(3, 9))


def test_isin(parity):
    def apply(x, tests):
        return torch.isin(x, tests), torch.isin(x, 3, invert=True), torch.isin(2, tests), torch.isin(x, tests[:0])

    parity(apply, torch.randint(0, 6, (3, 5)), torch.tensor([[1, 2], [5, 9]]))


def test_out_and_in_place_forms_accumulate_in_the_destination_type(eager_parity):
    def apply(x, counts, wide, values, indices):
        return torch.sum(x, 1, out=wide), *torch.max(x, 1, out=(values, indices)), counts.cumsum_(0), x.cumsum_(1)

    outs = torch.zeros(3).double(), torch.zeros(6)[::2], torch.zeros(0).long()
    eager_parity(apply, torch.randn(3, 8), torch.arange(5, dtype=torch.int32), *outs)


BAD_CALLS = {
    "axis": lambda x: x.sum(2),
    "repeated_axis": lambda x: x.sum((1, -1)),
    "integer_mean": lambda x: x.long().mean(),
    "integer_variance": lambda x: x.long().var(),
    "bool_argmax": lambda x: (x > 0).argmax(),
    "empty_max": lambda x: x[:0].max(),
    "empty_amax": lambda x: x[:0].amax(0),
    "empty_argmin": lambda x: x[:0].argmin(),
    "empty_infinity_norm": lambda x: torch.linalg.vector_norm(x[:0], math.inf),
    "narrowing_norm": lambda x: torch.linalg.vector_norm(x, dtype=torch.float16),
}


@pytest.mark.parametrize("name", BAD_CALLS)
def test_bad_arguments_raise(refused, name):
    refused(BAD_CALLS[name], torch.randn(3, 4))
