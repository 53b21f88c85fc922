"""What the TVM front end needs of TVM's private names. Importing this does not import TVM."""

from typing import Any


def tune_context(function: Any, space: Any, strategy: Any, name: str, seed: int) -> Any:
    """MetaSchedule's ``TuneContext``, on one thread and with no log.

    The public constructor first parses TVM's tensor intrinsics for other chips, which takes most of a minute.
    """
    import tvm
    from tvm.s_tir.meta_schedule import _ffi_api

    target = tvm.target.Target({"kind": "llvm", "num-cores": 1})
    module = tvm.IRModule({"main": function})
    context = _ffi_api.TuneContext(module, target, space, strategy, name, 1, seed, lambda *_: None)
    _ffi_api.TuneContextInitialize(context)
    return context
