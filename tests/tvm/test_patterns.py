"""What each composite matches, what it must not, and how composites merge into regions."""

import numpy as np
import pytest
import torch
import tvm
from tvm import relax
from tvm.relax import const, op
from tvm.relax.frontend.torch import from_exported_program

import torch_npu.tvm
from torch_npu.tvm.graph.expressions import bindings, op_name

RANDOM = np.random.RandomState(0)
ROWS = RANDOM.randn(5, 8).astype("float32")
IMAGE = RANDOM.randn(1, 4, 6, 6).astype("float32")
nn = op.nn


def weight(*shape):
    return const(RANDOM.randn(*shape).astype("float32"))


def codes(*shape):
    return op.dequantize(const(RANDOM.randint(-99, 99, shape).astype("int8")), const(1 / 64), const(0, "int8"))


def rounded(x):
    return op.quantize(x, const(1 / 16), const(1, "int8"))


def restored(x):
    return op.dequantize(x, const(1 / 16), const(1, "int8"))


def composites(report):
    """Each composite in the partitioned module, with its operators."""
    regions = [x for x in report.partitioned.functions.values() if x.attrs.get("Codegen") == "npu"]
    inner = [x.value for region in regions for x in bindings(region) if isinstance(x.value, relax.Function)]
    return sorted((x.attrs["Composite"], " ".join(op_name(y.value) for y in bindings(x))) for x in inner)


@pytest.mark.parametrize(
    ("body", "x", "expected"),
    [
        (lambda x: op.matmul(x, weight(8, 3)), ROWS, [("npu.matmul", "matmul")]),
        (
            lambda x: nn.gelu(op.linear(x, weight(8, 8), weight(8)) + x),
            ROWS,
            [("npu.matmul", "permute_dims matmul add add nn.gelu")],
        ),
        (
            lambda x: op.clip(weight(3, 1, 1) + nn.conv2d(x, weight(3, 4, 3, 3)) * weight(3, 1, 1), 0, 6),
            IMAGE,
            [("npu.convolution", "nn.conv2d multiply add clip")],
        ),
        (
            lambda x: rounded(nn.relu(op.matmul(restored(rounded(x)), codes(8, 4)))),
            ROWS,
            [("npu.quantize", "quantize"), ("npu.quantized_matmul", "dequantize dequantize matmul nn.relu quantize")],
        ),
        (
            lambda x: nn.conv2d(restored(rounded(x)), codes(2, 4, 3, 3)),
            IMAGE,
            [("npu.quantize", "quantize"), ("npu.quantized_convolution", "dequantize dequantize nn.conv2d")],
        ),
        (
            lambda x: op.matmul(nn.softmax(op.matmul(x, weight(8, 7)) / const(3.0) + weight(5, 7)), weight(7, 2)),
            ROWS,
            [("npu.attention", "matmul divide add nn.softmax matmul")],
        ),
        # Each of the rest is a near miss.
        (lambda x: op.matmul(x, codes(8, 4)), ROWS, [("npu.dequantize", "dequantize"), ("npu.matmul", "matmul")]),
        (lambda x: op.exp(op.matmul(x, weight(8, 3))), ROWS, [("npu.exp", "exp"), ("npu.matmul", "matmul")]),
        (
            lambda x: op.matmul(nn.softmax(op.matmul(x, weight(8, 7)), 0), weight(7, 2)),
            ROWS,
            [("npu.matmul", "matmul"), ("npu.matmul", "matmul"), ("npu.softmax", "nn.softmax")],
        ),
        (
            lambda x: (y := relax.BlockBuilder.current().emit(op.matmul(x, weight(8, 3))), nn.relu(y)),
            ROWS,
            [("npu.matmul", "matmul"), ("npu.relu", "nn.relu")],
        ),
    ],
)
def test_composites_have_exactly_their_operators(body, x, expected, module_of, agrees_with_tvm):
    module = module_of(body, x)
    report = torch_npu.tvm.analyze(module)
    assert composites(report) == expected
    assert (len(report.regions), report.rejections) == (1, [])
    agrees_with_tvm(report, module, (x,))


class Attention(torch.nn.Module):
    def forward(self, query, key, value, mask=None):
        return torch.nn.functional.scaled_dot_product_attention(query, key, value, mask, scale=0.3)


