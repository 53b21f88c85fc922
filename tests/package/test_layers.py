"""Dependencies point down. Each table gives what a folder stands on, and it may use all that those may use.

A file belongs to the longest name in the table that holds it.
"""

import ast
import graphlib
import re
from pathlib import Path

import pytest

import torch_npu

ROOT = Path(__file__).parents[2]

CPP = {
    "device_model/isa": [],
    "device_model/abi": ["device_model/isa"],
    "device_model/program": ["device_model/isa"],
    "device_model/targets": ["device_model/program"],
    "device_model/package": ["device_model/program"],
    "device_model/timing": ["device_model/targets"],
    "device_model/engines/host": ["device_model/isa"],
    "device_model/engines": ["device_model/engines/host"],
    "device_model/tiles": ["device_model/timing", "device_model/engines"],
    "device_model/machine": ["device_model/abi", "device_model/engines", "device_model/program"],
    "device_model/rtl": ["device_model/machine", "device_model/tiles"],
    "csrc/riscv": [],
    "compiler/ir": ["device_model/program"],
    "compiler/ops": ["compiler/ir"],
    "compiler/passes": ["compiler/ir"],
    "compiler/plan": ["compiler/ir"],
    "compiler": ["compiler/passes", "compiler/plan", "device_model/targets"],
    "compiler/model": ["compiler", "compiler/ops", "device_model/package"],
    "compiler/onnx": ["compiler/model"],
    "csrc/runtime/queues": ["device_model/machine", "device_model/timing"],
    "csrc/runtime/memory": ["csrc/runtime/queues"],
    "csrc/runtime/sanitizer": ["csrc/runtime/memory"],
    "csrc/runtime/recording": ["csrc/runtime/memory", "device_model/package"],
    "csrc/runtime/driver": ["csrc/runtime/sanitizer", "csrc/runtime/recording"],
    "csrc/runtime/deploy": ["csrc/runtime/driver", "device_model/package"],
    "csrc/sdk": ["csrc/runtime/deploy"],
    "csrc/ort": ["csrc/sdk", "compiler/onnx"],
    "csrc/backend": ["csrc/runtime/driver"],
    "csrc/aten": ["csrc/backend", "compiler", "compiler/ops"],
    "csrc/python": ["csrc/aten", "csrc/ort", "device_model/rtl"],
}
LIBRARIES = {
    "torch|ATen|c10|caffe2": {"csrc/python", "csrc/aten", "csrc/backend"},
    r"pybind11|Python\.h": {"csrc/python"},
}

PYTHON = {
    "torch_npu/_C": [],
    "torch_npu/_autoload": [],
    "torch_npu/_source": [],
    "torch_npu/_text": ["torch_npu/_C"],
    "torch_npu/_files": ["torch_npu/_C"],
    "torch_npu/_sizes": ["torch_npu/_text"],
    "torch_npu/compat": ["torch_npu/_C", "torch_npu/_source"],
    "torch_npu/npu": ["torch_npu/compat", "torch_npu/_text"],
    "torch_npu/_controls": ["torch_npu/npu"],
    "torch_npu/_distributed": ["torch_npu/npu"],
    "torch_npu/_kernels": ["torch_npu/compat"],
    "torch_npu/_startup": ["torch_npu/_controls", "torch_npu/_kernels", "torch_npu/_distributed"],
    "torch_npu/reporting": ["torch_npu/compat", "torch_npu/_files", "torch_npu/_text"],
    "torch_npu/compiler/fx": ["torch_npu/compat"],
    "torch_npu/compiler": ["torch_npu/compiler/fx", "torch_npu/_kernels", "torch_npu/_controls", "torch_npu/reporting"],
    "torch_npu/onnx/reading": ["torch_npu/_sizes", "torch_npu/onnx/paths"],
    "torch_npu/onnx/paths": [],
    "torch_npu/onnx": ["torch_npu/compiler", "torch_npu/onnx/reading"],
    "torch_npu/onnx/provider": ["torch_npu/timing"],
    "torch_npu/onnx/__init__": ["torch_npu/onnx/provider"],
    "torch_npu/onnx/analysis": ["torch_npu/onnx/provider"],
    "torch_npu/language": ["torch_npu/npu", "torch_npu/_files"],
    "torch_npu/language/costs": ["torch_npu/timing"],
    "torch_npu/language/conversation": ["torch_npu/deploy"],
    "torch_npu/tensorflow": ["torch_npu/_controls", "torch_npu/_sizes", "torch_npu/reporting"],
    "torch_npu/deploy": ["torch_npu/compiler", "torch_npu/language", "torch_npu/onnx", "torch_npu/tensorflow"],
    "torch_npu/comparison": ["torch_npu/deploy"],
    "torch_npu/quantization": ["torch_npu/timing"],
    "torch_npu/timing": ["torch_npu/deploy"],
    "torch_npu/_simulation": ["torch_npu/timing"],
    "torch_npu/tvm/graph": ["torch_npu/timing"],
    "torch_npu/tvm": ["torch_npu/tvm/graph", "torch_npu/_simulation"],
    "torch_npu/debugger/store": ["torch_npu/timing"],
    "torch_npu/debugger": ["torch_npu/debugger/store"],
    "torch_npu/debugger/qt": ["torch_npu/debugger"],
    "torch_npu/_cli": [
        "torch_npu/language/conversation",
        "torch_npu/language/costs",
        "torch_npu/onnx/analysis",
        "torch_npu/comparison",
        "torch_npu/quantization",
        "torch_npu/debugger/qt",
        "torch_npu/_simulation",
    ],
    "torch_npu/__init__": [
        "torch_npu/_startup",
        "torch_npu/comparison",
        "torch_npu/quantization",
        "torch_npu/debugger",
    ],
    "pytest_torch_npu": ["torch_npu/__init__"],
}


