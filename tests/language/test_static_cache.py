"""Attention over a cache of a fixed size reads it only as far as the mask shows."""

import pytest
import torch
import torch.nn.functional as F


@pytest.mark.parametrize("is_additive", [False, True])
@pytest.mark.parametrize("lengths", [(1, 1), (40, 17), (0, 0), (3, 100)])
def test_keys_that_no_query_sees_are_not_read(lengths, is_additive):
    query, key, value = torch.randn(2, 6, 2, 16), torch.randn(2, 2, 100, 16), torch.randn(2, 2, 100, 16)
    mask = torch.arange(100) < (torch.tensor(lengths).view(2, 1, 1, 1) - torch.tensor([[1], [0]]))
    mask = torch.where(mask, 0.5, -torch.inf) if is_additive else mask
    expected = F.scaled_dot_product_attention(query, key, value, mask, enable_gqa=True)
    value[:, :, max(*lengths, 1) :] = torch.nan
    found = F.scaled_dot_product_attention(query.npu(), key.npu(), value.npu(), mask.npu(), enable_gqa=True)
    torch.testing.assert_close(found.cpu(), expected)
