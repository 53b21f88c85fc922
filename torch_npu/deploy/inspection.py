"""What ``npu inspect`` shows."""

import os
from collections.abc import Iterator
from typing import Any

from torch_npu._C import deploy
from torch_npu._files import drafts
from torch_npu.deploy.dtypes import DTYPES

_UNBOUNDED = 1 << 48


def _size(extent: dict[str, int]) -> int | str:
    if extent["dimension"] < 0:
        return extent["offset"]
    scale = f"{extent['scale']}*" * (extent["scale"] != 1)
    return f"{scale}d{extent['dimension']}" + f"{extent['offset']:+}" * bool(extent["offset"])


def _tensor(described: dict[str, Any], shape: list[object]) -> dict[str, Any]:
    return {"name": described["name"], "dtype": str(DTYPES[described["dtype"]]).removeprefix("torch."), "shape": shape}


def _program(variant: dict[str, Any]) -> dict[str, Any]:
    plan = deploy.describe(variant["executable"], variant["example"])
    assert plan is not None
    pairs = zip(variant["bindings"], plan["arguments"], strict=True)
    buffers = [binding | {"size_bytes": argument["size_bytes"]} for binding, argument in pairs]
    return {"example": variant["example"], "arena_bytes": plan["arena_bytes"], "buffers": buffers} | {
        "stage": variant["stage"],
        "disassembly": plan["disassembly"].splitlines(),
    }


def _derived_weight(weight: dict[str, Any]) -> dict[str, Any]:
    size_bytes = weight["program"]["arguments"][-1]["size_bytes"]
    return {"name": weight["name"], "size_bytes": size_bytes, "sources": weight["sources"]}


def _range(size: dict[str, Any]) -> dict[str, Any]:
    return size | {"most": size["most"] if size["most"] < _UNBOUNDED else None}


def _entry(entry: dict[str, Any]) -> dict[str, Any]:
    return {
        "dimensions": [*map(_range, entry["dimensions"])],
        "data_sizes": [*map(_range, entry["reads"])],
        "conditions": entry["conditions"],
        "inputs": [_tensor(x, [*map(_size, x["sizes"])]) | {"is_written": x["is_written"]} for x in entry["inputs"]],
        "outputs": [_tensor(y, [None if size < 0 else size for size in y["sizes"]]) for y in entry["outputs"]],
        "programs": [_program(variant) for variant in entry["variants"]],
    }


def inspect(path: str) -> dict[str, Any]:
    """Verifies the file, without starting the device. The keys of a model's only entry are at the top level too."""
    with drafts.naming(path):
        model = deploy.read_model(os.fsencode(path))
    described = [_entry(entry) for entry in model["entries"]]
    return {
        **{key: model[key] for key in ("format_version", "isa_version", "features", "target", "producer")},
        **{key: model[key] for key in ("has_source_map", "data_bytes", "weights", "states")},
        "derived_weights": [_derived_weight(weight) for weight in model["derived"]],
        **(described[0] if len(described) == 1 else {}),
        "entries": [{"name": entry["name"]} | each for entry, each in zip(model["entries"], described, strict=True)],
    }


def _entry_lines(entry: dict[str, Any], with_disassembly: bool) -> Iterator[str]:
    for title in ("inputs", "outputs"):
        yield f"{title.capitalize()}:"
        for index, tensor in enumerate(entry[title]):
            shape = ", ".join("?" if size is None else str(size) for size in tensor["shape"])
            note = ", updated in place" * tensor.get("is_written", False)
            yield f"  {index}  {tensor['name']}: {tensor['dtype']} [{shape}]{note}"
    for index, dimension in enumerate(entry["dimensions"] + entry["data_sizes"]):
        most = "up" if dimension["most"] is None else f"to {dimension['most']}"
        note = ", which the data chooses" * (index >= len(entry["dimensions"]))
        yield f"d{index} is {dimension['name']}, from {dimension['least']} {most}{note}"
    yield from (f"It needs {condition}" for condition in entry["conditions"])
    for index, program in enumerate(entry["programs"]):
        at = ", ".join(f"d{axis} = {value}" for axis, value in enumerate(program["example"]))
        stage = f" of stage {program['stage']}" * bool(entry["data_sizes"])
        yield f"Program {index}{stage}{f', at {at}' * bool(at)}: an arena of {program['arena_bytes']:,} bytes"
        yield from (f"  {line}" for line in program["disassembly"] if with_disassembly)


def _lines(model: dict[str, Any], with_disassembly: bool) -> Iterator[str]:
    yield f"Format {model['format_version']}, instruction set {model['isa_version']}, target {model['target']}"
    yield f"Made by {model['producer']}" + ", with no source map" * (not model["has_source_map"])
    for title in ("weights", "states"):
        total_bytes = sum(blob["size_bytes"] for blob in model[title])
        yield f"{title.capitalize()}: {len(model[title])}, of {total_bytes:,} bytes"
    yield f"Stored data: {model['data_bytes']:,} bytes"
    for weight in model["derived_weights"]:
        yield f"Derived when loaded: {weight['name']}, of {weight['size_bytes']:,} bytes"
    for entry in model["entries"]:
        yield from ("", f"Entry {entry['name']}")
        yield from _entry_lines(entry, with_disassembly)


def as_text(model: dict[str, Any], with_disassembly: bool) -> str:
    """Names come from the file, so what a terminal would act on is escaped."""
    lines = _lines(model, with_disassembly)
    return "\n".join("".join(c if c.isprintable() else ascii(c)[1:-1] for c in line) for line in lines)