def layer_of(path, table):
    holders = [name for name in table if Path(path).with_suffix("").is_relative_to(name)]
    assert holders, f"{path} is in no layer. Give its folder a place in the table."
    return max(holders, key=len)


def below(layer, table):
    return {layer}.union(*(below(lower, table) for lower in table[layer]))


def pointing_up(uses, table):
    allowed = {layer: below(layer, table) for layer in table}
    return [f"{user} -> {used}" for user, used in uses if layer_of(used, table) not in allowed[layer_of(user, table)]]


def includes(root):
    for folder in ("compiler", "csrc", "device_model"):
        for file in (root / folder).rglob("*"):
            if file.suffix in (".h", ".cpp", ".c", ".inc"):
                for name in re.findall(r'^\s*#\s*include\s*["<](.*?)[">]', file.read_text(), re.MULTILINE):
                    beside = (file.parent / name).resolve()
                    yield file.relative_to(root), str(beside.relative_to(root.resolve())) if beside.is_file() else name


def own_includes(root):
    return [(file, name) for file, name in includes(root) if re.match("(compiler|csrc|device_model)/", name)]


def imported_names(file, package):
    """Inside functions and under TYPE_CHECKING too."""
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            start = package[: len(package) + 1 - node.level] if node.level else []
            yield from ([*start, *filter(None, (node.module or "").split(".")), alias.name] for alias in node.names)


def own_imports(root):
    children = {child.stem for child in root.glob("torch_npu/*")}
    for file in [*root.glob("torch_npu/**/*.py"), *root.glob("pytest_torch_npu/**/*.py")]:
        user = file.relative_to(root)
        for parts in imported_names(file, list(user.parent.parts)):
            if parts[0] == "torch_npu" and not children.intersection(parts[1:2]):
                yield user, "torch_npu/__init__"
            elif parts[0] in ("torch_npu", "pytest_torch_npu"):
                yield user, "/".join(parts)


@pytest.mark.parametrize("table", [CPP, PYTHON], ids=["cpp", "python"])
def test_the_layers_have_no_cycle(table):
    assert set(graphlib.TopologicalSorter(table).static_order()) == set(table)


@pytest.mark.parametrize(("find", "table"), [(own_includes, CPP), (own_imports, PYTHON)], ids=["cpp", "python"])
def test_dependencies_point_down(find, table):
    uses = list(find(ROOT))
    assert len(uses) > 100
    assert pointing_up(uses, table) == []


@pytest.mark.parametrize(("library", "users"), LIBRARIES.items())
def test_only_the_top_layers_include_torch_or_python(library, users):
    assert {layer_of(file, CPP) for file, name in includes(ROOT) if re.match(f"({library})(/|$)", name)} == users


def test_the_compiler_sees_no_engine_machine_or_runtime():
    assert not [layer for layer in below("compiler/model", CPP) if re.search("engines|machine|csrc", layer)]


def test_the_c_library_holds_no_compiler():
    assert not [layer for layer in below("csrc/sdk", CPP) if layer.startswith("compiler")]
    extension = Path(torch_npu._C.__file__)
    library = (extension.parent / "sdk" / "lib" / "libnpu.so").read_bytes()
    # The name of a pass, and that of an op in the op table.
    for name in (b"merge_projections", b"native_batch_norm"):
        assert name in extension.read_bytes()
        assert name not in library


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("compiler/ir/graph.h", '#include "device_model/machine/machine.h"'),
        ("compiler/compile.cpp", "#include <compiler/model/module.h>"),
        ("torch_npu/compat/late.py", "def use():\n    from torch_npu.npu import streams"),
        ("torch_npu/compiler/fx/lowering.py", "from ..partition import partition"),
        ("torch_npu/_cli/run.py", "import torch_npu"),
        ("torch_npu/deploy/api.py", "from torch_npu import quantize"),
    ],
)
def test_a_dependency_that_points_up_is_found(tmp_path, file, text):
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text(text)
    (tmp_path / "torch_npu" / "npu").mkdir(parents=True)
    assert len(pointing_up(own_includes(tmp_path), CPP) + pointing_up(own_imports(tmp_path), PYTHON)) == 1
