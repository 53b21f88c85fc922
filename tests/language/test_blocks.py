"""GGUF's blocks keep their values, and about their size."""

import gguf
import numpy as np
import pytest
import torch

import torch_npu
from torch_npu._C import compiler as native
from torch_npu.language import blocks

# Where a block has its float16 numbers.
HALVES = {
    "Q4_1": [0, 2],
    "Q5_1": [0, 2],
    "Q2_K": [80, 82],
    "Q3_K": [108],
    "Q4_K": [0, 2],
    "Q5_K": [0, 2],
    "Q6_K": [208],
}


def random_blocks(kind, rows, width, size=1.0):
    depth, size_bytes = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[kind]]
    random = np.random.default_rng(rows)
    raw = random.integers(0, 256, (rows * width // depth, size_bytes), np.uint8)
    if kind == "MXFP4":
        raw[:, 0] = random.choice([0, 1, 2, *range(120, 128)], len(raw)) if size == 1 else 122
    for start in [] if kind == "MXFP4" else HALVES.get(kind, [0]):
        raw[:, start : start + 2] = (random.normal(size=(len(raw), 1)) * size).astype(np.float16).view(np.uint8)
    return raw.reshape(rows, -1)


def dequantized(raw, kind):
    return torch.from_numpy(gguf.dequantize(raw, gguf.GGMLQuantizationType[kind]))


def run_on_blocks(op, given, raw, kind, path):
    packed = torch.from_numpy(blocks.pack(raw, kind))
    module = native.Module(torch.float32)
    x = module.input("x", given.dtype, list(given.shape), None, native.InputKind.VARIABLE)
    table = module.stored(native.Stored("blocks", torch.uint8, list(packed.shape), lambda: packed, False))
    module.output("y", module.call(op, [x, table, kind.lower(), len(raw)]), [])
    native.bake([("forward", module, "")], bytes(path), 0, "", False)
    return torch_npu.load(path)(given)


@pytest.mark.parametrize("kind", blocks.FORMATS)
def test_each_type_equals_ggufs_own_dequantisation(kind, tmp_path):
    raw = random_blocks(kind, 48, 512)
    assert raw.size <= blocks.pack(raw, kind).size <= 1.04 * raw.size
    found = run_on_blocks("npu::block_embedding", torch.arange(37), raw[:37], kind, tmp_path / "m.npu")
    assert torch.equal(found, dequantized(raw[:37], kind))


@pytest.mark.parametrize("rows", [1, 9])
@pytest.mark.parametrize("kind", blocks.FORMATS)
def test_a_product_of_rows_that_bytes_hold_exactly_is_that_of_the_floats(kind, rows, tmp_path):
    raw, x = random_blocks(kind, 37, 512), torch.randint(-127, 128, (rows, 512)).float()
    x[:, ::16] = 127
    expected = x.double() @ dequantized(raw, kind).double().t()
    found = run_on_blocks("npu::block_linear", x, raw, kind, tmp_path / "m.npu")
    torch.testing.assert_close(found.double(), expected, rtol=0, atol=1e-6 * expected.abs().max().item())


def test_blocks_of_the_wrong_size_are_refused(tmp_path):
    with pytest.raises(native.Refusal, match="block_matmul"):
        run_on_blocks("npu::block_linear", torch.ones(1, 96), random_blocks("Q4_0", 16, 64), "Q4_0", tmp_path / "m.npu")


def test_a_file_may_mix_every_type(tiny, compiled, write_gguf, tmp_path):
    reference = tiny(hidden_size=256, intermediate_size=256)
    kinds, floats = iter([*blocks.FORMATS, "F16", "BF16", "Q4_K", "Q4_K", "Q6_K"]), {}

    def encode(name, matrix):
        kind = next(kinds)
        is_random = kind.endswith("_K")
        size = {"Q2_K": 3e-3, "Q3_K": 1e-3}.get(kind, 5e-5)
        raw = (
            random_blocks(kind, *matrix.shape, size)
            if is_random
            else gguf.quantize(matrix / 3, gguf.GGMLQuantizationType[kind])
        )
        floats[name] = dequantized(raw, kind).numpy()
        return raw, gguf.GGMLQuantizationType[kind]

    tokens = torch.randint(101, (1, 20))
    source = write_gguf(reference, encode)
    found = compiled(source)(tokens)
    assert (tmp_path / "model.npu").stat().st_size < 1.1 * source.stat().st_size + 200_000
    expected = compiled(write_gguf(reference, lambda name, _: (floats[name], None)))(tokens)
    assert (found - expected).norm() < 0.05 * expected.norm()
