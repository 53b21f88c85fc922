"""Prints the tables of docs/results/validation.md. It fits each edge target again, from its unfitted figures."""

import csv
import functools
import json
from pathlib import Path

import torch
from tables import print_table

import torch_npu
from torch_npu._cli.calibration import cases_of
from torch_npu.timing import targets
from torch_npu.timing.calibration import fit, table

PUBLISHED = Path(__file__).with_name("published")
# Where each calibrated key starts: a data sheet's figure, or a guess. Zero leaves the choice to the fit.
UNFITTED = {
    "launch_seconds": 100e-6,
    "staging_bytes_per_second": 0,
    "instruction_cycles": 100,
    "matrix.efficiency": 1,
    "matrix.depthwise_rate": 1,
    "matrix.rates.float16": 0.5,
    "vector.efficiency": 1,
    "vector.function_cycles": 4,
    "vector.requantize_cycles": 0,
    "sram.contention": 0,
    "energy.multiply_add_picojoules.int8": 0.1,
    "energy.multiply_add_picojoules.float16": 0.72,
    "energy.vector_op_picojoules": 0.25,
    "energy.sram_byte_picojoules": 1.75,
    "energy.leakage_watts": 0.1,
}
# Each target's chip, and where its bandwidth starts if that is fitted.
CHIPS = {
    "edge-tpu": ("coral-dev-board", 400e6),
    "edge-tpu-usb": ("coral-usb", 400e6),
    "hexagon": ("snapdragon-x-elite", None),
    "hexagon-8-gen-3": ("snapdragon-8-gen-3", None),
    "apple-a14": ("apple-a14", 34e9),
    "apple-ane": ("apple-m1", 85e9),
    "jetson-dla": ("xavier-dla", None),
    "ethos-u65": ("vela", None),
}


def cases_for(name):
    chip = CHIPS[name][0]
    path = str(PUBLISHED / ("vela.csv" if chip == "vela" else "edge_chips.csv"))
    return cases_of(path, table.read(path, chip), targets.resolve(name), is_trusted=True)


@functools.cache
def refit(name):
    shipped = targets.resolve(name)
    keys = json.loads(shipped.json)["calibrated"]
    starts = UNFITTED | {"dram.bytes_per_second": CHIPS[name][1]}
    return fit.calibrate(cases_for(name), targets.changed(shipped, {key: starts[key] for key in keys}), keys)


def rows_of(name):
    return list(csv.DictReader((PUBLISHED / name).read_text().splitlines()))


def tpu_ratios():
    for row in rows_of("tpu_v6e.csv"):
        m, k, n = (int(row[key]) for key in ("rows", "depth", "columns"))
        factors = [torch.empty(shape, dtype=torch.bfloat16, device="meta") for shape in ((m, k), (k, n))]
        yield torch_npu.estimate(torch.matmul, *factors, target="tpu-v6e").seconds * 1e6 / float(row["time (us)"])


def gemmini_ratios(of_convolutions):
    unstalled = {"base": "gemmini-8x8", "dram": {"bytes_per_second": 1e15, "latency_seconds": 0}}
    for row in rows_of("gemmini.csv"):
        rows, inputs, outputs, side, kernel, stride, cycles = (int(cell or 0) for cell in row.values())
        if bool(side) != of_convolutions:
            continue
        if of_convolutions:
            function = functools.partial(torch.nn.functional.conv2d, stride=stride, padding=kernel // 2)
            shapes = (1, inputs, side * stride, side * stride), (outputs, inputs, kernel, kernel)
        else:
            function, shapes = torch.matmul, ((rows, inputs), (inputs, outputs))
        factors = [torch.empty(shape, dtype=torch.int8, device="meta") for shape in shapes]
        yield torch_npu.estimate(function, *factors, target=unstalled).cycles / cycles


def summary(ratios):
    return [f"{fit.mean_error(ratios):.1%}", f"{fit.worst_error(ratios):.0%}"]


def print_edge_tables():
    for kind in ("time", "energy"):
        lines, all_fitted, all_unseen = [], [], []
        for name in CHIPS:
            found = refit(name)
            fitted, unseen = (found.ratios(errors).get(kind) for errors in (found.fitted, found.unseen))
            if not fitted:
                continue
            keys = sum(key.startswith("energy.") == (kind == "energy") for key in found.values)
            factor = found.factors().get(f"{kind}_factor", "none")
            lines.append([f"`{name}`", len(fitted), keys, summary(fitted)[0], *summary(unseen), factor])
            if CHIPS[name][0] != "vela":
                all_fitted, all_unseen = all_fitted + fitted, all_unseen + unseen
        lines.append(["All real chips", len(all_fitted), "", summary(all_fitted)[0], *summary(all_unseen), ""])
        columns = ["Target", "Rows", "Keys", "Fitted", "Cross-validated", "Worst", "Factor"]
        print_table(f"Errors of {kind}", columns, lines)
    values = [[f"`{name}`", f"`{key}`", f"{value:.3g}"] for name in CHIPS for key, value in refit(name).values.items()]
    print_table("Fitted values", ["Target", "Key", "Value"], values)


if __name__ == "__main__":
    print_edge_tables()
    layers = {
        "TPU v6e": list(tpu_ratios()),
        "Gemmini, products": list(gemmini_ratios(False)),
        "Gemmini, convolutions": list(gemmini_ratios(True)),
    }
    lines = [[name, len(ratios), *summary(ratios), fit.factor(ratios)] for name, ratios in layers.items()]
    print_table("Single layers", ["Against", "Rows", "Mean error", "Worst", "Factor"], lines)
