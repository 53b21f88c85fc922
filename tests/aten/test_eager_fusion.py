"""The device may run a repeated series of eager ops as one program. Only the time may show that."""

import contextlib
import random
import threading
import time

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import torch_npu
from torch_npu._C import testing

pytestmark = pytest.mark.filterwarnings("error:.*could not be fused")


@pytest.fixture(autouse=True)
def plain_device():
    with torch_npu.sanitize(False), torch_npu.schedule("eager"), torch_npu.fallback_policy("error"), torch.no_grad():
        yield


def one_by_one(function):
    with torch_npu.schedule("lazy"):
        return [result.cpu() for result in function()]


def assert_same(actual, expected):
    torch.testing.assert_close([result.cpu() for result in actual], expected, rtol=0, atol=0, equal_nan=True)


def keep_device_busy():
    """So that it does not start the next ops before the last is queued."""
    square = torch.ones(512, 512, device="npu")
    (square @ square.clone()).sum()


def repeat(function, expected, times=6):
    """Returns how many shortcuts were taken."""
    before = testing.shortcuts_taken()
    for _ in range(times):
        keep_device_busy()
        assert_same(function(), expected)
    return testing.shortcuts_taken() - before


def assert_fuses(function):
    expected = one_by_one(function)
    assert any(repeat(function, expected) for _ in range(50))


