"""The whole analysis, as JSON's types. docs/reference/onnx-analysis.md gives the schema, in which None is "unknown"."""

import os
import tempfile

from torch_npu import npu
from torch_npu._C import compiler, timing
from torch_npu._C import onnx as native
from torch_npu._sizes import examples
from torch_npu._sizes.bounds import Ranges
from torch_npu.onnx.analysis import check, contents, memory, quantization, regions, scopes
from torch_npu.onnx.analysis.contents import Json
from torch_npu.onnx.reading import graphs
from torch_npu.onnx.source_model import SourceModel, describe

SCHEMA = "npu-onnx-analysis"
VERSION = 1
# A file takes these, although a region under ONNX Runtime does not.
_DECIDED_BY_DATA = {"Compress", "If", "Loop", "NonMaxSuppression", "NonZero", "Scan"}


def _signature(source: SourceModel, ranges: Ranges) -> Json:
    """An input is as the file declares it. An output has what inference adds to that."""
    outputs = zip(source.file.model.graph.output, source.model.graph.output, strict=True)
    return {
        "inputs": [contents.value(x.name, x.type) for x in graphs.fed_inputs(source.file.model.graph)],
        "outputs": [
            contents.value(x.name, (x if x.type.tensor_type.HasField("shape") else y).type) for x, y in outputs
        ],
        "dimensions": [
            {"name": each.name, "least": each.least if each.is_given else None, "most": each.most}
            | {"analysed_at": ranges[each.name][2], "is_assumed": each.most is None}
            for each in source.dimensions
        ],
    }


def _compile_whole(
    source: SourceModel, ranges: Ranges, verdicts: list[native.Verdict], target: timing.Target
) -> tuple[str | None, int | None]:
    """Why it cannot be one ``.npu`` file, or else the bytes of its arena. The data may decide those."""
    if source.problems:
        return source.problems[0], None
    if follows_data := any(
        x.op_type in _DECIDED_BY_DATA and y.refusal for x, y in zip(source.nodes, verdicts, strict=True)
    ):
        verdicts = source.survey(ranges, target, whole=True)
    for node, verdict in zip(source.nodes, verdicts, strict=True):
        if verdict.refusal or verdict.needs:
            reason = verdict.refusal or f"a size or a setting depends on the elements of {verdict.needs[0]}"
            return f"{describe(node)}: {reason}", None
    try:
        module = native.import_graph(source.graph, ranges)
        if not follows_data:
            return None, module.compile(set(), None, [])[1]
        with tempfile.TemporaryDirectory() as folder:  # Only a file has stages.
            compiler.bake(
                [("forward", module, "")], os.fsencode(f"{folder}/trial.npu"), npu.current_device(), "", False
            )
        return None, None
    except compiler.Refusal as refusal:
        return " ".join(" ".join(str(refusal).splitlines()[:2]).split()), None


def analyze(source: SourceModel, target: timing.Target, checking: check.Options | None = None) -> Json:
    ranges, verdicts = examples.find(source.dimensions, lambda x: source.survey(x, target, whole=False), at_most=True)
    with source.naming_the_file():
        placed = scopes.place(source, ranges, verdicts, target)
    obstacle, arena_bytes = _compile_whole(source, ranges, verdicts, target)
    is_sized = all(dimension.most is not None for dimension in source.dimensions)
    report = {
        "schema": SCHEMA,
        "version": VERSION,
        "model": contents.provenance(source.file),
        "problems": source.problems,
        "signature": _signature(source, ranges),
        "contents": contents.inventory(source.file),
        "target": target.name,
        "compiles_whole": obstacle is None,
        "first_obstacle": obstacle,
        **regions.describe(placed, target),
        "quantization": quantization.summary(placed, source.file.tensors),
        "memory": memory.summary(placed, arena_bytes if is_sized else None),
        "check": None,
    }
    if checking is not None:
        sizes = {name: size for name, (_, _, size) in ranges.items()}
        report["check"] = check.compare(source, sizes, checking, target=None if obstacle is None else target)
    return report
