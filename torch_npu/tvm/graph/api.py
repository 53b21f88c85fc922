"""``offload`` and ``analyze``."""

import tvm
from tvm import relax

from torch_npu.timing import targets
from torch_npu.tvm.graph import guarding, linking, merging, normalising, partition, regions
from torch_npu.tvm.graph.expressions import op_name
from torch_npu.tvm.graph.report import Rejection, Report
from torch_npu.tvm.graph.sizes import Dimensions, Sizes, check_dimensions


def offload(
    module: tvm.IRModule,
    *,
    target: targets.TargetLike = None,
    dimensions: Dimensions | None = None,
    takes_all: bool = False,
) -> tvm.IRModule:
    """Gives a module for ``tvm.compile``, in which the NPU runs what it can. ``analyze`` says what that is.

    ``dimensions`` has the least and the most of symbolic sizes, by name. With ``takes_all``, a region goes to the NPU
    even if it has no product or convolution.
    """
    return analyze(module, target=target, dimensions=dimensions, takes_all=takes_all).module


def analyze(
    module: tvm.IRModule,
    *,
    target: targets.TargetLike = None,
    dimensions: Dimensions | None = None,
    takes_all: bool = False,
) -> Report:
    """Does what ``offload`` does, and reports each region, and the reason for each call that stays with TVM."""
    chip = targets.resolve(target)
    module, sizes = prepare(module, dimensions or {})
    partitioned = module
    rejections = []
    for name, own in sizes.items():
        survey = partition.survey(module[name], own, chip)
        partitioned = merging.merge(partitioned, name, survey.taken, partition.fusions(module[name], survey.taken))
        for binding, reason in survey.reasons.items():
            op = op_name(binding.value) or type(binding.value).__name__.lower()
            count = regions.multiply_adds(binding.value, own)
            rejections.append(Rejection(name, normalising.given_name(binding.var), op, reason, count))
    linked = partitioned.clone()
    linkers = {name: linking.Linker(partitioned, name, own, takes_all) for name, own in sizes.items()}
    for name, linker in linkers.items():
        linked[name] = linker.visit_expr(partitioned[name])
        rejections += linker.rejections
    for variable, function in partitioned.functions_items():
        if linking.is_region(function):
            del linked[variable]
    for name, own in sizes.items():
        linked = guarding.guard(linked, name, own)
    if symbols := sorted({symbol for linker in linkers.values() for symbol in linker.symbols}):
        others = (linked.attrs or {}).get("external_mods") or []
        linked = linked.with_attr("external_mods", [*others, linking.launchers(symbols)])
    return Report([region for linker in linkers.values() for region in linker.regions], rejections, partitioned, linked)


def prepare(module: tvm.IRModule, dimensions: Dimensions) -> tuple[tvm.IRModule, dict[str, Sizes]]:
    """Normalises the functions that no backend has claimed, and gives the sizes of each."""
    if not isinstance(module, tvm.IRModule):
        raise TypeError(
            f"Expected a tvm.IRModule, not a {type(module).__name__}. Import the model with one of TVM's front ends, "
            "such as tvm.relax.frontend.torch.from_exported_program."
        )
    functions = {
        str(variable.name_hint): function
        for variable, function in module.functions_items()
        if isinstance(function, relax.Function)
        and not any(key in function.attrs for key in ("Codegen", "Composite", "Primitive"))
    }
    if not functions:
        raise ValueError("The module has no Relax function.")
    check_dimensions(dimensions, list(functions.values()))
    sizes = {name: Sizes(function, dimensions) for name, function in functions.items()}
    return normalising.normalise(module, sizes), sizes
