"""A layer in TensorIR, its schedules as tile programs, and the search."""

import dataclasses
import itertools
import json

import numpy as np
import pytest
import tvm
from tvm import relax
from tvm.relax import const, op

import torch_npu.tvm
from torch_npu.timing import targets
from torch_npu.tvm import Tiling, legalize, search
from torch_npu.tvm.tiles import lowering, scheduling, walking

ROWS, COLUMNS, DEPTH = 24, 16, 32
RANDOM = np.random.RandomState(0)
X = RANDOM.randint(-128, 128, (ROWS, DEPTH)).astype("int8")
WEIGHT = RANDOM.randint(-127, 128, (COLUMNS, DEPTH)).astype("int8")
SCALES = RANDOM.uniform(0.002, 0.004, COLUMNS).astype("float32")
BIAS = RANDOM.uniform(-1, 1, COLUMNS).astype("float32")


def linear(x, weight=WEIGHT, axis=0, zero=0, activation=op.nn.relu, scale=0.03):
    left = op.dequantize(x, const(0.02), const(3, "int8"))
    right = op.dequantize(const(weight), const(np.resize(SCALES, weight.shape[axis])), const(zero, "int8"), axis=axis)
    y = activation(op.linear(left, right, const(np.resize(BIAS, len(weight)))))
    return op.quantize(y, const(scale), const(-100, "int8"))


@pytest.fixture(scope="module")
def layer(module_of):
    return legalize(module_of(lambda x: linear(x), X), target="rtl-8x8")


@pytest.fixture(scope="module")
def sized(module_of):
    def make(rows, columns, depth, target="rtl-8x8"):
        module = module_of(lambda x: linear(x, np.resize(WEIGHT, (columns, depth))), np.resize(X, (rows, depth)))
        return legalize(module, target=target)

    return make


def test_the_function_the_engines_and_the_offloaded_layer_have_the_same_bits(layer, module_of, compiled):
    y = tvm.runtime.tensor(np.zeros((ROWS, COLUMNS), "int8"))
    tvm.compile(layer.function, "llvm")(*map(tvm.runtime.tensor, (X, WEIGHT, SCALES * np.float32(0.02), BIAS)), y)
    assert len(np.unique(y.numpy())) > 50
    np.testing.assert_array_equal(layer.run(X), y.numpy())
    np.testing.assert_array_equal(compiled(torch_npu.tvm.offload(module_of(lambda x: linear(x), X)))(X)[0], y.numpy())


def test_a_bare_product_with_an_untransposed_weight_is_a_layer_too(module_of, compiled):
    def body(x):
        zero = const(0, "int8")
        y = op.matmul(op.dequantize(x, const(0.5), zero), op.dequantize(const(WEIGHT.T.copy()), const(0.25), zero))
        return op.quantize(y, const(64.0), zero)

    layer = legalize(module_of(body, X))
    np.testing.assert_array_equal(
        layer.lower(layer.schedule(Tiling(8, 8, 8))).run(X), compiled(module_of(body, X))(X)[0]
    )


@pytest.mark.parametrize("tile", [(8, 8, 8), (24, 16, 32), (1, 16, 16), (12, 4, 32), (24, 2, 16), (6, 16, 32)])
def test_every_order_and_buffering_gives_the_engines_bits(tile, layer):
    for rows_outermost, double in itertools.product((True, False), [(), ("x",), ("weight", "y"), scheduling.BUFFERED]):
        program = layer.lower(layer.schedule(Tiling(*tile, rows_outermost, double)))
        assert program.passes == ROWS * COLUMNS * DEPTH // np.prod(tile)
        np.testing.assert_array_equal(program.run(X), layer.run(X))


def test_a_schedule_has_only_intrinsics_on_buffers_in_sram(layer):
    calls = walking.calls_of(layer.schedule(Tiling(24, 16, 16)).mod["main"])
    load, on_chip = ("dma_load", [False, True]), [True] * 4
    expected = [load, load, ("clear", [True]), *[load, load, ("array", on_chip[:3])] * 2, ("requantize", on_chip)]
    found = [(name.removeprefix("npu_"), [buffer.is_on_chip for buffer, _ in operands]) for name, operands in calls]
    assert sorted(found) == sorted([*expected, ("dma_store", [True, False])])


