"""The TVM front end. Only the names in ``__all__`` are public.

``graph/`` finds the parts of a Relax module that the NPU can run, and records them as Modules. ``tiles/`` takes one
layer down to TensorIR, and a schedule of it to a tile program.
"""

import importlib.util

if importlib.util.find_spec("tvm") is None:
    raise ModuleNotFoundError(
        'torch_npu.tvm needs Apache TVM. In a clone of the project, run: pip install ".[tvm]"', name="tvm"
    )

from torch_npu.tvm.graph.api import analyze, offload
from torch_npu.tvm.tiles.layer import legalize
from torch_npu.tvm.tiles.scheduling import Tiling
from torch_npu.tvm.tiles.searching import search

__all__ = ["Tiling", "analyze", "legalize", "offload", "search"]
