import pytest
import torch


def queue_long_work():
    work = torch.ones(512, 512, device="npu")
    for _ in range(8):
        work = work @ work / 512
    return work


@pytest.mark.parametrize("enter", [torch.npu.stream, lambda stream: stream])
def test_stream_context_restores_stream_and_device(enter):
    side = torch.npu.Stream(1)
    with enter(side):
        assert (torch.npu.current_device(), torch.npu.current_stream()) == (1, side)
        assert torch.npu.current_stream(0) == torch.npu.default_stream(0)
    assert (torch.npu.current_device(), torch.npu.current_stream(1)) == (0, torch.npu.default_stream(1))


def test_pool_never_hands_out_the_default_stream():
    identities = {torch.npu.Stream().stream_id for _ in range(100)}
    assert identities == set(range(1, 32))


def test_invented_stream_is_refused():
    real = torch.npu.current_stream()
    with pytest.raises(RuntimeError, match="Expected an NPU stream"):
        torch.npu.set_stream(torch.Stream(stream_id=99, device_index=0, device_type=real.device_type))


def test_event_orders_two_streams():
    side, done = torch.npu.Stream(), torch.npu.Event()
    with torch.npu.stream(side):
        result = queue_long_work()
        done.record()
    torch.npu.current_stream().wait_event(done)
    assert torch.equal(result.cpu(), torch.ones(512, 512))
    assert done.query()


def test_synchronize_finishes_the_stream():
    side = torch.npu.Stream()
    with side:
        queue_long_work()
    side.synchronize()
    assert side.query()


def test_event_that_was_never_recorded_is_complete():
    event = torch.npu.Event()
    event.synchronize()
    event.wait()
    assert event.query()


def test_record_stream_keeps_a_freed_block_from_reuse():
    side = torch.npu.Stream()
    data = torch.full((4096,), 3.0).npu()
    side.wait_stream(torch.npu.current_stream())
    with side:
        queue_long_work()
        copied = data.clone()
    data.record_stream(side)
    del data
    newcomers = [torch.zeros(4096).npu() for _ in range(8)]
    torch.npu.synchronize()
    assert torch.equal(copied.cpu(), torch.full((4096,), 3.0))
    assert not any(tensor.cpu().any() for tensor in newcomers)


def test_streams_and_events_take_each_other_as_arguments():
    side, event = torch.npu.Stream(1), torch.npu.Event()
    event.record(side)
    assert side.record_event(event) is event
    assert isinstance(side.record_event(), torch.npu.Event)
    assert torch.accelerator.current_stream() == torch.npu.current_stream()
    event.wait(torch.npu.current_stream())
    event.synchronize()
    assert event.query()


def test_elapsed_time_says_that_it_is_unavailable():
    start, end = torch.npu.Event(enable_timing=True), torch.npu.Event(enable_timing=True)
    start.record()
    end.record()
    torch.npu.synchronize()
    with pytest.raises(NotImplementedError, match="no time stamps"):
        start.elapsed_time(end)
