import gc

import pytest
import torch

MIB = 2**20


def test_statistics_follow_a_tensor():
    gc.collect()
    torch.npu.reset_peak_memory_stats()
    before, other_device = torch.npu.memory_allocated(), torch.npu.memory_allocated(1)
    tensor = torch.empty(MIB, dtype=torch.uint8, device="npu")
    assert torch.npu.memory_reserved() >= torch.npu.memory_allocated() >= before + MIB
    assert torch.npu.memory_allocated(1) == other_device
    del tensor
    assert torch.npu.memory_allocated() == before
    assert torch.npu.max_memory_reserved() >= torch.npu.max_memory_allocated() >= before + MIB
    torch.npu.reset_peak_memory_stats()
    assert torch.npu.max_memory_allocated() == before


def test_accumulated_statistics_restart():
    torch.npu.init()
    torch.npu.reset_accumulated_memory_stats()
    torch.empty(4, device="npu")
    assert torch.npu.memory_stats()["allocation.all.allocated"] == 1


def test_empty_cache_gives_freed_blocks_back():
    torch.npu.empty_cache()
    free, total = torch.npu.mem_get_info()
    tensor = torch.empty(64 * MIB, dtype=torch.uint8, device="npu")
    assert torch.npu.mem_get_info()[0] <= free - 64 * MIB
    del tensor
    torch.npu.empty_cache()
    assert free <= torch.npu.mem_get_info()[0] <= total
    assert torch.npu.mem_get_info() == torch.accelerator.get_memory_info()


def test_device_recovers_from_running_out_of_memory(run_script):
    source = """
        import pytest, torch
        held = []
        with pytest.raises(torch.OutOfMemoryError, match="NPU out of memory"):
            for _ in range(100):
                held.append(torch.empty(2**20, device="npu"))
        assert 0 < len(held) <= 8
        assert torch.npu.memory_stats()["num_ooms"] == 1
        held.clear()
        print((torch.ones(2**20, device="npu") + 1).sum().item())
    """
    assert float(run_script(source, TORCH_NPU_MEMORY_LIMIT=str(32 * MIB)).stdout) == 2 * MIB


def test_failed_resize_leaves_the_tensor_intact():
    tensor = torch.arange(4).npu()
    with pytest.raises(torch.npu.OutOfMemoryError):
        tensor.resize_(2**50)
    assert tensor.tolist() == [0, 1, 2, 3]


def test_pinned_memory_is_recognised_through_views():
    pinned = torch.arange(100.0).pin_memory()
    assert pinned.is_pinned()
    assert pinned[50:].is_pinned()
    assert torch.empty(3, pin_memory=True).is_pinned()
    assert not pinned.clone().is_pinned()
    assert not pinned.npu().is_pinned()
    assert torch.equal(pinned.to("npu", non_blocking=True).cpu(), pinned)


def test_memory_fraction_limits_later_allocations():
    torch.npu.empty_cache()
    total = torch.npu.get_device_properties(1).total_memory
    torch.npu.set_per_process_memory_fraction((torch.npu.memory_reserved(1) + 2**21) / total, 1)
    try:
        kept = torch.empty(2**20, dtype=torch.uint8, device="npu:1")
        with pytest.raises(torch.OutOfMemoryError):
            torch.empty(2**22, dtype=torch.uint8, device="npu:1")
    finally:
        torch.npu.set_per_process_memory_fraction(1.0, 1)
    assert f"{torch.npu.memory_allocated(kept.device):,}" in torch.npu.memory_summary(1)
    with pytest.raises(ValueError, match="fraction"):
        torch.npu.set_per_process_memory_fraction(1.5)
