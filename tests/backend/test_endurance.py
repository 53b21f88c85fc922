"""Long runs and large tensors."""

import torch

import torch_npu


def test_ten_thousand_steps_of_changing_shapes_leave_memory_flat(run_script):
    source = """
        import os, random, torch
        def resident_bytes():
            return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        model = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.GELU(), torch.nn.Linear(16, 3)).npu()
        optimizer = torch.optim.Adam(model.parameters())
        sizes = random.Random(0)
        for step in range(1, 10001):
            optimizer.zero_grad()
            x = torch.randn(sizes.randint(1, 100), sizes.randint(1, 100), 8, device="npu")
            model(x).square().mean().backward()
            optimizer.step()
            if step in (3000, 10000):
                torch.npu.synchronize()
                print(resident_bytes(), torch.npu.memory_reserved(), torch.npu.memory_allocated() - x.nbytes)
    """
    early, late = ([int(word) for word in line.split()] for line in run_script(source).stdout.splitlines())
    host_growth, reserved_growth, allocated_growth = (after - before for before, after in zip(early, late, strict=True))
    assert host_growth < 16 << 20
    assert reserved_growth < 1 << 20
    assert allocated_growth < 512


def test_more_than_two_to_the_31_elements():
    count = 2**31 + 13
    places = torch.tensor([0, 2**31 - 1, 2**31, count - 1], device="npu")
    with torch_npu.fallback_policy("error"):
        torch.npu.reset_peak_memory_stats()
        x = torch.full((count,), 3, dtype=torch.uint8, device="npu")
        x[places] = torch.tensor([4, 5, 6, 7], dtype=torch.uint8, device="npu")
        y = torch.empty(count, dtype=torch.int8, device="npu").copy_(x)
        assert y[places].tolist() == [4, 5, 6, 7]
        assert (y[-2].item(), y[2**31 :].cpu().sum().item()) == (3, 3 * 13 + 7)
        assert y.sum().item() == 3 * count + 10
        del y
        assert x.clone()[::2].sum().item() == 3 * (count + 1) // 2 + 8
    assert torch.npu.max_memory_reserved() < 4 * count
    del x
    torch.npu.empty_cache()