def test_the_order_decides_the_traffic_and_second_buffers_hide_it(layer):
    def lowered(**choices):
        return layer.lower(layer.schedule(Tiling(8, 8, 32, **choices)))

    weights = WEIGHT.size + 8 * COLUMNS
    assert lowered().dram_bytes == X.size + 3 * weights + ROWS * COLUMNS
    assert lowered(rows_outermost=False).dram_bytes == 2 * X.size + weights + ROWS * COLUMNS
    assert lowered(double=()).dram_bytes == lowered().dram_bytes
    assert lowered(double=()).seconds > 1.2 * lowered().seconds


@pytest.mark.parametrize("target", ["rtl-8x8", "gemmini-8x8", "default", "ethos-u65"])
def test_the_planners_tiles_cost_what_the_timing_model_says(target, sized):
    for shape in [(24, 16, 32), (197, 200, 1000), (2000, 1024, 72)]:
        layer = sized(*shape, target)
        planned = layer.planned()
        assert layer._product.cost(planned._program) == pytest.approx((planned.seconds, planned.dram_bytes), rel=1e-9)


def test_tiles_that_overflow_sram_are_refused(sized):
    layer = sized(256, 128, 128)
    assert layer.lower(layer.schedule(Tiling(32, 128, 128, double=("x",)))).passes == 8
    with pytest.raises(ValueError, match="take 33,792 bytes of SRAM, of 32,768"):
        layer.lower(layer.schedule(Tiling(32, 128, 128, double=("x", "y"))))


def shifted(call):
    return call[0], [(buffer, ((box[0][0] + 20, box[0][1]), *box[1:])) for buffer, box in call[1]]


@pytest.mark.parametrize(
    ("name", "change", "problem"),
    [
        ("npu_dma_load", lambda call: [shifted(call)], "out of bounds"),
        ("npu_dma_load", lambda call: [], "not exactly the box"),
        ("npu_dma_load", lambda call: [call, call], "twice"),
        ("npu_array", lambda call: [call, call], "does not continue"),
        ("npu_array", lambda call: [], "twice|not finished"),
        ("npu_clear", lambda call: [], "does not continue"),
        ("npu_requantize", lambda call: [], "not exactly the box"),
        ("npu_dma_store", lambda call: [], "never stored"),
        ("npu_dma_store", lambda call: [call, call], "stored twice"),
        ("npu_dma_store", lambda call: [("memcpy", call[1])], "not one of its intrinsics"),
    ],
)
def test_a_broken_schedule_is_refused(name, change, problem, layer):
    calls = walking.calls_of(layer.schedule(Tiling(8, 8, 16)).mod["main"])
    place = max(index for index, call in enumerate(calls) if call[0] == name)
    calls[place : place + 1] = change(calls[place])
    with pytest.raises(ValueError, match=problem):
        lowering.Lowering(calls, layer._form, layer.sram_bytes)


@pytest.mark.parametrize(
    ("right", "wrong", "problem"),
    [
        ('"int32", scope="global.sram"', '"int32"', "needs sums to be in SRAM"),
        ('"int32", scope="global.sram"', '"int8", scope="global.sram"', "sums has the wrong type"),
        ("x: T.Buffer((24, 32)", "x: T.Buffer((48, 32)", "changes the shapes"),
    ],
)
def test_an_edited_function_must_keep_its_buffers(right, wrong, problem, layer):
    text = layer.schedule(Tiling(8, 8, 16)).mod["main"].script()
    assert layer.lower(tvm.script.from_source(text)).passes == 12
    with pytest.raises(ValueError, match=problem):
        layer.lower(tvm.script.from_source(text.replace(right, wrong)))


