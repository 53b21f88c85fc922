"""The one importer of FX graphs, for compiling, exporting and estimating: it records nodes in a native ``Module``.

It may depend on the extension, ``compat`` and ``_source``, and on nothing else in ``compiler``.
"""

from torch_npu.compiler.fx.arithmetic import is_arithmetic
from torch_npu.compiler.fx.importer import Importer, SourceEntry, source_entry
from torch_npu.compiler.fx.launch_inputs import declare_inputs, floats_to_pass_at_launch
from torch_npu.compiler.fx.nodes import (
    has_complex,
    has_float8,
    has_lowering,
    is_float8,
    is_in_table,
    is_number,
    is_random,
    is_update,
    is_view,
    source_of,
    tensors_of,
)
from torch_npu.compiler.fx.support import refusals
from torch_npu.compiler.fx.whole_program import WHOLE_PROGRAM_OPS, ProgramImporter, all_calls_in, needs_a_whole_program

__all__ = [
    "WHOLE_PROGRAM_OPS",
    "Importer",
    "ProgramImporter",
    "SourceEntry",
    "all_calls_in",
    "declare_inputs",
    "floats_to_pass_at_launch",
    "has_complex",
    "has_float8",
    "has_lowering",
    "is_arithmetic",
    "is_float8",
    "is_in_table",
    "is_number",
    "is_random",
    "is_update",
    "is_view",
    "needs_a_whole_program",
    "refusals",
    "source_entry",
    "source_of",
    "tensors_of",
]
