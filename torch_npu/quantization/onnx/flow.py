"""The steps of quantising an ONNX file, in order."""

import collections
import functools
import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import onnx

from torch_npu._text.progress import progress
from torch_npu.quantization.chip import Chip
from torch_npu.quantization.gauge import Gauge, Score
from torch_npu.quantization.onnx import source
from torch_npu.quantization.onnx.source import Feed, Layer, runs
from torch_npu.quantization.onnx.writer import Writer
from torch_npu.quantization.result import LayerError, LeftWeight, Quantized
from torch_npu.quantization.schemes import FLOAT, SCHEMES, Settings
from torch_npu.quantization.search import Option, Search, held_out
from torch_npu.timing import rows
from torch_npu.timing.onnx_job import OnnxJob, job_of_file

_SCHEMES = ("int8", "int16", "int8-weights")
_EFFECT_SAMPLES = 4


class TemporaryModel(os.PathLike[str]):
    """The path of a file that is removed with this object."""

    def __init__(self, model: onnx.ModelProto) -> None:
        folder = tempfile.mkdtemp(prefix="npu-quantize-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        self._path = os.path.join(folder, "quantized.onnx")
        onnx.save(model, self._path)

    def __fspath__(self) -> str:
        return self._path

    def __str__(self) -> str:
        return self._path


class _Trials:
    """Runs of the model with some of its layers quantised, against the float one."""

    def __init__(self, model: onnx.ModelProto, writer: Writer, feeds: list[Feed], gauge: Gauge) -> None:
        self._writer, self._feeds, self._gauge = writer, feeds, gauge
        self._expected = list(runs(model, feeds))
        self.effect = functools.cache(self._effect)

    def scores(self, choices: Mapping[Layer, str], step: int = 1) -> list[Score]:
        actual = runs(self._writer.write(choices), self._feeds[::step])
        return [self._gauge.score(*pair) for pair in zip(actual, self._expected[::step], strict=True)]

    def _effect(self, layer: Layer, scheme: str) -> float:
        step = -(-len(self._feeds) // _EFFECT_SAMPLES)
        return 0 if scheme == FLOAT else self._gauge.error(self.scores({layer: scheme}, step))

    def local_errors(self, choices: Mapping[Layer, str]) -> dict[Layer, float]:
        pairs = {x: (self._writer.twin_of(x), x.node.output[0]) for x, scheme in choices.items() if scheme != FLOAT}
        plain, scores = Gauge(), collections.defaultdict(list)
        names = [name for pair in pairs.values() for name in pair]
        for values in runs(self._writer.write(choices, as_twins=True), self._feeds, names):
            for layer, (twin, exact) in pairs.items():
                scores[layer].append(plain.score(values[twin], values[exact]))
        return {layer: plain.error(found) for layer, found in scores.items()}


def _job(file: TemporaryModel, feed: Feed) -> OnnxJob:
    return job_of_file(file, tuple(feed[name] for name in feed), {}, None)


def _ladder(layer: Layer, scheme: str, chip: Chip) -> list[str]:
    if layer.left_because:
        return [FLOAT]
    if layer.is_table:
        return ["int8-weights", FLOAT]
    return [each for each in (scheme, SCHEMES[scheme].finer) if each] + [FLOAT] * chip.has_float32


def _search(
    ladders: dict[Layer, list[str]], writer: Writer, trials: _Trials, feed: Feed, chip: Chip, gauge: Gauge
) -> Search[Layer]:
    seconds: dict[tuple[Layer, str], float] = {}
    totals = []
    for rung in range(max(map(len, ladders.values()))):
        choices = {layer: ladder[min(rung, len(ladder) - 1)] for layer, ladder in ladders.items()}
        file, by_node = TemporaryModel(writer.write(choices)), collections.defaultdict[str, float](float)
        for row, _ in rows.price(_job(file, feed).commands(chip.target), chip.target):
            by_node[row.layer] += row.seconds
        seconds = {(layer, scheme): by_node[layer.name] for layer, scheme in choices.items()} | seconds
        totals.append((sum(by_node.values()), os.path.getsize(file)))
    options = {
        x: [Option(each, trials.effect(x, each), seconds[x, each], writer.size_bytes(x, each)) for each in ladder]
        for x, ladder in progress(ladders.items(), "Measuring effects")
    }
    return Search(options, trials.scores, gauge, *totals[0])


def run(
    path: str | os.PathLike[str],
    settings: Settings,
    given: Iterable[Any] | None,
    chip: Chip,
    max_error: float | None,
    gauge: Gauge,
) -> Quantized:
    if settings.scheme not in _SCHEMES:
        raise ValueError(f"An ONNX file takes the schemes {', '.join(map(repr, _SCHEMES))}, not {settings.scheme!r}.")
    model, is_static = source.read(path), SCHEMES[settings.scheme].is_static
    feeds = source.as_feeds(model, given)
    seen, unseen = (feeds, feeds) if max_error is None else held_out(feeds)
    first = {value.name: feeds[0][value.name] for value in model.graph.input}
    layers = source.find_layers(model, settings.skip, is_static, with_computed=is_static and not chip.has_float32)
    writer = Writer(model, layers, settings, seen)
    trials = _Trials(model, writer, unseen, gauge)
    ladders = {layer: _ladder(layer, settings.scheme, chip) for layer in layers}
    search = functools.cache(lambda: _search(ladders, writer, trials, first, chip, gauge))
    rungs = (0,) * len(layers) if max_error is None else search().meet(max_error)
    choices = {layer: ladders[layer][rung] for layer, rung in zip(layers, rungs, strict=True)}
    file = TemporaryModel(writer.write(choices))
    if chip.has_limits:
        chip.check_job(_job(file, first))

    def effect_of(layer: Layer) -> Callable[[], float]:
        return lambda: trials.effect(layer, choices[layer])

    errors = [LayerError(x.name, choices[x], error, effect_of(x)) for x, error in trials.local_errors(choices).items()]
    spared = [layer for layer in layers if choices[layer] == FLOAT and layer.weight is not None]
    left = [(layer.weight_name, layer.left_because or "max_error needs it in floats") for layer in spared]
    left = list(dict.fromkeys([*left, *source.other_matrices(model, layers)]))
    tradeoff = functools.cache(lambda: search().points(rungs))
    error = gauge.error(trials.scores(choices))
    return Quantized(file, errors, error, [LeftWeight(*each) for each in left], gauge.metric is None, tradeoff)