def test_bad_schedules_and_inputs_are_named(layer, sized):
    with pytest.raises(ValueError, match="'product' is not tensorised"):
        layer.lower(layer.function)
    with pytest.raises(ValueError, match="not a schedule of the layer"):
        layer.lower(sized(8, 8, 8).schedule(Tiling(8, 8, 8)))
    with pytest.raises(ValueError, match="rows must divide the layer's 24"):
        layer.schedule(Tiling(7, 8, 8))
    with pytest.raises(ValueError, match="double is a tuple"):
        layer.schedule(Tiling(8, 8, 8, double="x"))
    with pytest.raises(TypeError, match="Expected a Tiling"):
        layer.schedule((8, 8, 8))
    with pytest.raises(TypeError, match="Expected a layer"):
        search(layer.function)
    with pytest.raises(ValueError, match="takes int8 of the shape"):
        layer.run(X.T)
    large = sized(1024, 1024, 1024)
    with pytest.raises(ValueError, match="Choose larger tiles"):
        large.lower(large.schedule(Tiling(2, 2, 2)))


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        (lambda x: linear(x, activation=op.tanh), "tanh in place of matmul"),
        (lambda x: linear(x, zero=1), "weight has a zero point"),
        (lambda x: linear(x, axis=1), "differs within a column"),
        (lambda x: linear(op.abs(x)), "not its one parameter"),
        (lambda x: linear(x, scale=0.0), "has the scale 0"),
        (lambda x: op.abs(linear(x)), "abs in place of quantize"),
    ],
)
def test_only_the_one_composite_is_legalised(body, problem, module_of):
    with pytest.raises(ValueError, match=problem):
        legalize(module_of(body, X))


def test_symbolic_rows_are_not_legalised(module_of):
    with pytest.raises(ValueError, match="sizes are not fixed"):
        legalize(module_of(lambda x: linear(x), relax.TensorType([tvm.tirx.Var("n", "int64"), DEPTH], "int8")))


def test_the_search_repeats_itself_keeps_its_budget_and_gives_the_engines_bits(sized):
    layer = sized(32, 64, 64)
    found = search(layer, trials=24, seed=1)
    assert len(found.trials) == 24
    assert found.trials == search(layer, trials=24, seed=1).trials
    assert found.trials[:8] != search(layer, trials=8, seed=2).trials
    assert found.program.seconds == min(seconds for _, seconds in found.trials)
    assert found.program.seconds < 0.5 * layer.lower(layer.schedule(Tiling(8, 8, 8, double=()))).seconds
    x = RANDOM.randint(-128, 128, (32, 64)).astype("int8")
    np.testing.assert_array_equal(found.program.run(x), layer.run(x))


def test_the_search_ends_when_it_has_tried_everything(sized):
    assert [dataclasses.astuple(tiling) for tiling, _ in search(sized(1, 2, 2)).trials] == [(1, 2, 2, True, ())]


@pytest.mark.parametrize("name", ["rtl-8x8", "default"])
def test_a_planner_that_prices_its_tiles_is_quicker_and_still_right(name, sized):
    def planned(shape, prices_tiles):
        target = targets.changed(targets.resolve(name), {"sram.prices_tiles": prices_tiles})
        return sized(*shape, json.loads(target.json)).planned()

    shapes = [(64, 64, 64), (128, 384, 384), (197, 100, 1000), (1, 512, 512)]
    gains = [planned(shape, False).seconds / planned(shape, True).seconds for shape in shapes]
    assert min(gains) >= 1
    assert max(gains) > 1.1
    x = RANDOM.randint(-128, 128, (64, 64)).astype("int8")
    np.testing.assert_array_equal(planned(shapes[0], True).run(x), sized(*shapes[0]).run(x))


def test_an_ffi_that_would_crash_is_refused(monkeypatch):
    monkeypatch.setattr("importlib.metadata.version", {"apache-tvm": "0.27.0", "apache-tvm-ffi": "0.1.16"}.get)
    with pytest.raises(RuntimeError, match="pip install apache-tvm-ffi=="):
        scheduling._check_ffi.__wrapped__()
