import math

import pytest
import torch
import torch.nn.functional as F

IMAGES = {
    "contiguous": lambda: torch.randn(2, 6, 5, 7),
    "channels_last": lambda: torch.randn(2, 6, 5, 7).contiguous(memory_format=torch.channels_last),
    "strided": lambda: torch.randn(2, 6, 10, 7)[:, :, ::2],
    "bfloat16": lambda: torch.randn(2, 6, 5, 7).bfloat16(),
    "no_batch": lambda: torch.randn(0, 6, 5, 7),
}


@pytest.mark.parametrize("kind", IMAGES)
def test_norms(parity, kind):
    def apply(x, channel, row):
        weight, bias, mean, variance = channel
        return (
            F.batch_norm(x, mean, variance, weight, bias),
            F.batch_norm(x, mean, variance),
            F.group_norm(x, 3, weight, bias),
            F.layer_norm(x, (7,), row[0], row[1]),
            F.layer_norm(x, (5, 7)),
            F.rms_norm(x, (7,), row[0], 1e-6),
            x.softmax(1),
            x.log_softmax(-1),
        )

    x = IMAGES[kind]()
    parity(apply, x, (torch.rand(4, 6) + 0.5).to(x.dtype), torch.randn(2, 7).to(x.dtype))


def test_saved_statistics_are_the_ones_that_the_cpu_backward_expects(eager_parity):
    def apply(x, weight):
        layer = torch.native_layer_norm(x, (4,), weight, None, 1e-5)
        group = torch.native_group_norm(x, weight, None, 3, 4, 4, 2, 1e-5)
        return *layer, *group, *torch.native_batch_norm(x, None, None, weight, weight, False, 0.1, 1e-5)

    eager_parity(apply, torch.randn(3, 4, 4), torch.rand(4))
    eager_parity(apply, torch.randn(3, 4, 4).bfloat16(), torch.rand(4), tolerance=2e-2)


def test_softmax_of_huge_hidden_and_nan_rows(parity):
    x = torch.randn(4, 33) * 1e3
    x[0, 3:], x[1], x[2, 7] = -math.inf, -math.inf, math.nan
    parity(lambda x: (x.softmax(1), x.log_softmax(1), torch.ops.aten._safe_softmax(x, 1)), x)


BAD_CALLS = {
    "normalized_shape": lambda x: F.layer_norm(x, (3,)),
    "weight_shape": lambda x: F.layer_norm(x, (4,), x[0, :1]),
    "weight_dtype": lambda x: F.layer_norm(x, (4,), x[0].double()),
    "groups": lambda x: F.group_norm(x, 3),
    "statistics_shape": lambda x: F.batch_norm(x, x[0, :2], x[0, :2]),
    "integer_softmax": lambda x: x.long().softmax(0),
    "softmax_axis": lambda x: x.softmax(2),
}


@pytest.mark.parametrize("name", BAD_CALLS)
def test_bad_arguments_raise(refused, name):
    refused(BAD_CALLS[name], torch.randn(3, 4))
