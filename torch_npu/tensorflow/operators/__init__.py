"""How each TensorFlow op is said in the Module's ops. Importing a family's file adds it to the table."""

from torch_npu.tensorflow.operators import control, elementwise, indexing, layers, reductions, shapes  # noqa: F401
from torch_npu.tensorflow.operators.table import TABLE, Call, why_missing

__all__ = ["TABLE", "Call", "why_missing"]
