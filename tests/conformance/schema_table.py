"""Writes compiler/model/schemas.txt from PyTorch's schemas. Run it after adding an op that front ends should name."""

import json
from pathlib import Path

import torch
import torch.ao.quantization.fx._decomposed

from torch_npu._C import compiler as native

TABLE = Path(__file__).parents[2] / "compiler" / "model" / "schemas.txt"
HEADER = """\
# Each op's operands, in the order of its schema in PyTorch, with their defaults as JSON.
# tests/conformance/schema_table.py writes this file.
"""
COMPOSITES = ["einsum", "gru.input", "linear", "lstm.input", "matmul", "rms_norm"]
UNNAMED = ("complex::", "npu::")  # Their operands are given in order.
DTYPES = {4: "i64"}  # By c10::ScalarType, which is how a schema holds a default type.


def schema_of(name):
    namespace, _, rest = name.rpartition("::")
    packet, _, overload = rest.partition(".")
    return getattr(getattr(getattr(torch.ops, namespace or "aten"), packet), overload or "default")._schema


def spelled(argument):
    if not argument.has_default_value():
        return argument.name
    kind, default = str(argument.real_type), argument.default_value
    if "MemoryFormat" in kind or "Layout" in kind:
        default = None
    elif "ScalarType" in kind and default is not None:
        default = {"dtype": DTYPES[default]}
    return f"{argument.name}={json.dumps(default, separators=(',', ':'))}"


def row_of(name):
    return " ".join([name, *map(spelled, schema_of(name).arguments)])


if __name__ == "__main__":
    names = [name for name in native.op_is_view() if "backward" not in name and not name.startswith(UNNAMED)]
    names = [name for name in names if not schema_of(name).is_mutable]
    TABLE.write_text(HEADER + "".join(row_of(name) + "\n" for name in sorted(names + COMPOSITES)))
