"""What reading an exported program needs from PyTorch that has no public interface. Importing this imports Dynamo."""

import contextlib
import copy
import functools
import re
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import sympy
import torch
from torch._export import utils as export_utils
from torch.export import ExportedProgram, _trace, _unlift, exported_program
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Graph, GraphModule, Node
from torch.fx.experimental.symbolic_shapes import ShapeGuardPythonPrinter
from torch.utils._sympy.printers import PythonPrinter

from torch_npu._source import is_own
from torch_npu.compat.private_isolation import replaced_in_this_thread
from torch_npu.compat.private_torch import pytree

# Where PyTorch works out the shapes and strides of an op's results.
_SHAPE_RULES = re.compile(r"torch/(_prims_common/|_refs/|_subclasses/|_meta_registrations)")
_MAX_INNER_LITERAL = 1024
_insert_copies = _unlift._insert_copy_for_mutations
_list_composite_ops = export_utils._materialize_cpp_cia_ops
_lift_constants = _trace._materialize_and_lift_constants


def whole_stack_traces() -> contextlib.AbstractContextManager[object]:
    """Export keeps only the frames of functions named ``forward``. This keeps the lines of those that they call."""

    def keep_all(_tracer: object, frames: traceback.StackSummary) -> traceback.StackSummary:
        return traceback.StackSummary.from_list([frame for frame in frames if not is_own(frame.filename)])

    return replaced_in_this_thread(torch.fx.proxy.TracerBase, "_filter_traceback_frames", keep_all)


def composite_kernel(op: Any) -> Callable[..., Any]:
    """What computes a composite op from others. It stays valid while a table of decompositions overrides the op."""
    return export_utils._get_decomp_for_cia(op)  # type: ignore[no-any-return]


def _listing_composite_ops_once() -> contextlib.AbstractContextManager[object]:
    """PyTorch lists all of them again for each namespace, which is most of the time that a small export takes."""
    return replaced_in_this_thread(export_utils, "_materialize_cpp_cia_ops", functools.cache(_list_composite_ops))


def default_decompositions() -> dict[Any, Callable[..., Any]]:
    """PyTorch's table for export. It grows as libraries define ops."""
    with _listing_composite_ops_once():
        return torch.export.default_decompositions().materialize()


def _telling_inputs_from_buffers(program: ExportedProgram) -> contextlib.AbstractContextManager[object]:
    """``module()`` looks a changed tensor up by name alone, and so would write an input's new value to a buffer."""
    kinds = [spec.kind for spec in program.graph_signature.output_specs if spec.kind.name.endswith("MUTATION")]

    def insert_by_kind(module: GraphModule, names: Any, stored: dict[str, Node], inputs: dict[str, Node]) -> None:
        is_input = (kind is OutputKind.USER_INPUT_MUTATION for kind in kinds)
        names = [f".{name}" if name is not None and next(is_input) else name for name in names]
        _insert_copies(module, names, stored, {f".{name}": node for name, node in inputs.items()})

    return replaced_in_this_thread(_unlift, "_insert_copy_for_mutations", insert_by_kind)


def as_module(program: ExportedProgram) -> GraphModule:
    """``program.module()``, with no check of its inputs' sizes."""
    with _telling_inputs_from_buffers(program):
        return program.module(check_guards=False)


def _assert_with_message(condition: torch.Tensor) -> None:
    torch.ops.aten._assert_async.msg(condition, "an assertion of the program failed")


def _spell_out(graph: Graph, value: torch.Tensor) -> Node:
    if value.numel() > _MAX_INNER_LITERAL:
        raise ValueError(
            f"A loop or a branch has a tensor literal of {value.numel()} elements. The limit is {_MAX_INNER_LITERAL}. "
            "Make it before the loop or the branch, or keep it in a buffer."
        )
    aten = torch.ops.aten
    options: dict[str, Any] = {"dtype": value.dtype, "device": value.device}
    elements = [graph.call_function(aten.full.default, ([1], x), options) for x in value.flatten().tolist()]
    joined = graph.call_function(
        aten.cat.default, ([graph.call_function(aten.zeros.default, ([0],), options), *elements],)
    )
    return graph.call_function(aten.reshape.default, (joined, list(value.shape)))


