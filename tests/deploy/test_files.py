"""Damaged models, and the .npy files that npu-run reads."""

import random
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch

import torch_npu

SAMPLE = Path(__file__).parents[1] / "compat" / "model_v1.npu"
SDK = Path(torch_npu.__file__).parent / "sdk"


def changed(content, place, bits):
    return content[:place] + bytes([content[place] ^ bits]) + content[place + 1 :]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: b"", "is empty"),
        (lambda content: b"PK\3\4" + content[4:], "is not a .npu file"),
        (lambda content: content[:20], "is truncated"),
        (lambda content: content[:-1], "is truncated"),
        (lambda content: content + b"\0", "bytes after its end"),
        (lambda content: changed(content, 8, 64), "newer release.*format version 65"),
        (lambda content: changed(content, 12, 64), "newer release.*instruction set version 65"),
        (lambda content: changed(content, 23, 128), "newer release.*feature bits"),
        (lambda content: changed(content, 4100, 1), "weights fail their checksum"),
    ],
)
def test_a_bad_file_gets_a_clear_error(path, npu_run, damage, message):
    path.write_bytes(damage(SAMPLE.read_bytes()))
    with pytest.raises(RuntimeError, match=message) as raised:
        torch_npu.load(path)
    assert npu_run() == f"npu-run: {raised.value}\n"


def test_every_flipped_bit_is_noticed(path):
    content, rng = SAMPLE.read_bytes(), random.Random(0)
    for place in (*range(64), *rng.sample(range(len(content)), 300)):
        path.write_bytes(changed(content, place, 1 << rng.randrange(8)))
        with pytest.raises(RuntimeError, match=r"model\.npu is"):
            torch_npu.load(path)


def test_a_missing_file_or_a_folder_is_named(path):
    with pytest.raises(FileNotFoundError, match=r"model\.npu"):
        torch_npu.load(path)
    with pytest.raises(RuntimeError, match="not a regular file"):
        torch_npu.load(path.parent)


def test_every_form_that_numpy_writes_is_read(deploy, npu_run, tmp_path):
    x, scale = np.arange(24.0, dtype=np.float32).reshape(2, 3, 4), np.array(3, np.int16)
    deploy(lambda x, scale: (x * scale, x > 5, scale + 1, x.bfloat16()), torch.tensor(x), torch.tensor(scale))
    expected = [torch.tensor(value) for value in (x * 3, x > 5, scale + 1, x)]
    for version, order, endian in [(1, "C", "<"), (2, "F", ">"), (3, "F", "<"), (1, "C", ">")]:
        files = [tmp_path / "x.npy", tmp_path / "scale.npy"]
        for file, array in zip(files, (x, scale), strict=True):
            with file.open("wb") as out:
                np.lib.format.write_array(out, array.astype(array.dtype.newbyteorder(endian), order), (version, 0))
        torch.testing.assert_close(npu_run(*files), expected, rtol=0, atol=0)


def test_a_bad_input_is_named_and_nothing_is_written(deploy, npu_run, tmp_path):
    deploy(lambda x: x + 1, torch.ones(2))
    assert "takes 1 inputs (x), but was given 0" in npu_run()
    assert "'x' has dtype float64" in npu_run(np.ones(2))
    assert "'x' has size 3 in dimension 0, which must be 2" in npu_run(torch.ones(3))
    assert "in0.npy: the NPU does not have its dtype, 'c8'" in npu_run(np.ones(2, np.complex64))
    assert "structured dtype" in npu_run(np.ones(2, [("a", "f4")]))
    assert "is not a .npy file" in npu_run(SAMPLE)
    assert "No such file" in npu_run(tmp_path / "missing.npy")
    assert not list(tmp_path.glob("out/*"))


@pytest.mark.parametrize("binary", ["bin/npu-run", "lib/libnpu.so"])
def test_the_runtime_needs_neither_pytorch_nor_python(binary):
    listing = subprocess.run(["ldd", SDK / binary], capture_output=True, text=True, check=True).stdout
    libraries = [line.split()[0] for line in listing.splitlines()]
    assert not [name for name in libraries if any(word in name for word in ("torch", "c10", "python"))]
