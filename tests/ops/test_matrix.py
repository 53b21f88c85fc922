import math

import pytest
import torch
import torch.nn.functional as F

import torch_npu

FACTORS = {
    "contiguous": lambda: (torch.randn(7, 19), torch.randn(19, 35)),
    "transposed": lambda: (torch.randn(19, 7).t(), torch.randn(35, 19).t()),
    "strided": lambda: (torch.randn(7, 38)[:, ::2], torch.randn(20, 70)[1:, 1::2]),
    "expanded": lambda: (torch.randn(1, 19).expand(7, 19), torch.randn(19, 1).expand(19, 35)),
    "one_row": lambda: (torch.randn(1, 19), torch.randn(19, 35)),
    "no_depth": lambda: (torch.randn(7, 0), torch.randn(0, 35)),
    "bfloat16": lambda: (torch.randn(7, 19).bfloat16(), torch.randn(19, 35).bfloat16()),
}


@pytest.mark.parametrize("kind", FACTORS)
def test_products(parity, kind):
    def apply(a, b, bias):
        batched = a.expand(2, -1, -1), b.expand(2, -1, -1)
        return (
            a @ b,
            torch.addmm(bias, a, b),
            torch.addmm(bias, a, b, beta=0.5, alpha=-2),
            torch.bmm(*batched),
            torch.baddbmm(bias, *batched, alpha=0.25),
            a @ b[:, 0],
            torch.addmv(bias[: len(a)], a, b[:, 1], beta=2),
            a[0] @ b[:, 0],
        )

    a, b = FACTORS[kind]()
    parity(apply, a, b, torch.randn(35).to(a.dtype))


def test_a_beta_of_zero_ignores_nan_in_the_bias(parity):
    parity(lambda bias, a: torch.addmm(bias, a, a, beta=0), torch.full((4,), math.nan), torch.randn(4, 4))


def test_in_place_and_out_products(eager_parity):
    def apply(total, out, a, b):
        return total.addmm_(a, b), torch.mm(a, b, out=out)

    eager_parity(apply, torch.randn(3, 5), torch.zeros(5, 3).t(), torch.randn(3, 4), torch.randn(4, 5))


def test_wide_products_keep_every_digit(parity):
    parity(lambda a, b: (a @ b.mT, a.double() @ b.double().mT / 7), *torch.randint(2**24, (2, 3, 21, 9)))


def hiding_mask():
    keep = torch.rand(2, 1, 9, 13) > 0.3
    keep[0, 0, 4] = False
    return keep


ATTENTION = {
    "plain": (lambda: None, {}),
    "causal": (lambda: None, {"is_causal": True}),
    "scaled": (lambda: None, {"scale": 0.7}),
    "bool_mask_with_a_hidden_row": (hiding_mask, {}),
    "additive_mask": (lambda: torch.randn(9, 13), {}),
}


@pytest.mark.parametrize("key_heads", [4, 2])
@pytest.mark.parametrize("kind", ATTENTION)
def test_attention(parity, kind, key_heads):
    make_mask, options = ATTENTION[kind]

    def apply(query, key, value, *mask):
        return F.scaled_dot_product_attention(query, key, value, *mask, enable_gqa=True, **options)

    query, (key, value), mask = (
        torch.randn(2, 9, 4, 8).transpose(1, 2),
        torch.randn(2, 2, key_heads, 13, 8),
        make_mask(),
    )
    parity(apply, query, key, value, *([] if mask is None else [mask]))


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 1, 3)])
def test_attention_is_laid_out_like_its_query(eager_parity, order):
    eager_parity(lambda q: F.scaled_dot_product_attention(q, q, q), torch.randn(2, 3, 5, 8).permute(order))


BAD_CALLS = {
    "depth": lambda x: x @ x,
    "rank": lambda x: torch.mm(x[None], x.t()),
    "dtypes": lambda x: x @ x.t().half(),
    "batch": lambda x: torch.bmm(x[None], x.t().expand(2, 4, 3)),
    "bias_shape": lambda x: torch.addmm(x[0], x, x.t()),
    "bias_rank": lambda x: torch.addmm(x[None, :, :3], x, x.t()),
    "vector_length": lambda x: torch.mv(x, x[0, :1]),
}


@pytest.mark.parametrize("name", BAD_CALLS)
def test_bad_arguments_raise(refused, name):
    refused(BAD_CALLS[name], torch.randn(3, 4))


def test_the_cpu_kernel_judges_a_destination_of_another_type(refused):
    with torch_npu.fallback_policy("allow"):
        refused(lambda x: torch.mm(x, x.t(), out=x.new_empty(3, 3).double()), torch.randn(3, 4))
        refused(lambda x: torch.argmax(x, 0, out=x.new_empty(4)), torch.randn(3, 4))