@contextlib.contextmanager
def _without_inner_literals(program: ExportedProgram) -> Iterator[None]:
    """Functionalisation fails on a ``torch.tensor(...)`` inside a loop or a branch, so ops make it meanwhile."""
    with contextlib.ExitStack() as restoring:
        for module in list(program.graph_module.modules())[1:]:
            if not isinstance(module, GraphModule) or not any(
                name.startswith("_tensor_constant") for name in dir(module)
            ):
                continue
            graph = copy.deepcopy(module.graph)
            for node in graph.find_nodes(op="get_attr"):
                if isinstance(value := getattr(module, str(node.target), None), torch.Tensor):
                    with graph.inserting_before(node):
                        node.replace_all_uses_with(_spell_out(graph, value), propagate_meta=True)
                    graph.erase_node(node)
            restoring.callback(setattr, module, "graph", module.graph)
            module.graph = graph
            restoring.callback(module._buffers.update, dict(module._buffers))
            module._buffers.clear()
        yield


def decomposed(program: ExportedProgram, table: dict[Any, Any]) -> ExportedProgram:
    """``run_decompositions``, which by itself would lose the tensor literals of a decomposition, and would drop the
    ``copy`` of ``buffer.copy_(x)`` although that broadcasts and converts, and an assertion that has no message.

    It does not trace the program's guards, whose ``or`` and ``max`` would each add a stricter one, so the result may
    lack them. PyTorch's warning that it copies a class which it has itself deprecated is left out.
    """
    program = copy.copy(program)
    program._constants = dict(program.constants)
    table = table | {torch.ops.aten._assert_async.default: _assert_with_message}

    def lift_and_keep(*args: Any) -> dict[str, Any]:
        lifted = _lift_constants(*args)
        program.constants.update({name: value for name, value in lifted.items() if name not in program.constants})
        return lifted

    with (
        _telling_inputs_from_buffers(program),
        _without_inner_literals(program),
        _listing_composite_ops_once(),
        warnings.catch_warnings(),
        replaced_in_this_thread(_unlift, "_ok_to_generate_guards_fn", lambda: False),
        replaced_in_this_thread(_trace, "_materialize_and_lift_constants", lift_and_keep),
        replaced_in_this_thread(exported_program, "_remove_unnecessary_copy_op_pass", lambda *unchanged: unchanged),
    ):
        warnings.filterwarnings("ignore", ".*LeafSpec", FutureWarning)
        try:
            return program.run_decompositions(table)  # type: ignore[no-any-return]
        except AssertionError as error:
            if "expected compiled_fn to be GraphModule" not in str(error):  # It has wrapped the graph to merge aliases.
                raise
            raise ValueError(
                "The program changes a buffer or an example input that shares memory with another. "
                "Give each its own memory, or take the one as a view of the other in forward."
            ) from None


def exported_graph(
    program: ExportedProgram, args: tuple[object, ...], kwargs: dict[str, object]
) -> tuple[GraphModule, list[int], tuple[object, ...]]:
    """The program's graph, the positions of its weights, and its inputs for a call."""
    graph = program.graph_module.graph
    for node in graph.find_nodes(op="call_function", target=torch.ops.aten._assert_tensor_metadata.default):
        graph.erase_node(node)  # They hold by construction, and would cut the graph's region.
    specs = program.graph_signature.input_specs
    weights = [index for index, spec in enumerate(specs) if spec.kind is not InputKind.USER_INPUT]
    return program.graph_module, weights, program._graph_module_flat_inputs(args, kwargs)


def declared_expression(size: torch.SymInt) -> Any:
    """In SymPy, without what tracing has since learnt of its symbols, such as that one has a single value."""
    return size.node._expr


