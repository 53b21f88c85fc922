"""Ops that take another form in a file: complex numbers, solvers, strided views and mixtures of experts."""

import math

import pytest
import torch
from torch import fft, linalg
from torch.export import Dim

import torch_npu


def rotated(x):
    turns = torch.polar(torch.ones_like(x[:, :4]), x[:, 4:])
    return torch.view_as_real(torch.view_as_complex(x.unflatten(1, (4, 2))) * turns.conj() / 2j)


def overwritten(x):
    y = x * 2
    y.as_strided((2, 2), (3, 1), 1).zero_()
    return y


def complex_constants(x):
    z = torch.complex(x, x.T)
    made = torch.zeros_like(z), z.new_zeros(8, 8), torch.full_like(z, 3), torch.full_like(z, 1 - 2j)
    return torch.view_as_real(torch.stack([*made, torch.where(x > 0, z, 2.0), torch.where(x > 0, 1j, x)], -1))


FUNCTIONS = {
    "rotation": rotated,
    "spectra": lambda x: (
        fft.rfft2(x).abs(),
        fft.irfft(fft.rfft(x)[:, :3], 8),
        fft.fftn(x).real,
        fft.ihfft(x).cdouble().imag,
    ),
    "solvers": lambda x: (linalg.solve(x, x[0]), linalg.cholesky(x @ x.T + torch.eye(8)), x.det(), linalg.qr(x).Q),
    "windows": lambda x: (
        (x + 1).as_strided((3, 4), (5, 2), 7),
        (x.T * 2).as_strided((6,), (9,)),
        x[2:].as_strided((3,), (2,), 20),
    ),
    "windows on what was a view": lambda x: (
        (x.as_strided((3, 4), (1, 8)) * 2).as_strided((5,), (1,)),
        x.as_strided((2, 4), (1, 2)).as_strided((5,), (1,)),
        (x.view(4, 4, 4).diagonal() * 2).as_strided((5,), (1,)),
    ),
    "conjugate's parts": lambda x: (fft.fft(x).conj().imag + x, fft.fft(x).conj()[1:].imag),
    "complex constants": complex_constants,
    "inverted spectrogram": lambda x: torch.istft(fft.rfft(x.view(2, 8, 4)).mT, 4, 2, window=torch.ones(4)),
    "broadcast factor": lambda x: torch.cholesky_solve(x.view(2, 8, 4), x.tril().expand(3, 1, 8, 8)),
    "bits": lambda x: (
        x.view(torch.int32) >> 23,
        x.T.contiguous().view(torch.uint8)[:, 3::4],
        x.half().view(torch.float32).view(torch.int16),
        (x > 0).view(torch.int64),
    ),
    "no channels": lambda x: torch.conv1d(x[None, :0], x[:3, :0, None]),
    "tensor's inverse": lambda x: linalg.tensorinv(x.view(2, 4, 8)),
    "copies of views": lambda x: (x.narrow_copy(1, 2, 3), torch.permute_copy(x, (1, 0)), *torch.unbind_copy(x, 1)),
    "signs and distances": lambda x: (x.copysign(-0.0), x.int().copysign(2), x.dist(x.T, 3)),
    "powers of two": lambda x: (x.ldexp(x), (x * 1e-30).ldexp(torch.arange(140, 148)), x.ldexp(-2000 * x.abs().int())),
    "written window": overwritten,
    "masked_scatter": lambda x: x[0].masked_scatter(x > 0, x.flip(0)),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_file_agrees(deploy, name):
    x = torch.randn(8, 8) + 4 * torch.eye(8)
    torch.testing.assert_close(deploy(FUNCTIONS[name], x)(x), FUNCTIONS[name](x), rtol=1e-4, atol=1e-4)


def test_audio_of_any_length_goes_through_a_stored_complex_filter(deploy):
    class Filter(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.window = torch.nn.Buffer(torch.hann_window(40))
            self.gains = torch.nn.Buffer(torch.randn(21, 1, dtype=torch.complex64).conj())

        def forward(self, audio):
            return (torch.stft(audio, 40, 10, window=self.window, return_complex=True) * self.gains + 1).abs()

    model = Filter()
    loaded = deploy(model, torch.randn(2, 200), shapes=[{1: Dim.DYNAMIC(min=50, max=900)}])
    for audio in (torch.randn(2, 50), torch.randn(2, 777)):
        torch.testing.assert_close(loaded(audio), model(audio), rtol=1e-4, atol=1e-4)


def test_a_singular_matrix_is_a_fault(deploy):
    with pytest.raises(RuntimeError, match="the matrix is not singular"):
        deploy(lambda x: linalg.inv(x), torch.eye(3))(torch.ones(3, 3))


def test_a_window_that_leaves_its_tensor_is_a_fault(deploy):
    with pytest.raises(IndexError, match="out of range"):
        deploy(lambda x: x[4:].as_strided((3,), (1,), 2), torch.ones(8))(torch.ones(8))


@pytest.mark.parametrize(
    "window",
    [
        lambda x: x.diagonal().as_strided((2,), (1,)),
        lambda x: x.as_strided((2, 2), (4, 1), 1).as_strided((3,), (1,)),
        lambda x: x.as_strided((6,), (1,), 4)[1:].as_strided((2,), (1,), 1),
    ],
)
def test_a_window_on_the_storage_behind_another_is_refused(deploy, window):
    with pytest.raises(RuntimeError, match=r"as_strided.*has gaps or is itself a window"):
        deploy(window, torch.ones(4, 4))


class Experts(torch.nn.Module):
    def __init__(self, count):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.randint(-2, 3, (count, 32, 64)).bfloat16())

    def forward(self, rows, ends):
        return torch._grouped_mm(rows, self.weight.mT, ends)


@pytest.mark.parametrize("counts", [[0, 1, 0, 1], [9, 0, 0, 0], [0, 0, 0, 9], [4, 4, 4, 1], [1, 30, 0, 2]], ids=str)
def test_each_row_meets_its_expert(deploy, counts):
    model, inputs = (
        Experts(4),
        (torch.randint(-2, 3, (sum(counts), 64)).bfloat16(), torch.tensor(counts).cumsum(0).int()),
    )
    assert torch.equal(deploy(model, *inputs)(*inputs), model(*inputs))


@pytest.mark.parametrize("example", [[1, 0, 1, 0], [4, 4, 4, 1]], ids=str)
def test_one_file_takes_fewer_rows_than_experts_and_more(deploy, example):
    def routed(counts):
        return torch.randint(-2, 3, (sum(counts), 64)).bfloat16(), torch.tensor(counts).cumsum(0).int()

    model = Experts(4)
    loaded = deploy(model, *routed(example), shapes=[{0: Dim.DYNAMIC(max=64)}, None])
    for inputs in map(routed, ([0, 0, 1, 0], [0, 1, 0, 1], [3, 0, 0, 1], [1, 3, 3, 1], [1, 30, 0, 2])):
        assert torch.equal(loaded(*inputs), model(*inputs))


def test_a_token_costs_by_the_experts_that_it_uses(deploy, path):
    def modelled_bytes(count):
        deploy(Experts(count), torch.randn(2, 64).bfloat16(), torch.arange(1, count + 1).clamp(max=2).int())
        return torch_npu.estimate(path).dram_bytes

    assert modelled_bytes(64) < 1.1 * modelled_bytes(4)


@pytest.mark.parametrize("is_state", [False, True])
def test_a_write_to_a_slice_moves_only_that_slice(deploy, path, is_state):
    class Writer(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.cache = torch.nn.Buffer(torch.randn(4, 1000, 64))

        def forward(self, row, given):
            cache = self.cache if is_state else given
            cache[:, 7:8] = row
            return cache[:, 5:10].sum(1)

    model, row, given = Writer(), torch.randn(4, 1, 64), torch.randn(4, 1000, 64)
    loaded, ours = deploy(model, row, given), given.clone()
    torch.testing.assert_close((loaded(row, ours), ours), (model(row, given), given))
    assert torch_npu.estimate(path).dram_bytes < 20 * row.nbytes


@pytest.mark.parametrize("start", [0, 1, 2, 5])
def test_a_write_to_a_slice_keeps_old_values_for_those_that_read_them(deploy, start):
    def shift(x):
        old = x.clone()
        x[start : start + 3] = x[1:4] * 2 + x[start : start + 3]
        x[-1, 1:] = 7
        return (x @ old.T).sum(0) + old.sum()

    ours, theirs = (torch.arange(36.0).view(9, 4) for _ in range(2))
    torch.testing.assert_close((deploy(shift, ours.clone())(ours), ours), (shift(theirs), theirs))


@pytest.mark.parametrize("factor", [0.5, 0.6, 0.7, 1.1, 0.29, 2 / 3, 1.5])
def test_a_dynamic_size_is_scaled_as_python_scales_it(deploy, factor):
    """In float64, 90 * 0.7 is less than 63, and 50 * 1.1 is more than 55."""

    def lengths(x):
        size = x.shape[0]
        return [x.new_zeros(n) for n in (torch.sym_int(size * factor), math.ceil(factor * size), math.ceil(size / 3))]

    loaded = deploy(lengths, torch.zeros(100), shapes=[{0: Dim.DYNAMIC(min=16, max=2000)}])
    for x in map(torch.zeros, range(16, 2001)):
        assert [*map(len, loaded(x))] == [*map(len, lengths(x))]


@pytest.mark.parametrize(("mode", "factor"), [("linear", 0.5), ("linear", 0.7), ("nearest", 1.7)])
def test_a_dynamic_length_is_resized_by_a_factor(deploy, mode, factor):
    model = torch.nn.Upsample(scale_factor=factor, mode=mode)
    loaded = deploy(model, torch.randn(1, 2, 100), shapes=[{2: Dim.DYNAMIC(min=16, max=2000)}])
    for x in (torch.randn(1, 2, length) for length in (17, 90, 1333)):
        torch.testing.assert_close(loaded(x), model(x), rtol=1e-3, atol=1e-3)
