import itertools

import pytest
import torch

import torch_npu

ROUTES = [("cpu", "npu"), ("npu", "cpu"), ("npu", "npu"), ("npu:0", "npu:1")]
REAL_DTYPES = [
    *(torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.float16, torch.bfloat16, torch.float32, torch.float64),
]
# Each takes a 4 x 6 view of an 8 x 12 tensor.
LAYOUTS = [
    lambda x: x.flatten()[5:29].view(4, 6),
    lambda x: x.flatten()[3:27].view(6, 4).t(),
    lambda x: x[2:6, 3:9],
    lambda x: x[::2, 1::2],
    lambda x: x.t()[1:5, 2:],
]
BROADCASTS = [lambda x: x[3, :6], lambda x: x[:4, 5:6], lambda x: x[1, 1], lambda x: x[2, ::2].expand(4, 6)]

each_route = pytest.mark.parametrize("route", ROUTES, ids="->".join)


def check_copy(route, source, destination, source_view=torch.detach, destination_view=torch.detach):
    """Compares the whole of the destination, so that a write outside the view shows."""
    actual, expected = destination.to(route[1], copy=True), destination.clone()
    destination_view(actual).copy_(source_view(source.to(route[0])))
    destination_view(expected).copy_(source_view(source))
    torch.testing.assert_close(actual.cpu(), expected, rtol=0, atol=0)


@each_route
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_copy_touches_only_the_view(route, dtype):
    for source_view, destination_view in itertools.product(LAYOUTS + BROADCASTS, LAYOUTS):
        check_copy(route, torch.randn(8, 12), torch.randn(8, 12, dtype=dtype), source_view, destination_view)
    assert torch_npu.stats()["fallbacks"] == {}


@each_route
def test_real_dtypes_convert_without_fallback(route):
    for source, destination in itertools.product(REAL_DTYPES, repeat=2):
        check_copy(route, (torch.arange(37) * 2.75).to(source), torch.zeros(37, dtype=destination))
    assert torch_npu.stats()["fallbacks"] == {}


@each_route
@pytest.mark.parametrize("dtype", [torch.complex64, torch.complex128, torch.float8_e4m3fn, torch.uint16])
def test_any_dtype_copies_to_itself(route, dtype):
    source, destination = (torch.rand(2, 8, 12) * 100).to(dtype)
    check_copy(route, source, destination, LAYOUTS[3], LAYOUTS[4])
    assert torch_npu.stats()["fallbacks"] == {}


@pytest.mark.parametrize("dtype", [torch.complex64, torch.float8_e8m0fnu])
def test_other_conversions_are_native(dtype):
    check_copy(("npu", "npu"), torch.randn(8, 12), torch.zeros(8, 12, dtype=dtype), LAYOUTS[3], LAYOUTS[2])
    assert torch_npu.stats()["fallbacks"] == {}


@each_route
@pytest.mark.parametrize("dtype", [torch.complex64, torch.complex128])
def test_conjugate_and_negative_views_are_honoured(route, dtype):
    views = [LAYOUTS[0], lambda x: LAYOUTS[0](x).conj(), lambda x: LAYOUTS[3](x).conj()._neg_view()]
    imaginary_parts = [lambda x: x.imag, lambda x: x.conj().imag]
    for pair in [*itertools.product(views, repeat=2), *itertools.product(imaginary_parts, repeat=2)]:
        check_copy(route, torch.randn(8, 12, dtype=torch.complex64), torch.randn(8, 12, dtype=dtype), *pair)


@each_route
def test_large_and_empty_tensors_are_copied(route):
    for size in (0, 1_000_003):
        check_copy(route, torch.randn(size), torch.zeros(size))


@each_route
def test_bad_shapes_are_reported(route):
    source = torch.ones(2, 3, device=route[0])
    with pytest.raises(RuntimeError, match="must match the size"):
        torch.empty(2, 4, device=route[1]).copy_(source)
    with pytest.raises(RuntimeError, match="doesn't match the broadcast shape"):
        torch.empty(3, device=route[1]).copy_(source)
    with pytest.raises(RuntimeError, match="more than one element"):
        torch.empty(3, device=route[1]).expand(2, 3).copy_(source)


def test_partial_overlap_is_refused():
    tensor = torch.arange(8).npu()
    with pytest.raises(RuntimeError, match="single memory location"):
        tensor[1:].copy_(tensor[:-1])


def test_overlap_that_pytorch_cannot_see_reads_before_it_writes():
    host = torch.randn(5, 300)
    tensor = host.npu()
    tensor[:, 1:] = tensor[:, :-1]
    assert torch.equal(tensor[:, 1:].cpu(), host[:, :-1])


def test_source_may_change_as_soon_as_an_upload_returns():
    for size in (8, 100_000):
        source = torch.ones(size)
        uploaded = source.to("npu", non_blocking=True)
        source.zero_()
        assert uploaded.cpu().all()


@pytest.mark.parametrize(
    ("value", "dtype"), [(True, torch.bool), (2**62 + 1, torch.int64), (0.5, torch.bfloat16), (1 - 2j, torch.complex64)]
)
def test_item_is_exact(value, dtype):
    element = torch.tensor([0, value], dtype=dtype).npu()[1]
    assert element.item() == value
    assert element.conj().item() == value.conjugate()


def test_large_downloads_are_ordinary_tensors_that_reuse_only_freed_memory():
    source = torch.randn(700, 600).t()
    on_device = source.npu()
    first, second = on_device.cpu(), (on_device + 1).cpu()
    address = second.data_ptr()
    del second
    third = on_device.neg().cpu()
    assert third.data_ptr() == address
    assert (first.stride(), third.is_pinned()) == (source.stride(), False)
    torch.testing.assert_close((first, third), (source, -source), rtol=0, atol=0)
    assert torch.equal(first.share_memory_(), source)
    assert torch.equal(third.t().resize_(800, 600)[:700], -source.t())
    complex_source = torch.randn(1 << 18, dtype=torch.complex64)
    assert torch.equal(complex_source.npu().conj().cpu(), complex_source.conj())