def dimension_name(size: Any, symbol: sympy.Symbol) -> str | None:
    """The name of the ``Dim`` that a symbol of ``size`` stands for. A saved program has lost it."""
    shapes = size.node.shape_env
    names = (shapes.source_name_to_debug_name.get(source.name, "") for source in shapes.var_to_sources.get(symbol, ()))
    return next((name for name in names if name.isidentifier()), None) if size.node.expr == symbol else None


def _spellings(index: int, argument: str, path: pytree.KeyPath) -> Iterator[str]:
    """How a guard may name a leaf of the inputs. That depends on the tracer, and on ``*args`` and ``**kwargs``."""
    inside = re.escape(pytree.keystr(path))
    yield rf"L\['flat_args'\]\[{index}\]"
    yield rf"L\['{re.escape(argument)}'\]{inside}"
    yield rf"L\['\w+'\]\['{re.escape(argument)}'\]{inside}"
    if numbered := re.fullmatch(r"(\w+)_(\d+)", argument):
        yield rf"L\['{numbered[1]}'\]\[{numbered[2]}\]{inside}"


def _is_the_usual_assumption(shapes: Any, guard: Any) -> bool:
    """Tracing takes every dimension to be over 1, records no guard for that, and lets 1 run. Only where the dimension
    is reached by arithmetic, as in ``x[1:]`` for ``Dim("n") + 1``, do its rules of broadcasting leave such a guard.
    """
    condition = shapes.replace(guard.expr)
    is_not_one = isinstance(condition, sympy.Ne) and condition.lhs.is_Symbol and condition.rhs == 1
    return is_not_one and bool(_SHAPE_RULES.search(getattr(guard.sloc.framework_loc, "filename", "")))


def _texts_of_usual_assumptions(program: ExportedProgram) -> set[str]:
    shapes = exported_program._get_shape_env(program.graph_module)
    if shapes is None:
        return set()
    sources = shapes.var_to_sources
    printer = ShapeGuardPythonPrinter(sources, lambda source: source.name, sources)
    usual = (guard.expr for guard in shapes.guards if _is_the_usual_assumption(shapes, guard))
    return {printer.doprint(condition) for condition in usual if condition.free_symbols <= sources.keys()}


def recorded_guards(
    program: ExportedProgram, leaves: Sequence[tuple[str, pytree.KeyPath]], sizes: Mapping[tuple[int, int], str]
) -> list[str]:
    """The conditions that ``program.module()`` checks, in Python, but for those on layouts, which change no value.

    ``leaves`` has the argument and the path of each input. ``sizes`` has what to write for an axis of one of them.
    """
    usual, on_layout = _texts_of_usual_assumptions(program), re.compile(r"\.(stride\(|storage_offset\(|_base\b)")
    code = "\n".join(guard for guard in program._guards_code if guard not in usual and not on_layout.search(guard))
    spellings = [list(_spellings(index, *leaf)) for index, leaf in enumerate(leaves)] if code else []
    for choice in range(4):  # The more exact spellings of all the leaves go first.
        for (index, axis), size in sizes.items() if code else ():
            for spelling in spellings[index][choice : choice + 1]:
                code = re.sub(rf"{spelling}\.size\(\)\[{axis}\]", size, code)
    return code.splitlines()


def assumed_guards(size: torch.SymInt, symbols: Mapping[sympy.Symbol, str]) -> list[str]:
    """In Python, all that the tracing which made ``size`` has assumed of ``symbols``, in decompositions too."""
    shapes = size.node.shape_env
    deferred = [each for asserts in shapes.deferred_runtime_asserts.values() for each in asserts]
    guards = [guard for guard in shapes.guards if not _is_the_usual_assumption(shapes, guard)]
    conditions = (shapes.replace(each.expr) for each in (*guards, *deferred))
    names = {symbol: sympy.Symbol(name, **symbol.assumptions0) for symbol, name in symbols.items()}
    return [
        PythonPrinter().doprint(condition.xreplace(names))
        for condition in conditions
        if condition.free_symbols and condition.free_symbols <= names.keys()
    ]
