import copy
import io
import pickle

import pytest
import safetensors.torch
import torch


def save_and_load(value, zipped=True, **load_options):
    file = io.BytesIO()
    torch.save(value, file, _use_new_zipfile_serialization=zipped)
    file.seek(0)
    return torch.load(file, **load_options)


@pytest.mark.parametrize("duplicate", [save_and_load, lambda value: save_and_load(value, zipped=False), copy.deepcopy])
def test_duplicates_keep_their_device_and_share_storage(duplicate):
    host = torch.randn(4, 6)
    original = host.to("npu:1")
    whole, part = duplicate([original, original.t()[2:5]])
    assert whole.device == part.device == original.device
    part.copy_(torch.zeros(()))
    assert torch.equal(whole.cpu(), host.index_fill(1, torch.tensor([2, 3, 4]), 0))
    assert torch.equal(original.cpu(), host)


def test_pickle_round_trip():
    restored = pickle.loads(pickle.dumps(torch.arange(5).npu()[1:]))
    assert (restored.device.type, restored.tolist()) == ("npu", [1, 2, 3, 4])


@pytest.mark.parametrize(("saved_on", "loaded_on"), [("cpu", "npu"), ("npu", "cpu")])
def test_map_location_moves_tensors(saved_on, loaded_on):
    restored = save_and_load(torch.arange(3).to(saved_on), map_location=loaded_on)
    assert (restored.device.type, restored.tolist()) == (loaded_on, [0, 1, 2])


def test_safetensors_round_trip(tmp_path):
    host, path = torch.randn(3, 4).bfloat16(), tmp_path / "weights.safetensors"
    safetensors.torch.save_file({"weight": host.npu()}, path)
    restored = safetensors.torch.load_file(path, device="npu:0")["weight"]
    assert restored.is_npu
    assert torch.equal(restored.cpu(), host)


def test_storage_methods_work_without_touching_the_pointer():
    storage = torch.UntypedStorage([1, 2, 3, 4]).to(device=torch.device("npu"))
    storage[1] = 9
    assert storage.clone().tolist() == [1, 9, 3, 4]
    assert storage.resize_(100).cpu().tolist()[:4] == [1, 9, 3, 4]
    assert storage.fill_(7)[99] == 7
