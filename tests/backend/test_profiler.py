import json

import torch
from torch.profiler import ProfilerActivity, profile


def test_device_activity_is_linked_to_the_op_that_caused_it(tmp_path):
    weight = torch.randn(200, 200, device="npu", requires_grad=True)
    side = torch.npu.Stream()
    with profile(activities=[ProfilerActivity.CPU, ProfilerActivity.PrivateUse1]) as taken:
        (weight @ weight).tanh().sum().backward()
        with torch.npu.stream(side):
            torch.arange(9, device="npu").cpu()

    kernels = {event.name: [kernel.name for kernel in event.kernels] for event in taken.events() if event.kernels}
    assert kernels["aten::tanh"] == ["aten::tanh"]
    assert kernels["aten::tanh_backward"] == ["aten::tanh_backward"]
    assert max(row.self_device_time_total for row in taken.key_averages() if row.key == "aten::mm") > 0
    assert "Self NPU" in taken.key_averages().table(sort_by="self_device_time_total")

    taken.export_chrome_trace(str(tmp_path / "trace.json"))
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    by_kind = {(event.get("cat"), event["name"]): event for event in events}
    op, kernel = by_kind["cpu_op", "aten::tanh"], by_kind["kernel", "aten::tanh"]
    assert kernel["args"]["External id"] == op["args"]["External id"]
    assert by_kind["gpu_memcpy", "Memcpy DtoH"]["tid"] == side.stream_id


def test_a_schedule_records_only_its_active_steps():
    x, counts = torch.ones(4, device="npu"), []

    def count_kernels(taken):
        counts.append(sum(len(event.kernels) for event in taken.events()))

    with profile(schedule=torch.profiler.schedule(wait=1, warmup=1, active=2), on_trace_ready=count_kernels) as taken:
        for _ in range(8):
            x.neg()
            taken.step()
    assert counts == [2, 2]


def test_profiling_the_cpu_does_not_start_the_device(run_script):
    source = """
        import torch
        with torch.profiler.profile() as taken:
            torch.ones(3).sum()
        print(torch.npu.is_initialized())
    """
    assert run_script(source).stdout.strip() == "False"
