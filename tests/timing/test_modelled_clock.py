import pytest
import torch

import torch_npu


def modelled(work):
    torch_npu.reset_stats()
    work()
    stats = torch_npu.stats()
    return stats["modelled_seconds"], stats["energy_joules"], stats["dram_bytes"]


def stamp(stream=None):
    event = torch.npu.Event(enable_timing=True)
    event.record(stream)
    return event


def test_the_same_work_has_the_same_figures_every_time(small_net):
    model, x = (each.npu() for each in small_net)
    with torch.no_grad():
        runs = [modelled(lambda: model(x)) for _ in range(4)]
    assert len(set(runs[1:])) == 1
    assert runs[0] == pytest.approx(runs[1], rel=1e-3)
    assert min(runs[0]) > 0


def test_events_give_the_modelled_time():
    x = torch.ones(300, 300).npu()
    seconds = modelled(lambda: x @ x)[0]
    start, _, end = stamp(), x @ x, stamp()
    end.synchronize()
    assert start.elapsed_time(end) == pytest.approx(seconds * 1e3)


def test_transfers_cross_the_host_link():
    seconds, _, dram_bytes = modelled(lambda: torch.ones(4_000_000).npu())
    assert (seconds, dram_bytes) == (pytest.approx(16e6 / 16e9, rel=0.01), 16e6)


def test_streams_overlap_unless_one_waits():
    x, y = torch.ones(256, 256).double().npu(), torch.ones(200_000).npu()
    side = torch.npu.Stream()

    def both(waits):
        x @ x
        if waits:
            side.wait_stream(torch.npu.current_stream())
        with torch.npu.stream(side):
            y + 1

    product, sum_ = modelled(lambda: x @ x)[0], modelled(lambda: y + 1)[0]
    assert modelled(lambda: both(True))[0] == pytest.approx(product + sum_)
    assert product <= modelled(lambda: both(False))[0] < product + sum_ / 2


def test_an_urgent_stream_overtakes():
    x = torch.ones(1024, 1024).npu()

    def latency(stream):
        torch.npu.synchronize()
        start = stamp()
        for _ in range(4):
            x @ x
        with torch.npu.stream(stream):
            x @ x
        end = stamp(stream)
        torch.npu.synchronize()
        return start.elapsed_time(end) / 1e3

    urgent, plain = torch.npu.Stream(priority=-1), torch.npu.Stream()
    assert (urgent.priority, plain.priority) == (-1, 0)
    alone = modelled(lambda: x @ x)[0]
    assert latency(urgent) == pytest.approx(alone)
    assert latency(plain) > 1.5 * alone


def test_a_limited_target_gives_the_same_bits_and_reports_its_limits(run_script, tmp_path):
    script = f"""
        import torch, torch_npu
        torch.manual_seed(0)
        layers = [torch.nn.Conv2d(4, 32, 3), torch.nn.ReLU(), torch.nn.Conv2d(32, 32, 3), torch.nn.Softmax(1)]
        model, x = torch.nn.Sequential(*layers).half().npu(), torch.randn(1, 4, 20, 20).half().npu()
        with torch.no_grad(), torch_npu.fallback_policy("error"):
            results = [model(x).cpu(), torch.compile(model, backend="npu")(x).cpu()]
        seconds = torch_npu.stats()["modelled_seconds"]

        def mixed(x):
            return (x + 1).cumsum(1).float() * 2

        with torch_npu.report() as report, torch_npu.fallback_policy("allow"):
            torch.testing.assert_close(torch.compile(mixed, backend="npu")(x).cpu(), mixed(x.cpu()))
            attend, single = torch.nn.functional.scaled_dot_product_attention, x.float()
            torch.testing.assert_close(attend(*[single] * 3).cpu(), attend(*[single.cpu()] * 3))
        refusals = [entry.reason for entry in report.graphs[0].refusals]
        torch.save([results, seconds, refusals, [entry.reason for entry in report.fallbacks]], r"{tmp_path}/out.pt")
    """
    runs = []
    for target in ("tpu-v6e", "jetson-dla"):
        run_script(script, TORCH_NPU_TARGET=target)
        runs.append(torch.load(tmp_path / "out.pt"))
    torch.testing.assert_close(runs[0][0], runs[1][0], rtol=0, atol=0)
    assert runs[0][1] < runs[1][1]
    assert runs[0][2:] == [[], []]
    assert runs[1][2] == ["the target jetson-dla has no scan", "the target jetson-dla does not compute in float32"]
    assert set(runs[1][2]) <= set(runs[1][3])


def test_the_devices_own_ops_fall_back_on_a_target_without_floats(run_script):
    script = """
        import copy, torch, torch_npu
        torch.set_grad_enabled(False)
        x = torch.randn(5, 3)
        for layer in (torch.nn.LSTM(3, 4), torch.nn.GRU(3, 4)):
            torch.testing.assert_close(copy.deepcopy(layer).npu()(x.npu())[0].cpu(), layer(x)[0])
        for dtype in (torch.float32, torch.bfloat16):
            left, right = torch.randn(4, 5).relu().to(dtype), x.to(dtype)
            with torch_npu.report() as report:
                torch.testing.assert_close((left.to_sparse_csr().npu() @ right.npu()).cpu(), left @ right)
            assert "sparse_matmul" in str(report.fallbacks)
    """
    run_script(script, TORCH_NPU_TARGET="edge-tpu", TORCH_NPU_FALLBACK="allow")


def test_a_bad_target_names_the_variable(run_script):
    script = """
        import pytest, torch
        with pytest.raises(ValueError, match='TORCH_NPU_TARGET: the target "tpu" cannot be used: .* tpu-v6e'):
            torch.ones(1, device="npu")
    """
    run_script(script, TORCH_NPU_TARGET="tpu")
