"""From a source model to a ``.npu`` file: normalise, simplify, partition, transform and package."""

import functools
import importlib.metadata
import os
from collections.abc import Iterable

from torch_npu import npu
from torch_npu._C import compiler
from torch_npu._C import onnx as native
from torch_npu._files import drafts
from torch_npu._sizes import examples
from torch_npu._sizes.bounds import Ranges
from torch_npu._text.tables import printable
from torch_npu.onnx.source_model import SourceModel, describe


def _lines(lines: Iterable[str]) -> str:
    return "".join(f"{printable(line)}\n" for line in lines)


def dump_verdicts(source: SourceModel, verdicts: list[native.Verdict]) -> None:
    pairs = list(zip(source.nodes, verdicts, strict=True))
    source.dump.add("normalise", lambda: _lines(f"{describe(x)}: part of {y.idiom}" for x, y in pairs if y.idiom))
    source.dump.add("simplify", lambda: _lines(f"{describe(x)}: folded" for x, y in pairs if y.is_folded))


def _refuse(source: SourceModel, ranges: Ranges, verdicts: list[native.Verdict]) -> None:
    lines = [f"  {describe(x)}: {y.refusal}" for x, y in zip(source.nodes, verdicts, strict=True) if y.refusal]
    source.dump.add("partition", lambda: _lines(lines or ["One region has every node."]))
    if lines:
        sizes = ", ".join(f"{name} = {example}" for name, (_, _, example) in ranges.items())
        heading = f"{len(lines)} node(s) of {source.path} cannot run on the NPU{f', at {sizes}' if sizes else ''}:"
        advice = "ONNX Runtime can run those on the CPU, and the rest on the NPU: see torch_npu.onnx.add_provider."
        raise RuntimeError(_lines([heading, *lines]) + advice)


def write(source: SourceModel, path: str | os.PathLike[str], source_map: bool) -> Ranges:
    """Gives the range that each dimension has in the file."""
    source.check_output(path)
    source.check_sound()
    producer = f"torch_npu {importlib.metadata.version('torch-npu-emulator')}, from ONNX"

    survey = functools.partial(source.survey, whole=True)

    def bake(ranges: Ranges) -> None:
        module = native.import_graph(source.graph, ranges)
        compiler.bake([("forward", module, "")], os.fsencode(draft), npu.current_device(), producer, source_map)

    with drafts.replacing(path) as draft, examples.explaining_refusals():
        ranges, verdicts = examples.find(source.dimensions, survey, at_most=False)
        dump_verdicts(source, verdicts)
        _refuse(source, ranges, verdicts)
        if source.dump:
            module = native.import_graph(source.graph, ranges)
            source.dump.add("module", lambda: native.listing(module))
            module.compile(set(), lambda stage, text: source.dump.add(stage, lambda: text), [])
        return examples.bake_widest(source.dimensions, ranges, survey, bake)
