"""The steps of quantising an exported program, in order."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.export import ExportedProgram

from torch_npu.compat.private_quantization import quantized_ops
from torch_npu.quantization import costs, errors
from torch_npu.quantization.calibration import Calibration, float_filling
from torch_npu.quantization.chip import Chip
from torch_npu.quantization.filling import Choices, Filler
from torch_npu.quantization.gauge import Gauge, Score
from torch_npu.quantization.graph.editing import placed_like
from torch_npu.quantization.graph.layers import Unit
from torch_npu.quantization.result import LayerError, LeftWeight, Point, Quantized
from torch_npu.quantization.running import Run, carry_state
from torch_npu.quantization.samples import Sample, as_samples
from torch_npu.quantization.schemes import FLOAT, SCHEMES, Settings
from torch_npu.quantization.search import Option, Search, held_out
from torch_npu.quantization.skeleton import Filling, Skeleton


def checked_samples(program: ExportedProgram, settings: Settings, given: Iterable[Any] | None) -> list[Sample]:
    if SCHEMES[settings.scheme].is_static and given is None:
        raise ValueError(f'The scheme "{settings.scheme}" needs samples, to find the range of each activation.')
    return as_samples(program, given)


@torch.no_grad()
def _search(filler: Filler, samples: list[Sample], gauge: Gauge) -> tuple[Search[Unit], dict[Any, float]]:
    """With the effect of each unit at each of its precisions."""
    skeleton, floats = filler.skeleton, filler.floats
    schemes = {unit: filler.ladder(unit) for unit in skeleton.units}
    changes = {(x, each): filler.fill_unit(x, each) for x in schemes for each in schemes[x] if each != FLOAT}
    effects = errors.effects(skeleton, changes, floats, samples, gauge)
    seconds: dict[tuple[Unit, str], float] = {}
    totals = []
    for rung in range(max(map(len, schemes.values()))):
        choices = {unit: ladder[min(rung, len(ladder) - 1)] for unit, ladder in schemes.items()}
        by_unit, total = costs.seconds_by_unit(filler, choices, samples[0])
        seconds = {(unit, scheme): by_unit[unit] for unit, scheme in choices.items()} | seconds
        totals.append(total)

    def option(unit: Unit, scheme: str) -> Option:
        size_bytes = costs.size_bytes(filler.fill_unit(unit, scheme).values())
        return Option(scheme, effects.get((unit, scheme), 0), seconds[unit, scheme], size_bytes)

    expected = [Run(skeleton, sample).finish(floats) for sample in samples]

    @torch.no_grad()
    def score(choices: Choices) -> list[Score]:
        filling = filler.fill(choices)
        return [gauge.score(Run(skeleton, x).finish(filling), y) for x, y in zip(samples, expected, strict=True)]

    ladders = {unit: [option(unit, scheme) for scheme in ladder] for unit, ladder in schemes.items()}
    size_bytes = costs.size_bytes([skeleton.assembled(filler.fill(filler.coarsest()))])
    return Search(ladders, score, gauge, totals[0], size_bytes), effects


def _flatten_names(program: ExportedProgram, filling: Filling) -> None:
    """The codes of ``fc.weight`` are ``fc_weight_codes``, whichever modules held them."""
    for spec in program.graph_signature.input_specs:
        slot, _, rest = (spec.target or "").partition(".")
        name = f"{slot}_{rest.removeprefix('weight.').replace('.', '_')}"
        if slot in filling and spec.target in program.state_dict and name not in program.state_dict:
            program.state_dict[name] = program.state_dict.pop(spec.target)
            spec.target = name


def _place_codes_with_their_floats(program: ExportedProgram) -> None:
    """Codes are the result of the layer that computed them, and not of the one that asked for them."""
    for node in program.graph.find_nodes(op="call_function", target=quantized_ops.quantize_per_tensor.default):
        placed_like(node, node.all_input_nodes[0], node.meta["val"])


@torch.no_grad()
def finish(
    skeleton: Skeleton,
    choices: Choices,
    filling: Filling,
    floats: Filling,
    samples: list[Sample],
    gauge: Gauge,
    effects: dict[Unit, float] | None = None,
    tradeoff: Callable[[], list[Point]] | None = None,
) -> Quantized:
    """Exports the skeleton, holds it to the chip, and measures it."""
    local, error = errors.measure(skeleton, filling, floats, samples, gauge)
    program = skeleton.copy.export(skeleton.assembled(filling), samples[0])
    _flatten_names(program, filling)
    _place_codes_with_their_floats(program)
    skeleton.chip.check(program)
    units = [unit for unit, scheme in choices.items() if scheme != FLOAT]

    @functools.cache
    @torch.no_grad()
    def all_effects() -> dict[Unit, float]:
        changes = {unit: {slot: filling[slot] for slot in skeleton.slots_of(unit)} for unit in units}
        return effects or errors.effects(skeleton, changes, floats, samples, gauge)

    def effect_of(unit: Unit) -> Callable[[], float]:
        return lambda: all_effects()[unit]

    layers = [
        LayerError(layer.unit.name, choices[layer.unit], local[layer.slot], effect_of(layer.unit))
        for layer in skeleton.layers
        if choices[layer.unit] != FLOAT
    ]
    spared = [x.name for x in skeleton.quantized_units if choices[x] == FLOAT]
    left = [*skeleton.left(), *((name, "max_error needs it in floats") for name in dict.fromkeys(spared))]
    return Quantized(program, layers, error, [LeftWeight(*each) for each in left], gauge.metric is None, tradeoff)


@torch.no_grad()
def run(
    program: ExportedProgram,
    settings: Settings,
    given: Iterable[Any] | None,
    chip: Chip,
    max_error: float | None,
    gauge: Gauge,
) -> Quantized:
    samples = checked_samples(program, settings, given)
    skeleton = Skeleton(program, settings, chip)
    samples = carry_state(skeleton, samples, float_filling(skeleton))
    seen, unseen = (samples, samples) if max_error is None else held_out(samples)
    calibration = Calibration(skeleton, settings, seen, are_typical=given is not None)
    if max_error is not None:
        calibration.leave_room()
    filler = Filler(skeleton, settings, calibration)
    search = functools.cache(lambda: _search(filler, unseen, gauge))
    choices, effects, rungs = filler.coarsest(), None, (0,) * len(skeleton.units)
    if max_error is not None:
        rungs = search()[0].meet(max_error)
        choices = search()[0].choices(rungs)
        effects = {unit: search()[1].get((unit, scheme), 0) for unit, scheme in choices.items()}
    tradeoff = functools.cache(lambda: search()[0].points(rungs))
    return finish(skeleton, choices, filler.fill(choices), filler.floats, unseen, gauge, effects, tradeoff)
