"""One merged region: its composites, its Module, and the ``.npu`` file that they become."""

import importlib.metadata
import math
import os
import tempfile
from pathlib import Path

from tvm import relax

from torch_npu import npu
from torch_npu._C import compiler as native
from torch_npu.tvm.graph import operators, patterns
from torch_npu.tvm.graph.expressions import Expr, bindings, has_shape, op_name, shape_of
from torch_npu.tvm.graph.recorder import Recorder
from torch_npu.tvm.graph.sizes import Sizes


def applied(function: relax.Function, arguments: list[Expr]) -> relax.Function:
    """With the caller's values and sizes in place of its parameters."""
    return function.bind_params(dict(zip(function.params, arguments, strict=True)))


def multiply_adds(call: Expr, sizes: Sizes) -> int:
    """At the sizes' examples. Those of an operator whose shapes are not known are not counted."""
    name = op_name(call)
    is_product = name in ("matmul", "einsum", "nn.attention", "nn.attention_bias") or name.startswith("nn.conv")
    operands = list(getattr(call.args[0], "fields", [])) if name == "einsum" else call.args if is_product else []
    if not operands or not all(map(has_shape, [call, *operands])):
        return 0
    try:
        result, first, *others = ([sizes.example(size) for size in shape_of(x)] for x in [call, *operands])
    except native.Refusal:
        return 0
    if name == "einsum":
        terms = str(call.attrs.subscripts).split("->")[0].split(",")
        named = {
            x: size for term, shape in zip(terms, [first, *others], strict=False) for x, size in _axes(term, shape)
        }
        return math.prod(named.values()) if others else 0
    if name == "matmul":
        return math.prod(result) * first[-1]
    if name.startswith("nn.attention"):
        return math.prod(result[:-1]) * others[0][1] * (first[-1] + result[-1])
    points, axis = (first, "I") if name.endswith("transpose") else (result, "O")
    return math.prod(points) * math.prod(others[0]) // max(others[0][str(call.attrs.kernel_layout).index(axis)], 1)


def _axes(term: str, shape: list[int]) -> list[tuple[str, int]]:
    before, _, after = term.strip().partition("...")
    unnamed = [str(place) for place in range(len(shape) - len(before + after), 0, -1)]
    return list(zip([*before, *unnamed, *after], shape, strict=False))


class Region:
    def __init__(self, function: relax.Function, arguments: list[Expr]) -> None:
        function = applied(function, arguments)
        # Each variable, with the body of its composite, or else with a tuple or another variable.
        self.steps: list[tuple[relax.Var, Expr]] = []
        # TVM forgets a shape that a composite takes as an argument, as broadcast_to does. So each type is found again.
        known: dict[Expr, Expr] = {}

        def renewed(value: Expr) -> Expr:
            if isinstance(value, relax.Tuple):
                return relax.Tuple([renewed(field) for field in value.fields])
            return known.get(value, value)

        for binding in bindings(function):
            if isinstance(binding.value, relax.Function):
                known[binding.var] = binding.value
                continue
            if isinstance(binding.value, relax.Call):
                value = applied(known[binding.value.op], [renewed(x) for x in binding.value.args])
                type_ = value.body.body.ty
            else:
                value = renewed(binding.value)
                type_ = value.ty
            known[binding.var] = type(binding.var)(binding.var.name, type_)
            self.steps.append((known[binding.var], value))
        self.result = renewed(function.body.body)
        self.composites = [value for _, value in self.steps if isinstance(value, relax.Function)]

    def calls(self) -> list[relax.Call]:
        return [x.value for composite in self.composites for x in bindings(composite) if op_name(x.value)]

    def record(self, sizes: Sizes, arguments: list[Expr]) -> Recorder:
        recorder = Recorder(sizes)
        for argument in dict.fromkeys(arguments):
            if isinstance(argument, relax.Var) and isinstance(argument.ty, relax.TensorType):
                recorder.add_input(argument)
        for variable, value in self.steps:
            is_composite = isinstance(value, relax.Function)
            recorder.values[variable] = _record_composite(recorder, value) if is_composite else recorder[value]
        results = recorder[self.result]
        for index, result in enumerate(results if isinstance(results, list) else [results]):
            recorder.module.output(f"output {index}", result, [])
        return recorder


def _record_composite(recorder: Recorder, function: relax.Function) -> native.Ref:
    name = str(function.attrs["Composite"])
    recorder.module.set_source((name, name, "", "", 0))
    values = {binding.var: binding.value for binding in bindings(function)}
    for composite in patterns.COMPOSITES:
        if composite.name == name and composite.record is not None:
            found = composite.pattern.extract_matched_expr(values[function.body.body], values)
            parts = {part: found[pattern] for part, pattern in composite.parts.items()} if found else {}
            if parts and composite.accepts(parts):
                return composite.record(recorder, parts)
    for variable, value in values.items():
        recorder.values[variable] = operators.convert(recorder, value) if op_name(value) else recorder[value]
    result: native.Ref = recorder[function.body.body]
    return result


def bake(module: native.Module) -> bytes:
    producer = f"torch_npu {importlib.metadata.version('torch-npu-emulator')}, from TVM"
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "region.npu")
        native.bake([("forward", module, "")], os.fsencode(path), npu.current_device(), producer, True)
        return path.read_bytes()
