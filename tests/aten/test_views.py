import pytest
import torch

import torch_npu

VIEWS = {
    "view": lambda x: x.view(6, 4),
    "view_dtype": lambda x: x.view(torch.int16),
    "reshape": lambda x: x[1].reshape(2, 6),
    "as_strided": lambda x: x.as_strided((3, 3), (2, 1), 5),
    "permute": lambda x: x.permute(2, 0, 1),
    "slice": lambda x: x[:, 1:, ::2],
    "expand": lambda x: x[:, :1].expand(2, 5, 4),
    "diagonal": lambda x: x.diagonal(0, 1, 2),
    "unfold": lambda x: x.unfold(2, 2, 1),
    "as_complex": lambda x: torch.view_as_complex(x.view(12, 2)),
    "imag": lambda x: torch.view_as_complex(x.view(12, 2)).imag,
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_view_shares_memory_and_submits_nothing(view):
    host = torch.randn(2, 3, 4)
    base = host.npu()
    torch_npu.reset_stats()
    actual, expected = view(base), view(host)
    assert torch_npu.stats()["submissions"] == 0
    assert actual.untyped_storage().data_ptr() == base.data_ptr()
    assert (actual.stride(), actual.storage_offset()) == (expected.stride(), expected.storage_offset())
    assert torch.equal(actual.cpu(), expected)


def test_view_past_the_storage_is_refused():
    with pytest.raises(RuntimeError, match="out of bounds"):
        torch.empty(4, device="npu").as_strided((5,), (1,))
