"""Replaces each region by a call of a C function, which runs the region's file through libnpu.so.

The file is a constant of the Relax module, and so travels inside the library that TVM exports.
"""

import hashlib
from pathlib import Path

import numpy as np
import tvm
from tvm import relax

from torch_npu import _C
from torch_npu._C import compiler as native
from torch_npu.tvm.graph import regions
from torch_npu.tvm.graph.expressions import Expr, bindings, op_name, shape_of
from torch_npu.tvm.graph.recorder import split_shape
from torch_npu.tvm.graph.report import OffloadedRegion, Rejection
from torch_npu.tvm.graph.sizes import Sizes

_SDK = Path(_C.__file__).with_name("sdk")


@relax.expr_functor.mutator
class Linker(relax.PyExprMutator):
    """For one function."""

    def __init__(self, module: tvm.IRModule, name: str, sizes: Sizes, takes_all: bool) -> None:
        super().__init__(module)
        self._module, self._name, self._sizes, self._takes_all = module, name, sizes, takes_all
        self.symbols: list[str] = []
        self.regions: list[OffloadedRegion] = []
        self.rejections: list[Rejection] = []

    def visit_call_(self, call: relax.Call) -> Expr:
        call = self.visit_expr_post_order(call)
        if not isinstance(call.op, tvm.ir.GlobalVar) or not is_region(self._module[call.op]):
            return call
        region = regions.Region(self._module[call.op], list(call.args))
        counts = [(op_name(each), regions.multiply_adds(each, self._sizes)) for each in region.calls()]
        total = sum(count for _, count in counts)
        try:
            if total == 0 and not self._takes_all:
                raise native.Refusal("its region has no product or convolution, so a launch would gain little")
            result = self._launch(region, call)
        except native.Refusal as refusal:
            self.rejections += [Rejection(self._name, "", op, str(refusal), count) for op, count in counts]
            return self._inline(region)
        self.regions.append(OffloadedRegion(self._name, [str(x.attrs["Composite"]) for x in region.composites], total))
        return result

    def _launch(self, region: regions.Region, call: relax.Call) -> Expr:
        recorder = region.record(self._sizes, list(call.args))
        results = list(region.result.ty.fields) if isinstance(call.ty, relax.TupleType) else region.result.ty
        content = regions.bake(recorder.module)
        self.symbols.append(f"npu_region_{hashlib.sha256(content).hexdigest()[:32]}")
        file = relax.const(np.frombuffer(content, np.uint8))
        return relax.call_dps_packed(self.symbols[-1], [file, *map(_as_input, recorder.inputs)], results)

    def _inline(self, region: regions.Region) -> Expr:
        def emit(variable: relax.Var, value: Expr) -> None:
            if isinstance(value, relax.Function):
                for binding in bindings(value):
                    emit(binding.var, binding.value)
                value = value.body.body
            self.set_var_remap(variable, self.builder_.emit(self.visit_expr(value)))

        for variable, value in region.steps:
            emit(variable, value)
        return self.visit_expr(region.result)


def _as_input(value: Expr) -> Expr:
    if tvm.ir.is_prim_expr(value):
        return relax.op.zeros([value], "uint8")
    split = split_shape(value)
    return value if len(split) == len(shape_of(value)) else relax.op.reshape(value, split)


def is_region(function: Expr) -> bool:
    return isinstance(function, relax.Function) and function.attrs.get("Codegen") == "npu"


def launchers(symbols: list[str]) -> tvm.runtime.Module:
    """The source of a C function for each, which TVM compiles into its library."""
    installed = "".join(f"\\{byte:03o}" for byte in bytes(_SDK / "lib" / "libnpu.so"))
    parts = [
        (_SDK / "include" / "npu.h").read_text(),
        f'#define NPU_INSTALLED_LIBRARY "{installed}"',
        Path(__file__).with_name("launcher.inc").read_text(),
        *(f"NPU_DEFINE_REGION({symbol})" for symbol in symbols),
    ]
    return tvm.get_global_func("runtime.CSourceModuleCreate")("\n".join(parts) + "\n", "cc", symbols, [])
