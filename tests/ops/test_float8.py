import pytest
import torch

FORMATS = [torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e4m3fnuz, torch.float8_e5m2fnuz]


def every(dtype):
    count = 256**dtype.itemsize
    return torch.arange(count).to(torch.uint8 if count == 256 else torch.int16).view(dtype)


@pytest.mark.parametrize("dtype", FORMATS, ids=str)
def test_every_code_decodes_as_on_the_cpu(dtype):
    for wide in (torch.float32, torch.bfloat16):
        actual, expected = every(dtype).npu().to(wide).cpu(), every(dtype).to(wide)
        torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)
        assert torch.equal(actual.nan_to_num().signbit(), expected.nan_to_num().signbit())


@pytest.mark.parametrize("dtype", FORMATS, ids=str)
def test_every_half_and_its_neighbours_encode_as_on_the_cpu(dtype):
    halves = torch.cat([every(torch.float16).float(), every(torch.bfloat16).float()])
    values = torch.stack([halves, halves.nextafter(halves * 2), halves.nextafter(halves / 2)]).t()
    values = values.where(values == values, torch.nan)  # The sign of a NaN is not kept.
    assert torch.equal(values.npu().to(dtype).view(torch.uint8).cpu(), values.to(dtype).view(torch.uint8))


@pytest.mark.parametrize("dtype", [*FORMATS, torch.complex64, torch.uint16], ids=str)
def test_types_that_are_only_stored_can_be_filled(dtype):
    tensor = torch.zeros(3, 4, dtype=dtype, device="npu")
    tensor[:, 1].fill_(2)
    assert tensor.cpu().tolist() == [[0, 2, 0, 0]] * 3
