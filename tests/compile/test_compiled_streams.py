"""Compiled code that uses streams, events and devices. Under the lazy schedule, a missing wait gives a wrong value."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.utils.checkpoint import checkpoint

import torch_npu
from torch_npu.compiler.region import Region


def whole(function, **options):
    return torch.compile(function, backend="npu", fullgraph=True, **options)


@contextlib.contextmanager
def strictly():
    torch.npu.synchronize()
    with torch_npu.sanitize(), torch_npu.schedule("lazy"):
        yield
        torch.npu.synchronize()


@pytest.fixture
def side():
    return torch.npu.Stream()


@pytest.fixture
def launches(monkeypatch):
    """The stream of each region that is launched."""
    seen, launch = [], Region._launch
    monkeypatch.setattr(Region, "_launch", lambda *args: seen.append(torch.npu.current_stream()) or launch(*args))
    return seen


def by_the_stream_itself(x, side):
    y = x + 1
    side.wait_stream(torch.npu.current_stream())
    with side:
        z = y * 2
    torch.npu.current_stream().wait_stream(side)
    return z - y


def by_events(x, side):
    y = x + 1
    ready = torch.npu.Event(True)
    ready.record()
    with torch.npu.stream(side):
        ready.wait()
        z = y * 2
        y.record_stream(side)
        done = side.record_event()
    torch.npu.current_stream().wait_event(done)
    return z - y


def by_waits_on_the_host(x, side):
    y = x + 1
    torch.npu.synchronize()
    with torch.npu.StreamContext(side):
        z = y * 2
    side.synchronize()
    return z - y


def by_set_stream(x, side):
    y, first = x + 1, torch.npu.current_stream()
    torch.npu.set_stream(side)
    torch.npu.current_stream().wait_stream(first)
    z = y * 2
    torch.accelerator.set_stream(first)
    first.wait_stream(side)
    return z - y


@pytest.mark.parametrize("function", [by_the_stream_itself, by_events, by_waits_on_the_host, by_set_stream])
def test_each_piece_runs_on_its_stream_after_its_waits(function, side, launches):
    compiled, main = whole(function), torch.npu.current_stream()
    for size, stream in ((4, side), (5, torch.npu.Stream()), (6, side)):
        launches.clear()
        with strictly():
            assert compiled(torch.full((size,), 2.0, device="npu"), stream).tolist() == [3] * size
        assert launches == [main, stream, main]
        assert torch.npu.current_stream() == main


def test_a_wait_covers_an_earlier_write_to_an_input(side):
    def run(x):
        x.add_(1)
        side.wait_stream(torch.npu.current_stream())
        with side:
            x[1:].mul_(2)
        torch.npu.current_stream().wait_stream(side)

    x = torch.ones(3, device="npu")
    with strictly():
        whole(run)(x)
        assert x.tolist() == [2, 4, 4]


def test_backward_runs_on_the_streams_of_forward(side, launches):
    def loss(x, weight):
        y = x.sin()
        side.wait_stream(torch.npu.current_stream())
        with side:
            z = (y * weight).cos()
        torch.npu.current_stream().wait_stream(side)
        with torch.no_grad():
            scale = y + 2
        return (z * scale * y).sum()

    inputs = [torch.randn(5).npu().requires_grad_() for _ in range(2)]
    expected = torch.autograd.grad(loss(*inputs), inputs)
    with strictly():
        result = whole(loss)(*inputs)
        launches.clear()
        torch.testing.assert_close(torch.autograd.grad(result, inputs), expected)
    assert launches == [torch.npu.current_stream(), side, torch.npu.current_stream()]


def test_autocast_and_sizes_reach_across_pieces(side):
    def run(x, factor):
        with torch.npu.amp.autocast(dtype=torch.bfloat16):
            rows = x.shape[0] * 2
            y = torch.cat([x, x])
            kept = x[x > 0]
            torch.npu.synchronize()
            with side:
                results = (y @ y.T).reshape(rows * rows) * factor, kept * factor
            torch.npu.current_stream().wait_stream(side)  # Before it may reuse the memory of `y`.
            return results

    compiled = whole(run, dynamic=True)
    for rows, factor in ((3, 0.5), (5, 1.5)):
        x = torch.randn(rows, 4).npu()
        with strictly():
            results = compiled(x, factor), run(x, factor)
        torch.testing.assert_close(*results, rtol=2e-2, atol=2e-2)


def test_weights_of_a_piece_are_still_packed_once(side):
    model, x = torch.nn.Linear(64, 64).npu().requires_grad_(False), torch.randn(8, 64).npu()
    torch.npu.synchronize()

    def instructions(function):
        function(x)
        torch.npu.synchronize()
        torch_npu.reset_stats()
        function(x)
        torch.npu.synchronize()
        return torch_npu.stats()["instructions"]

    def on_side(x):
        with side:
            return model(x)

    assert instructions(whole(on_side)) == instructions(whole(model))


def test_an_error_leaves_the_stream_and_the_modes_as_they_were(side):
    @torch.library.custom_op("compiled_streams::fail", mutates_args=())
    def fail(x: torch.Tensor) -> torch.Tensor:
        raise ZeroDivisionError

    fail.register_fake(torch.empty_like)

    def run(x):
        with side, torch.no_grad(), torch.autocast("npu"):
            return fail(x)

    with pytest.raises(ZeroDivisionError):
        whole(run)(torch.ones(1, device="npu"))
    assert torch.npu.current_stream() == torch.npu.default_stream()
    assert torch.is_grad_enabled()
    assert not torch.is_autocast_enabled("npu")


def in_a_checkpoint(x, side):
    return checkpoint(by_the_stream_itself, x, side, use_reentrant=False)


def under_vmap(x, side):
    return torch.vmap(lambda row: by_the_stream_itself(row, side))(x)


def with_a_graph_break(x, side):
    side.wait_stream(torch.npu.current_stream())
    with torch.npu.stream(side):
        y = x + 1
        torch._dynamo.graph_break()
        assert torch.npu.current_stream() == side
        y = y * 1
    torch.npu.current_stream().wait_stream(side)
    return y


def with_a_graph_break_after_set_stream(x, side):
    first = torch.npu.current_stream()
    side.wait_stream(first)
    torch.npu.set_stream(side)
    y = x + 1
    torch._dynamo.graph_break()
    first.wait_stream(torch.npu.current_stream())
    torch.npu.set_stream(first)
    return y


@pytest.mark.parametrize(
    "function", [in_a_checkpoint, under_vmap, with_a_graph_break, with_a_graph_break_after_set_stream]
)
def test_what_cannot_be_cut_is_still_right(function, side):
    with strictly():
        x = torch.full((2,), 2.0, device="npu", requires_grad=True)
        assert torch.compile(function, backend="npu")(x, side).tolist() == [3, 3]
    assert torch.npu.current_stream() == torch.npu.default_stream()


class Gate(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, level):
        return x * (level > 0.5)

    @staticmethod
    def backward(ctx, gradient):
        return gradient, None


def only_compared(a, b, side):
    y, level = a * 2, a.abs().sqrt()
    torch.npu.synchronize()
    return y * (level > 0.5)


def only_detached_on_a_stream(a, b, side):
    y, scale = a * 2, b * 3
    side.wait_stream(torch.npu.current_stream())
    with torch.npu.stream(side):
        z = y * scale.detach()
    torch.npu.current_stream().wait_stream(side)
    return z


def given_no_gradient_by_a_function(a, b, side):
    y, level = a * 2, a.abs().sqrt()
    torch.npu.synchronize()
    return Gate.apply(y, level)


def written_and_then_only_compared(a, b, side):
    y = a * 2
    torch.npu.synchronize()
    z = y + 1
    y.mul_(b.abs().sqrt())
    torch.npu.synchronize()
    return z * (y > 0)


def written_through_a_detached_alias(a, b, side):
    y = a * 2
    alias = y.detach()
    with torch.autocast("npu"):
        torch.npu.synchronize()
        alias.add_(1)
        return y + alias


def written_through_a_detached_alias_between_waits(a, b, side):
    y = a * 2
    alias = y.detach()
    torch.npu.synchronize()
    alias.add_(1)
    torch.npu.synchronize()
    return y * b


def in_a_checkpoint_of_two(a, b, side):
    return in_a_checkpoint(a * b, side)


def detached_before_the_wait(a, b, side):
    y, level = a * 2, b.abs().sqrt().detach()
    torch.npu.synchronize()
    return y * (level > 0.5) + y.detach()


def written_through_a_view(a, b, side):
    y = a * 2
    part = y[1:]
    torch.npu.synchronize()
    part.add_(b[1:])
    torch.npu.synchronize()
    return y * y


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (only_compared, "gets none"),
        (only_detached_on_a_stream, "gets none"),
        (given_no_gradient_by_a_function, "gets none"),
        (written_and_then_only_compared, "gets none"),
        (written_through_a_detached_alias, "cannot be compiled apart"),
        (in_a_checkpoint_of_two, "a checkpoint"),
        (written_through_a_detached_alias_between_waits, None),
        (detached_before_the_wait, None),
        (written_through_a_view, None),
    ],
)
def test_gradients_are_eager_modes_and_a_report_says_why_a_function_was_not_cut(function, reason, side):
    def outcome(run):
        a, b = (torch.tensor([-1.0, 0, 2], device="npu", requires_grad=True) for _ in range(2))
        result = run(a, b, side)
        result.sum().backward()
        return result, a.grad, b.grad

    with torch_npu.report() as report:
        torch.testing.assert_close(outcome(torch.compile(function, backend="npu")), outcome(function))
    assert not torch.is_autocast_enabled("npu")
    if reason is None:
        assert not report.graph_breaks
    else:
        assert reason in report.graph_breaks[0].reason
        assert report.graph_breaks[0].filename == __file__


def test_a_dynamic_shape_is_kept_across_pieces(side, launches):
    def run(x):
        shape, y = x.shape, x.flatten() * 2
        rows = shape[:-1]
        side.wait_stream(torch.npu.current_stream())
        with torch.npu.stream(side):
            z = torch.ones(shape, device="npu") + y.reshape(shape)
        torch.npu.current_stream().wait_stream(side)
        return z.sum(-1).view(rows) * shape.numel(), shape

    compiled = whole(run)
    for rows in (3, 5, 6):
        x = torch.randn(rows, 4).npu().requires_grad_()
        launches.clear()
        (result, shape), (expected, _) = compiled(x), run(x)
        assert (shape, side in launches) == (x.shape, True)
        torch.testing.assert_close(result, expected)
        torch.testing.assert_close(*(torch.autograd.grad(each.sum(), x) for each in (result, expected)))


def test_a_comparison_of_streams_is_guarded(side):
    compiled = whole(lambda x, other: x + (torch.npu.current_stream() == other))
    pairs = [(side, side), (side, torch.npu.Stream()), (torch.npu.default_stream(), side)]
    for current, other in pairs:
        with current:
            assert compiled(torch.zeros(1, device="npu"), other).item() == (current == other)


def test_threads_pass_their_own_streams():
    compiled = whole(by_the_stream_itself)
    compiled(torch.ones(2, device="npu"), torch.npu.Stream())

    def serve(value):
        own, side = torch.npu.Stream(), torch.npu.Stream()
        with own:
            x = torch.full((2,), float(value), device="npu")
            return {compiled(x, side)[0].item() for _ in range(50)}

    with strictly(), ThreadPoolExecutor(4) as pool:
        assert list(pool.map(serve, range(4))) == [{1}, {2}, {3}, {4}]


def test_factories_follow_the_current_device():
    compiled = whole(lambda: torch.ones(2, device="npu") + torch.npu.current_device())
    for index in (0, 1, 0):
        with torch.npu.device(index):
            result = compiled()
        assert (result.device.index, result.tolist()) == (index, [index + 1] * 2)


def test_a_block_on_another_device_has_its_factories_streams_and_waits():
    far = torch.npu.Stream(1)

    def run(x):
        with torch.npu.device("npu:1"):
            moved = x.to("npu") + torch.ones(2, device="npu")
            far.wait_stream(torch.npu.current_stream())
        with torch.npu.stream(far):
            result = moved + torch.ones(2, device="npu")
            torch.npu.synchronize()
        return result, torch.ones(1, device="npu"), torch.npu.current_stream(1)

    with strictly():
        result, home, stream = whole(run)(torch.ones(2, device="npu"))
        assert (result.device.index, result.tolist(), home.device.index) == (1, [3, 3], 0)
    assert stream == torch.npu.default_stream(1)


def enters(context):
    def run(x):
        with context(x):
            return 1

    return run


KEPT = torch.npu.stream(torch.npu.Stream())
TRACED = {
    "is_available": lambda x: torch.npu.is_available(),
    "is_initialized": lambda x: torch.npu.is_initialized(),
    "device_count": lambda x: torch.npu.device_count(),
    "is_bf16_supported": lambda x: torch.npu.is_bf16_supported(),
    "get_device_name": lambda x: len(torch.npu.get_device_name()),
    "get_device_properties": lambda x: torch.npu.get_device_properties(x.device).multi_processor_count,
    "can_device_access_peer": lambda x: torch.npu.can_device_access_peer(0, 1),
    "current_stream": lambda x: torch.npu.current_stream() == torch.npu.default_stream(x.device),
    "empty_cache": lambda x: torch.npu.empty_cache() is None,
    "synchronize": lambda x: torch.npu.synchronize(x.device) is None,
    "no_stream": enters(lambda x: torch.npu.stream(None)),
    "new_stream": enters(lambda x: torch.npu.Stream(device=-1, priority=-1)),
    "kept_context": enters(lambda x: KEPT),
    "no_device": enters(lambda x: torch.npu.device(-1)),
    "device": enters(lambda x: torch.npu.device(device=x.device)),
    "device_of": enters(torch.npu.device_of),
}


@pytest.mark.parametrize("name", TRACED)
def test_torch_npu_is_traced_with_no_graph_break(name):
    query = TRACED[name]

    def run(x):
        return x + query(x)

    x = torch.ones(2, device="npu")
    assert whole(run)(x).tolist() == run(x).tolist()


def test_a_stream_and_an_event_made_in_a_graph_are_new_at_each_call_and_have_their_settings():
    compiled = whole(lambda x: (x + 1, torch.npu.Stream(1, -1), torch.npu.Event(True), torch.npu.Event(True)))
    (_, first, start, end), (_, second, *_) = (compiled(torch.ones(1, device="npu")) for _ in range(2))
    assert (first.device.index, first.priority) == (1, -1)
    assert first != second
    start.record()
    end.record()
    end.synchronize()
    assert start.elapsed_time(end) >= 0


def test_a_call_that_returns_nothing_is_made_at_each_run():
    def run(x):
        torch.npu.reset_peak_memory_stats()
        return x + 1

    compiled, x = whole(run), torch.ones(2, device="npu")
    compiled(x)
    size_bytes = torch.empty(1 << 22, dtype=torch.uint8, device="npu").nbytes
    compiled(x)
    assert torch.npu.max_memory_allocated() - torch.npu.memory_allocated() < size_bytes


def test_what_depends_on_the_moment_is_asked_at_each_run():
    def run(x):
        torch.npu.manual_seed(3)
        return torch.rand_like(x), torch.npu.memory_allocated()

    compiled, x = torch.compile(run, backend="npu"), torch.ones(2, device="npu")
    first, before = compiled(x)
    held = torch.empty(1 << 20, device="npu")
    second, after = compiled(x)
    assert torch.equal(first, second)
    assert after >= before + held.nbytes


def test_a_wrong_device_raises_eager_modes_error():
    with pytest.raises(RuntimeError, match=r"^Invalid device npu:7"):
        torch.compile(lambda x: x + torch.npu.get_device_properties(7).total_memory, backend="npu")(torch.ones(1))


def test_dynamo_has_an_interface_to_the_device():
    from torch._dynamo.device_interface import DeviceGuard, get_interface_for_device

    interface = get_interface_for_device("npu")
    with DeviceGuard(interface, 1):
        assert interface.current_device() == torch.npu.current_device() == 1
    assert interface.get_device_properties() == torch.npu.get_device_properties(0)
