"""An emulated NPU as a PyTorch device.

``import torch`` loads this package, which adds the ``"npu"`` device and ``torch.npu``. The names in ``__all__`` and
those of ``torch.npu`` are public; everything else is private.
"""

from torch_npu._startup import installation as _installation

_installation.check()

# The extension may be loaded only after the check.
from torch_npu import npu  # noqa: E402
from torch_npu._C import FallbackError  # noqa: E402
from torch_npu._controls.fallback import fallback_policy  # noqa: E402
from torch_npu._controls.faults import inject_fault, reset_device  # noqa: E402
from torch_npu._controls.profile import profile  # noqa: E402
from torch_npu._controls.sanitizer import sanitize  # noqa: E402
from torch_npu._controls.schedule import schedule  # noqa: E402
from torch_npu._controls.stats import reset_stats, stats  # noqa: E402
from torch_npu._startup import registration as _registration  # noqa: E402
from torch_npu.comparison.api import compare  # noqa: E402
from torch_npu.compat.ascend import npu_fusion_attention  # noqa: E402, F401
from torch_npu.compiler.custom_ops import register_lowering  # noqa: E402
from torch_npu.debugger.api import record  # noqa: E402
from torch_npu.deploy.api import export, load  # noqa: E402
from torch_npu.quantization.api import prepare_qat, quantize  # noqa: E402
from torch_npu.reporting.report import report  # noqa: E402
from torch_npu.timing.api import estimate, sweep  # noqa: E402

__all__ = [
    "FallbackError",
    "compare",
    "estimate",
    "export",
    "fallback_policy",
    "inject_fault",
    "load",
    "npu",
    "prepare_qat",
    "profile",
    "quantize",
    "record",
    "register_lowering",
    "report",
    "reset_device",
    "reset_stats",
    "sanitize",
    "schedule",
    "stats",
    "sweep",
]

_registration.register_device()