def make_block(dtype=torch.float32):
    layers = []
    for before, after, size, groups in ((8, 32, 1, 1), (32, 32, 3, 32), (32, 8, 3, 1)):
        norm = nn.BatchNorm2d(after)
        for values in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
            values.uniform_(0.5, 1.5)
        layers += [nn.Conv2d(before, after, size, padding=size // 2, groups=groups), norm, nn.ReLU6(inplace=True)]
    return nn.Sequential(*layers).eval().to("npu", dtype), torch.randn(1, 8, 20, 20).to("npu", dtype)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
def test_a_convolutional_block_is_fused_and_keeps_its_bits(dtype, layout):
    block, x = make_block(dtype)
    x = x.contiguous(memory_format=layout)
    assert_fuses(lambda: [block(x) + x])


def test_results_that_a_hook_keeps_are_written():
    block, x = make_block()
    kept = []
    block[3].register_forward_hook(lambda _module, _inputs, output: kept.append(output[0, 1]))
    assert_fuses(lambda: [block(x), kept.pop()])


def test_a_result_may_take_the_memory_of_a_freed_input():
    layers = [nn.Linear(64, 64).to("npu") for _ in range(3)]
    source = torch.randn(128, 64).to("npu")

    def function():
        x = source.clone()
        for layer in layers:
            x = layer(x).tanh()
        return [x]

    assert_fuses(function)


def test_changed_weights_and_statistics_are_used_at_once():
    block, x = make_block()
    for changed in (block[0].weight, block[0].bias, block[4].running_var, block[6].weight.data):
        assert_fuses(lambda: [block(x)])
        changed.mul_(1.5)
        actual = block(x)
        assert_same([actual], one_by_one(lambda: [block(x)]))


def test_the_counters_and_the_modelled_time_are_those_of_single_ops():
    block, x = make_block()

    def cost():
        torch.npu.synchronize()
        torch_npu.reset_stats()
        torch.npu.reset_peak_memory_stats()
        keep_device_busy()
        block(x)
        torch.npu.synchronize()
        return torch_npu.stats(), torch.npu.max_memory_allocated()

    assert_fuses(lambda: [block(x)])
    with torch_npu.schedule("lazy"):
        expected = cost()
    assert all(cost() == expected for _ in range(5))


def test_a_result_that_another_stream_reads_is_written_though_it_is_freed():
    block, x = make_block()
    side = torch.npu.Stream()

    def function():
        middle = block[:6](x)
        side.wait_stream(torch.npu.current_stream())
        with torch.npu.stream(side):
            copied = middle * 2
        middle.record_stream(side)
        last = block[6:](middle)
        del middle
        torch.npu.synchronize()
        return [copied, last]

    assert_fuses(function)


def test_threads_that_share_a_model_get_their_own_results():
    block, x = make_block()
    inputs = [x * scale for scale in (1, 2, 3)]
    expected = one_by_one(lambda: [block(each) for each in inputs])
    wrong = []

    def serve(index):
        with torch.no_grad(), torch.npu.stream(torch.npu.Stream()) if index else contextlib.nullcontext():
            wrong.append(sum(not torch.equal(block(inputs[index]).cpu(), expected[index]) for _ in range(100)))

    threads = [threading.Thread(target=serve, args=(index,)) for index in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert wrong == [0, 0, 0]


def test_a_captured_graph_replays_ops_that_were_fused_before():
    block, x = make_block()
    assert_fuses(lambda: [block(x)])
    graph = torch.npu.NPUGraph()
    with torch.npu.graph(graph):
        y = block(x)
    x.mul_(2)
    graph.replay()
    assert_same([y], one_by_one(lambda: [block(x)]))


def test_emptying_the_cache_gives_back_the_memory_of_fused_ops():
    block, x = make_block()
    torch.npu.empty_cache()
    before = torch.npu.memory_reserved()
    assert_fuses(lambda: [block(x)])
    torch.npu.empty_cache()
    assert torch.npu.memory_reserved() <= before


def test_ops_are_fused_when_their_workspace_has_to_wait_for_memory(run_script):
    """Results of many sizes fill the allocator's budget, which in a new process is small."""
    run_script(
        """
        import itertools, torch, torch_npu
        from torch import nn

        convolutions = [nn.Conv2d(*pair, 3, padding=1) for pair in itertools.pairwise([8, 32, 40, 48, 56, 64, 8])]
        model = nn.Sequential(*(layer for each in convolutions for layer in (each, nn.ReLU()))).npu()
        x, square = torch.ones(1, 8, 96, 96).npu(), torch.ones(512, 512).npu()
        with torch.no_grad():
            for _ in range(200):
                (square @ square.clone()).sum()
                model(x).cpu()
                if torch_npu._C.testing.shortcuts_taken():
                    break
        assert torch_npu._C.testing.shortcuts_taken()
        """
    )


def residual_layers(block, x, count):
    for _ in range(count):
        x = torch.add(x, block(x), alpha=0.1)
    return x


def upload(x):
    """Leaves the device time to start, even if it must wait for a core."""
    x = x.to("npu")
    time.sleep(0.003)
    return x


@pytest.fixture
def awaited_block():
    """The device has come to start 12 layers of it as soon as their input is uploaded."""
    block, source = make_block()[0], torch.randn(1, 8, 20, 20)
    before = testing.head_starts_used()
    for _ in range(2000):
        residual_layers(block, upload(source), 12).cpu()
        if testing.head_starts_used() > before:
            break
    else:
        assert torch.npu.get_device_properties(0).multi_processor_count == 1, "Only one thread excuses this."
    return block


def test_a_network_that_starts_early_gives_each_input_its_own_result(awaited_block):
    inputs = [torch.randn(1, 8, 20, 20) for _ in range(10)]

    def function():
        return [residual_layers(awaited_block, upload(x), 12).cpu() for x in inputs]

    assert_same(function(), one_by_one(function))


@pytest.mark.parametrize(
    "change",
    [
        lambda block, x: block[4].running_mean.neg_(),
        lambda block, x: block[3].weight.copy_(-block[3].weight.cpu()),
        lambda block, x: x.neg_(),
        lambda block, x: torch.npu.empty_cache(),
    ],
    ids=["statistic", "uploaded weight", "activation", "emptied cache"],
)
@pytest.mark.parametrize("layers_before", [0, 1, 11])
def test_a_change_in_a_network_that_has_started_early_is_seen(awaited_block, change, layers_before):
    source = torch.randn(1, 8, 20, 20)
    state = {name: value.cpu() for name, value in awaited_block.state_dict().items()}

    def function():
        x = residual_layers(awaited_block, upload(source), layers_before)
        change(awaited_block, x)
        return [residual_layers(awaited_block, x, 12 - layers_before).cpu()]

    # Reading the state has put the device off, so it must come to expect the network again.
    for _ in range(4):
        residual_layers(awaited_block, upload(source), 12).cpu()
    results = function()
    awaited_block.load_state_dict(state)
    assert_same(results, one_by_one(function))


def test_a_network_that_cannot_start_early_is_fused_after_a_pause_in_it():
    block, source = make_block()[0], torch.randn(2, 8, 20, 20)

    def function():
        # The device does not see that a view at an offset is of the upload.
        x = block(source.to("npu")[1:])
        time.sleep(0.002)
        return [residual_layers(block, x, 12)]

    assert_fuses(function)


def random_program(seed):
    """Steps on a few variables of one shape, each of which may be dropped, viewed or changed in place."""
    pick = random.Random(seed)
    dtype = pick.choice([torch.float32, torch.float32, torch.bfloat16, torch.float16])
    side = pick.choice([16, 24])

    def make(*shape):
        return (torch.randn(shape) / 4).to("npu", dtype)

    def new_step():
        dense, point, depthwise = make(32, 32, 3, 3) / 4, make(32, 32, 1, 1), make(32, 1, 3, 3)
        matrix, row, bias, variance = make(side, side), make(side), make(32), make(32).abs() + 0.5
        return pick.choice(
            [
                lambda a, b: F.conv2d(a, dense, bias, padding=1),
                lambda a, b: F.conv2d(a, point),
                lambda a, b: F.conv2d(F.pad(a, (1, 1, 1, 1)), depthwise, groups=32),
                lambda a, b: F.linear(a, matrix, row),
                lambda a, b: F.batch_norm(a, bias, variance, variance, bias),
                lambda a, b: F.max_pool2d(a, 3, 1, 1),
                lambda a, b: F.avg_pool2d(a, 3, 1, 1),
                lambda a, b: F.gelu(a) * 1.7 + b,
                lambda a, b: F.silu(a.float()).to(dtype),
                lambda a, b: torch.where(a > b, a, -b),
                lambda a, b: torch.cat([a, b], 1)[:, 16:48],
                lambda a, b: a @ b * 0.1,
                lambda a, b: a.relu_(),
                lambda a, b: a.mul_(0.5).add_(b * 0.25),
                lambda a, b: torch.mul(b + 1, 0.5, out=a),
                lambda a, b: a.transpose(2, 3),
                lambda a, b: a.reshape(1, side, side, 32).permute(0, 3, 1, 2),
                lambda a, b: (a[:, :5].neg_(), a)[1],
                lambda a, b: a - b[:, :1],
                lambda a, b: torch.empty_like(a).fill_(0.5) * b,
                lambda a, b: a.softmax(-1),
            ][: pick.choice([4, 17, 17, 21])]
        )

    steps = [(new_step(), *(pick.choice([0, 0, 1, 2]) for _ in range(3))) for _ in range(pick.randint(3, 16))]
    sources, returned = [make(1, 32, side, side) for _ in range(3)], pick.randint(1, 3)

    def run():
        variables = [source.clone() for source in sources]
        for step, first, second, target in steps:
            variables[target] = step(variables[first], variables[second])
        return variables[:returned]

    return run


@pytest.mark.parametrize("first_seed", range(0, 200, 50))
def test_random_programs_keep_their_bits(first_seed):
    fused = 0
    for seed in range(first_seed, first_seed + 50):
        function = random_program(seed)
        fused += repeat(function, one_by_one(function)) > 0
    assert fused > 0
