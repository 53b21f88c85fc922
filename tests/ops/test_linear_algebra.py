"""OpInfo's matrices are too small to be cut into blocks, so these are larger."""

import pytest
import torch
from torch import linalg

import torch_npu


def definite(*shape):
    root = torch.randn(*shape, shape[-1], dtype=torch.float64)
    return root @ root.mT + shape[-1] * torch.eye(shape[-1])


@pytest.mark.parametrize("shape", [(0,), (3, 1), (2, 33), (150,)], ids=str)
def test_solvers_agree_with_lapack(parity, shape):
    def solve(a, b):
        factor = linalg.cholesky_ex(a, upper=True).L
        return factor, torch.cholesky_solve(b, factor, True), linalg.solve_ex(a.flip(-1), b)[0], linalg.slogdet(-a)

    parity(solve, definite(*shape), torch.randn(shape[-1], 9, dtype=torch.float64), tolerance=1e-9)


@pytest.mark.parametrize("shape", [(2, 70, 45), (40, 100), (97, 97), (2, 0, 3)], ids=str)
def test_factors_agree_with_lapack(eager_parity, shape):
    def factor(a):
        return linalg.lu_factor_ex(a), linalg.qr(a), torch.geqrf(a), linalg.qr(a, "complete"), linalg.lu(a)[1:]

    eager_parity(factor, torch.randn(shape, dtype=torch.float64), tolerance=1e-9)


@pytest.mark.parametrize("upper", [False, True])
@pytest.mark.parametrize("left", [False, True])
@pytest.mark.parametrize("unit", [False, True])
def test_a_triangular_solve_reads_only_its_triangle(compiled_parity, upper, left, unit):
    whole = torch.randn(2, 1, 70, 70) / 30 + 2 * torch.eye(70)
    triangle = torch.where(
        torch.ones(70, 70).triu().bool() if upper else torch.ones(70, 70).tril().bool(), whole, torch.nan
    )
    right = torch.randn(3, 70, 70)
    compiled_parity(
        lambda a, b: linalg.solve_triangular(a, b, upper=upper, left=left, unitriangular=unit), triangle, right
    )


@pytest.mark.parametrize("transposes", [False, True])
def test_gradients_of_determinants_hold_for_either_layout(transposes):
    a = torch.randn(2, 5, 5, dtype=torch.float64)
    a = (a.mT if transposes else a).requires_grad_()
    on_device = a.detach().npu().requires_grad_()
    for function in (linalg.det, torch.compile(lambda x: linalg.slogdet(x * 2)[1], backend="npu")):
        function(on_device).sum().backward()
    (linalg.det(a) + linalg.slogdet(a * 2)[1]).sum().backward()
    torch.testing.assert_close(on_device.grad.cpu(), a.grad)


def test_the_first_bad_step_is_reported():
    matrix = definite(2, 80)
    matrix[1, 50, 50] = -1
    assert linalg.cholesky_ex(matrix.npu()).info.tolist() == [0, 51]
    with pytest.raises(linalg.LinAlgError, match="order 51"):
        linalg.cholesky(matrix.npu())
    matrix[0, :, 40] = 0
    assert linalg.lu_factor_ex(matrix.npu()).info.tolist() == [41, 0]
    with pytest.raises(linalg.LinAlgError, match="singular"):
        linalg.inv(matrix.npu())


def test_a_pivot_out_of_range_is_a_fault():
    pivots = torch.tensor([1, 9, 3], dtype=torch.int32, device="npu")
    with pytest.raises(RuntimeError, match="pivot is out of range"):
        torch.lu_unpack(torch.eye(3, device="npu"), pivots)[0].cpu()


def test_most_of_a_large_factorisation_is_matrix_products():
    with torch_npu.profile() as profile:
        linalg.cholesky_ex(definite(256).float().npu())
    names = [row.instruction.split("(")[0] for row in profile.rows]
    assert (names.count("factor"), names.count("matmul")) == (8, 7)


@pytest.mark.parametrize("shape", [(2, 40, 7), (5, 5), (3, 9)])
@pytest.mark.parametrize("driver", [None, "gels"])
def test_least_squares_of_full_rank_is_native(shape, driver):
    a = torch.randn(shape, dtype=torch.float64)
    for b in (torch.randn(shape[:-1], dtype=torch.float64), torch.randn(*shape[:-1], 3, dtype=torch.float64)):
        with torch_npu.fallback_policy("error"):
            actual = torch.linalg.lstsq(a.to("npu"), b.to("npu"), driver=driver)
        torch.testing.assert_close(tuple(actual), tuple(torch.linalg.lstsq(a, b, driver=driver)), check_device=False)


def test_least_squares_of_a_lower_rank_is_a_counted_fallback():
    a, b = torch.arange(6.0).unsqueeze(1).expand(6, 3), torch.randn(6, 2)
    torch_npu.reset_stats()
    with torch_npu.fallback_policy("allow"):
        solution = torch.linalg.lstsq(a.to("npu"), b.to("npu")).solution
    torch.testing.assert_close(solution.cpu(), torch.linalg.lstsq(a, b).solution)
    assert list(torch_npu.stats()["fallbacks"]) == ["aten::linalg_lstsq"]