def attention_inputs():
    mask = torch.rand(2, 1, 5, 5) > 0.3
    mask[0, 0, 1] = False
    return torch.randn(2, 3, 5, 4), torch.randn(2, 3, 5, 4), torch.randn(2, 3, 5, 4), mask


@pytest.mark.parametrize("count", [3, 4], ids=["plain", "with a hidden row"])
def test_pytorchs_attention_is_one_composite(count, compiled):
    inputs = attention_inputs()[:count]
    report = torch_npu.tvm.analyze(from_exported_program(torch.export.export(Attention(), inputs)))
    assert [ops.count("matmul") for name, ops in composites(report) if name == "npu.attention"] == [2]
    torch.testing.assert_close(torch.from_numpy(compiled(report.module)(*inputs)[0]), Attention()(*inputs))


@pytest.mark.parametrize(
    ("right", "wrong", "has_safe_softmax"),
    [
        ('R.const(0.0, "float32"), dtype', 'R.const(1.0, "float32"), dtype', False),
        ("axis=[-1], keepdims", "axis=[-2], keepdims", False),
        ("axis=-1)", "axis=-2)", False),
        ("R.logical_not", "R.bitwise_not", False),
        ("R.multiply(query", "R.add(query", True),
    ],
)
def test_what_only_looks_like_pytorchs_attention_keeps_its_meaning(right, wrong, has_safe_softmax, agrees_with_tvm):
    inputs = attention_inputs()
    inputs = inputs[: 4 if "const" in right else 3]
    text = from_exported_program(torch.export.export(Attention(), inputs)).script()
    assert right in text
    text = text.replace('"-inf"', 'float("-inf")')
    text = text.replace(right, wrong).replace(': R.Tensor((2, 3, 5, 1), dtype="int8")', "")
    module = tvm.script.from_source(text.replace(': R.Tensor((2, 3, 5, 1), dtype="bool")', ""))
    report = torch_npu.tvm.analyze(module)
    names = [name for name, _ in composites(report)]
    assert ("npu.attention" in names, "npu.safe_softmax" in names) == (False, has_safe_softmax)
    agrees_with_tvm(report, module, inputs)


def test_a_rejected_call_splits_a_region_and_makes_no_cycle(module_of, agrees_with_tvm):
    def body(x):
        y = relax.BlockBuilder.current().emit(op.matmul(x, weight(8, 8)))
        return op.matmul(op.flip(y, 1) + y, weight(8, 2))

    module = module_of(body, ROWS)
    report = torch_npu.tvm.analyze(module)
    assert [region.multiply_adds for region in report.regions] == [5 * 8 * 8, 5 * 8 * 2]
    assert [(x.op, x.function) for x in report.rejections] == [("flip", "main")]
    agrees_with_tvm(report, module, (ROWS,))


def test_a_region_with_no_product_stays_with_tvm(module_of, agrees_with_tvm):
    module = module_of(lambda x: op.concat([y := nn.relu(op.flip(op.matmul(x, weight(8, 3)), 0)), op.exp(y)]), ROWS)
    report = torch_npu.tvm.analyze(module)
    assert [region.composites for region in report.regions] == [["npu.matmul"]]
    assert {x.op for x in report.rejections if "no product" in x.reason} == {"nn.relu", "exp", "concat"}
    agrees_with_tvm(report, module, (ROWS,))


def test_the_share_counts_the_products_that_tvm_keeps(module_of):
    module = module_of(lambda x: op.einsum([op.matmul(x, weight(8, 3)), weight(3, 24)], "...j,jk->...k"), ROWS)
    assert torch_npu.tvm.analyze(module).share == 0.25


def test_a_target_of_integers_takes_only_the_quantised_layer(module_of):
    def body(x):
        return op.matmul(restored(rounded(op.matmul(restored(rounded(x)), codes(8, 4)))), weight(4, 4))

    report = torch_npu.tvm.analyze(module_of(body, ROWS), target="edge-tpu")
    assert ["npu.quantized_matmul" in region.composites for region in report.regions] == [True]
    assert [("edge-tpu" in x.reason, x.multiply_adds) for x in report.rejections if x.op == "matmul"] == [(True, 80)]
