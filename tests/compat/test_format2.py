"""A frozen format 2 file, which format2/make.py wrote, is read whole and gives the bits that it gave then."""

from pathlib import Path

import pytest
import torch

import torch_npu
from torch_npu.deploy.inspection import inspect

SAMPLE = Path(__file__).with_name("format2") / "codec.npu"


def test_the_sample_gives_its_old_bits():
    model = torch_npu.load(SAMPLE)
    for _ in range(2):
        for run in torch.load(SAMPLE.with_suffix(".pt")):
            torch.testing.assert_close(model[run["entry"]](*run["inputs"]), run["outputs"], rtol=0, atol=0)
            torch.testing.assert_close(list(run["inputs"]), run["inputs_after"], rtol=0, atol=0)
        model.reset()


def test_its_conditions_and_source_map_are_read():
    model = torch_npu.load(SAMPLE)
    with pytest.raises(ValueError, match=r"= 3; it needs .*% 2"):
        model.decode(torch.ones(3, 32), torch.tensor([0]))
    with pytest.raises(IndexError, match=r"at make\.py:\d+"):
        model.decode(torch.ones(2, 32), torch.tensor([2]))


def test_it_has_every_kind_of_record():
    model = inspect(SAMPLE)
    assert (model["format_version"], len(model["states"]), len(model["entries"])) == (2, 1, 2)
    assert model["derived_weights"]
    assert len(model["entries"][0]["programs"]) > 1
    assert all(tag in SAMPLE.read_bytes()[:4096] for tag in (b"IDEN", b"SMAP"))


def test_the_sample_with_stages_gives_its_old_bits():
    path = SAMPLE.with_name("stages.npu")
    assert b"STGS" in path.read_bytes()[:4096]
    model = torch_npu.load(path)
    for run in torch.load(path.with_suffix(".pt")):
        torch.testing.assert_close(model(*run["inputs"]), run["outputs"], rtol=0, atol=0)
