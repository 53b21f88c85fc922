"""What the device needs from PyTorch that has no public interface."""

import functools
import inspect
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeVar

import torch
from torch._prims_common import suggest_memory_format
from torch.utils import _pytree as pytree

_Function = TypeVar("_Function", bound=Callable[..., Any])


def private_use_backend_name() -> str:
    """The name of the out-of-tree device: ``privateuseone`` until a package claims it."""
    return torch._C._get_privateuse1_backend_name()


def register_device_module(name: str, module: ModuleType) -> None:
    """Makes ``module`` available as ``torch.<name>``."""
    torch._register_device_module(name, module)


def constant_under_compile(function: _Function) -> _Function:
    """``torch.compiler.assume_constant_result``, which would import Dynamo and so double the time of ``import torch``.

    Without the mark, a query that calls the extension breaks the graph.
    """
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


def hide_function_from_dynamo(function: Callable[..., Any]) -> None:
    """Keeps Dynamo from compiling the function's frames, and those of what it calls."""
    frames = torch._C._dynamo.eval_frame
    skip = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.SKIP)
    frames.set_code_exec_strategy(function.__code__, skip)


def hide_from_dynamo(module: ModuleType) -> None:
    """Dynamo never compiles the frames of ``torch.cuda``. This asks the same for a module, without importing Dynamo."""
    own = [each for each in vars(module).values() if getattr(each, "__module__", None) == module.__name__]
    methods = [method for each in own if inspect.isclass(each) for method in vars(each).values()]
    for function in filter(inspect.isfunction, own + methods):
        hide_function_from_dynamo(function)


def route_byteswap_through_host() -> None:
    """``UntypedStorage.byteswap`` dereferences the data pointer whatever the device, which crashes on the NPU."""
    swap_in_place = torch.UntypedStorage._byteswap

    @functools.wraps(swap_in_place)
    def byteswap(storage: torch.UntypedStorage, element_size: int) -> None:
        if storage.device.type != "npu":
            swap_in_place(storage, element_size)
            return
        host = storage.cpu()
        swap_in_place(host, element_size)
        storage.copy_(host)

    torch.UntypedStorage._byteswap = byteswap  # type: ignore[method-assign, assignment]


def predict_channels_last_convolutions() -> None:
    """Tracing takes every out-of-tree convolution to be contiguous. The NPU's follows its arguments."""
    predict = torch._C._conv_determine_backend_memory_format

    @functools.wraps(predict)
    def memory_format(image: torch.Tensor, weight: torch.Tensor, backend: Any) -> torch.memory_format:
        if image.device.type != "npu":
            return predict(image, weight, backend)
        image_format = suggest_memory_format(image)
        return suggest_memory_format(weight) if image_format == torch.contiguous_format else image_format

    torch._C._conv_determine_backend_memory_format = memory_format  # type: ignore[assignment]


def refuse_to_capture_host_side_optimizers() -> None:
    """Without ``capturable=True`` a replayed ``step()`` would never advance its count. PyTorch checks only for GPUs."""
    check_for_gpus = torch.optim.Optimizer._accelerator_graph_capture_health_check

    @functools.wraps(check_for_gpus)
    def check(optimizer: torch.optim.Optimizer) -> None:
        if torch.compiler.is_compiling():
            return
        check_for_gpus(optimizer)
        on_host = (group for group in optimizer.param_groups if not group.get("capturable", True))
        parameter = next((parameter for group in on_host for parameter in group["params"]), None)
        is_on_npu = parameter is not None and parameter.device.type == "npu"
        if is_on_npu and torch.accelerator.current_stream().is_capturing():
            raise RuntimeError(f"Capturing {type(optimizer).__name__}.step() into a graph needs capturable=True.")

    torch.optim.Optimizer._accelerator_graph_capture_health_check = check  # type: ignore[method-assign, assignment]


def hide_from_data_parallel() -> None:
    """``DataParallel`` would move any model to the NPU, and then call CUDA's ``scatter``.

    Seeing no device, it calls the model where that is, as it does on a machine with no GPU.
    """
    names = vars(sys.modules[torch.nn.DataParallel.__module__])
    find = names["_get_available_device_type"]
    names["_get_available_device_type"] = lambda: None if (found := find()) == "npu" else found


def count_fused_attention(flop_counter: ModuleType) -> None:
    """``FlopCounterMode`` has formulas for the fused attention of GPUs, and none for that of other devices."""
    formulas, aten = flop_counter.flop_registry, torch.ops.aten
    like = formulas[aten._scaled_dot_product_flash_attention]
    formulas.setdefault(aten._scaled_dot_product_fused_attention_overrideable, like)
    like = formulas[aten._scaled_dot_product_flash_attention_backward]
    formulas.setdefault(aten._scaled_dot_product_fused_attention_overrideable_backward, like)


def take_npu_graphs_from_inductor() -> None:
    """Inductor, the default backend, cannot generate code for the NPU. Graphs with no NPU tensor remain its own."""
    wrapper = torch._TorchCompileInductorWrapper
    compile_with_inductor = wrapper.__call__

    @functools.wraps(compile_with_inductor)
    def compile_anywhere(self: Any, module: torch.fx.GraphModule, inputs: list[object], **settings: Any) -> Any:
        values = pytree.tree_leaves([inputs, [node.meta.get("example_value") for node in module.graph.nodes]])
        if any(isinstance(value, torch.Tensor) and value.device.type == "npu" for value in values):
            return torch._dynamo.lookup_backend("npu")(module, inputs)  # type: ignore[arg-type]
        return compile_with_inductor(self, module, inputs, **settings)

    wrapper.__call__ = compile_anywhere  # type: ignore[method-assign, assignment]


def admit_to_flex_attention(module: ModuleType) -> None:
    """It refuses devices that it has not heard of, although its unfused form is made of ordinary ops."""
    validate = module._validate_device

    def validate_unless_npu(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor) -> None:
        if query.device.type != "npu":
            validate(query, key, value)

    vars(module)["_validate_device"] = validate_unless_npu


def generic_kernel(name: str, key: str, /, *args: object, **kwargs: object) -> Any:
    """Calls the kernel that an ATen op, such as ``add.Tensor``, has under another dispatch key."""
    packet, _, overload = name.partition(".")
    op = getattr(getattr(torch.ops.aten, packet), overload or "default")
    return op._op_dk(getattr(torch._C.DispatchKey, key), *args, **kwargs)
