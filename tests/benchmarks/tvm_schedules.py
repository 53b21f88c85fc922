"""Naive, searched and planned tiles for int8 linear layers on rtl-8x8. For docs/results/tvm.md.

Every figure is modelled or simulated. The RTL's table needs what `make test-rtl` installs.
"""

import json
import math

import numpy as np
from tables import print_table
from tvm import relax

import torch_npu.tvm
from torch_npu.timing import targets
from torch_npu.tvm import Tiling

SEED, TRIALS = 0, 128
# Rows, columns and depth.
SEARCHED = [(32, 64, 64), (1, 512, 512), (64, 128, 256), (784, 64, 128), (128, 384, 384)]
HELD_OUT = [(48, 96, 96), (1, 1000, 256), (196, 256, 64), (96, 192, 768), (200, 120, 520)]
NAIVE = Tiling(8, 8, 8, double=())
CHIP = targets.resolve("rtl-8x8")


def quantized_linear(rows, columns, depth):
    random, op = np.random.RandomState(0), relax.op
    x, builder = relax.Var("x", relax.TensorType([rows, depth], "int8")), relax.BlockBuilder()
    weight = relax.const(random.randint(-127, 128, (columns, depth)).astype("int8"))
    scales = relax.const((random.uniform(0.5, 1.5, columns) / 64 / depth**0.5).astype("float32"))
    with builder.function("main", [x]):
        left = op.dequantize(x, relax.const(0.02), relax.const(3, "int8"))
        right = op.dequantize(weight, scales, relax.const(0, "int8"), axis=0)
        y = op.nn.relu(op.linear(left, right, relax.const(random.uniform(-1, 1, columns).astype("float32"))))
        builder.emit_func_output(op.quantize(y, relax.const(1 / 32), relax.const(-128, "int8")))
    return builder.get()


def fitted(tiling, layer):
    """With each size cut to the largest that divides the layer's, and fills the array if any does."""

    def cut(most, size):
        return max((x for x in range(1, most + 1) if size % x == 0), key=lambda x: (x % 8 == 0, x))

    sizes = map(cut, (tiling.rows, tiling.columns, tiling.depth), layer.sizes)
    return Tiling(*sizes, tiling.rows_outermost, tiling.double)


def cycles(program):
    return (program.seconds - CHIP.launch_seconds) * CHIP.clock_hz


def compare(shape, choose):
    """The layer, the chosen tiling, and each way's tile program."""
    module = quantized_linear(*shape)
    layer = torch_npu.tvm.legalize(module, target=CHIP.name)
    by_traffic = json.loads(targets.changed(CHIP, {"sram.prices_tiles": False}).json)
    tiling = choose(layer)
    programs = {
        "Naive": layer.lower(layer.schedule(fitted(NAIVE, layer))),
        "Searched": layer.lower(layer.schedule(tiling)),
        "Planner, by traffic": torch_npu.tvm.legalize(module, target=by_traffic).planned(),
        "Planner, by price": layer.planned(),
    }
    x = np.random.RandomState(1).randint(-128, 128, (shape[0], shape[2])).astype("int8")
    assert np.array_equal(programs["Searched"].run(x), layer.run(x)), f"{layer.key} does not give the engines' bits"
    return layer, x, tiling, programs


def show(title, results):
    ways = list(results[0][3])
    rows = [
        [f"`{layer.key}`", *(f"{cycles(x):,.0f}" for x in each.values()), str(tiling)]
        for layer, _, tiling, each in results
    ]
    ratios = [[cycles(each[way]) / cycles(each["Searched"]) for *_, each in results] for way in ways]
    rows.append(["Geometric mean, against searched", *(f"{math.prod(x) ** (1 / len(x)):.3f}" for x in ratios), ""])
    print_table(title, ["Workload key", *ways, "Searched tiles"], rows)


def main():
    def search(layer):
        return torch_npu.tvm.search(layer, trials=TRIALS, seed=SEED).tiling

    def borrow(layer):
        _, _, tiling, _ = min(searched, key=lambda each: np.abs(np.log(np.divide(each[0].sizes, layer.sizes))).sum())
        return fitted(tiling, layer)

    searched = [compare(shape, search) for shape in SEARCHED]
    show("Searched shapes", searched)
    show("Shapes kept out of the search", [compare(shape, borrow) for shape in HELD_OUT])
    layer, x, _, programs = searched[0]
    rows = []
    for way, program in programs.items():
        y, counted = program.simulate(x)
        assert np.array_equal(y, layer.run(x)), f"{way}: the RTL does not give the engines' bits"
        rows.append([way, f"{cycles(program):,.0f}", f"{counted:,}"])
    print_table("The smallest, on the RTL", ["Tiles", "Modelled cycles", "The RTL's cycles"], rows)


if __name__ == "__main__":
    main()
