"""Error-compensating rounding, after Frantar et al., "GPTQ", ICLR 2023.

Columns are rounded one at a time, and those still to come are moved so as to cancel the error in the layer's output.
"""

import torch
from torch import Tensor

from torch_npu.quantization.numerics.formats import Format

_BLOCK = 64
_LEAST_DAMPING = 0.01


def _damped(moments: Tensor, count: int) -> Tensor:
    """Correlations that come from few rows are mostly noise, and are trusted less."""
    diagonal = moments.diagonal()
    doubt = len(moments) / (4 * count)
    return moments + torch.diag(doubt * diagonal + _LEAST_DAMPING * diagonal.mean() + torch.finfo().tiny ** 0.5)


def compensated_levels(rows: Tensor, scales: Tensor, format: Format, moments: Tensor, count: int) -> Tensor:
    """``moments`` is the mean product of each pair of the input's channels, over ``count`` rows."""
    order = moments.diagonal().argsort(descending=True, stable=True)
    # The upper Cholesky factor of the inverse is the inverse of the factor of the reversed matrix, reversed.
    backwards = order.flip(0)
    factor = torch.linalg.cholesky(_damped(moments.double(), count)[backwards][:, backwards]).float()
    carry = torch.linalg.solve_triangular(factor, torch.eye(len(order)), upper=False).flip(0, 1)
    carry = carry / carry.diagonal()[:, None]
    columns, scales = rows.T[order].contiguous(), scales.T.contiguous()
    groups = (order // format.group).tolist()
    for start in range(0, len(order), _BLOCK):
        end = min(start + _BLOCK, len(order))
        errors = columns.new_empty(end - start, len(rows))
        for place in range(start, end):
            column = columns[place] - carry[start:place, place] @ errors[: place - start]
            columns[place] = format.nearest(column / scales[groups[place]])
            errors[place - start] = column - columns[place] * scales[groups[place]]
        columns[end:].addmm_(carry[start:end, end:].T, errors, alpha=-1)
    return columns[order.argsort()].T
