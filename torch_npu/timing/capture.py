"""Runs a program on meta stand-ins for all its tensors, and gives its graph. The real tensors are never touched."""

import contextlib
import gc
import inspect
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import FrameType
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.fx import Graph, Interpreter, Node
from torch.fx.immutable_collections import immutable_list
from torch.overrides import TorchFunctionMode, redispatch_function

from torch_npu._C import compiler as native
from torch_npu._controls import hiding
from torch_npu.compat import private_capture
from torch_npu.compat.private_torch import pytree
from torch_npu.timing.attention import fused_attention
from torch_npu.timing.autocast import cast_arguments
from torch_npu.timing.recorder import Recorder

_aten = torch.ops.aten
_Tensor = torch.Tensor
_READS = (_Tensor.item, _Tensor.tolist, _Tensor.__bool__, _Tensor.__int__, _Tensor.__float__, _Tensor.__index__)
_COLLECTION_TRIES = 5000
_SAMPLER_SECONDS = 1
_ATTENTIONS = (torch.nn.functional.scaled_dot_product_attention, _aten.scaled_dot_product_attention.default)


@dataclass
class Captured:
    graph: Graph
    weights: dict[Node, native.Stored | None]  # With their values, if those decide how they are stored.


class _StandIns(TorchFunctionMode):
    """Replaces each tensor from outside the program where it is first used."""

    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self.recorder = recorder
        self.known: dict[int, tuple[_Tensor, _Tensor, Node]] = {}  # By id: the real one, its stand-in and its input.
        self.made: list[weakref.ref[_Tensor]] = []  # Those that outlive the program are its outputs.
        # The tensors of an estimate that this one is part of are as real as any.
        self._outer = {id(tensor): tensor for outer in _running for tensor in outer.live_tensors()}

    def live_tensors(self) -> list[_Tensor]:
        made = [tensor for reference in self.made if (tensor := reference()) is not None]
        return [stand_in for _, stand_in, _ in self.known.values()] + made

    def of(self, tensor: _Tensor, is_weight: bool | None = None) -> _Tensor:
        if private_capture.is_wrapped(tensor) and id(tensor) not in self._outer:
            return tensor
        if id(tensor) not in self.known:
            is_weight = self.recorder.is_weight(tensor) if is_weight is None else is_weight
            with private_capture.without_modes():
                node = self.recorder.add_input(tensor, is_weight)
                stand_in = private_capture.wrap(node.meta["val"]).requires_grad_(tensor.requires_grad)
            self.known[id(tensor)] = tensor, stand_in, node
        return self.known[id(tensor)][1]

    def _replaced(self, argument: Any) -> Any:
        if type(argument) in (list, tuple, immutable_list):
            return type(argument)(map(self._replaced, argument))
        return self.of(argument) if isinstance(argument, _Tensor) else argument

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _READS and self._is_current(args[0]):
            with private_capture.without_modes():
                return func(*args)
        if func is _aten._assert_tensor_metadata.default:
            return None
        args, kwargs = self._replaced(args), {name: self._replaced(value) for name, value in (kwargs or {}).items()}
        if func is torch.nn.functional.multi_head_attention_forward:
            with self:  # Or the attention inside it would go unseen.
                return redispatch_function(func, types, args, kwargs)
        args, kwargs = cast_arguments(func, args, kwargs)
        fused = fused_attention(*args, **kwargs) if func in _ATTENTIONS else None
        result = func(*args, **kwargs) if fused is None else fused
        results = result if isinstance(result, list | tuple) else (result,)
        self.made += [weakref.ref(each) for each in results if isinstance(each, _Tensor)]
        return result

    def _is_current(self, tensor: _Tensor) -> bool:
        """Whether it has data, which the program has not changed."""
        if private_capture.is_wrapped(tensor) or tensor.is_meta:
            return False
        return id(tensor) not in self.known or not private_capture.was_written(self.of(tensor))


_running: list[_StandIns] = []


class _Replay(Interpreter):
    """Runs an exported graph, in the names and at the lines that it was exported from."""

    def __init__(self, program: ExportedProgram, recorder: Recorder) -> None:
        super().__init__(program.graph_module)
        self.extra_traceback = False
        self._recorder = recorder

    def run_node(self, n: Node) -> Any:
        layers = [name for name, _ in n.meta.get("nn_module_stack", {}).values()]
        self._recorder.place = (layers[-1] if layers else ""), n.meta.get("stack_trace") or ""
        return super().run_node(n)

    def call_function(self, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """As in its file, all of the program runs on the NPU, whichever device it was traced on."""
        args, kwargs = pytree.tree_map_only(torch.device, lambda _: torch.device("meta"), (args, kwargs))
        return super().call_function(target, args, kwargs)


class _Cycle:
    def __init__(self) -> None:
        self.itself = self


def _outwait_samplers() -> bool:
    """A profiler in another thread, such as Dask's, holds the program's frames for a moment after they have ended.

    Their tensors would then pass for outputs. The collector lists a frame only once it has ended. Returns whether any
    was held.
    """

    def is_the_programs(frame: FrameType | None) -> bool:
        while frame is not None and frame.f_code is not capture.__code__:
            frame = frame.f_back
        return frame is not None

    def any_is_held() -> bool:
        return any(type(x) is FrameType and is_the_programs(x) for age in (0, 1) for x in gc.get_objects(age))

    if threading.active_count() == 1 or not any_is_held():
        return False
    deadline = time.monotonic() + _SAMPLER_SECONDS
    while any_is_held() and time.monotonic() < deadline:
        time.sleep(0.002)
    return True


@contextlib.contextmanager
def _collecting_at_the_end() -> Iterator[None]:
    """All that the block makes stays in the youngest generation, so its garbage is found quickly and wholly."""
    was_enabled = gc.isenabled()
    gc.disable()
    witness = _Cycle()
    survivor = weakref.ref(witness)
    try:
        yield
        del witness
        gc.collect(0)
        if _outwait_samplers():
            gc.collect(1)
        # Another collection has moved the objects to an older generation, or is under way and made this one a no-op.
        for _ in range(_COLLECTION_TRIES):
            if survivor() is None:
                break
            time.sleep(0.001)
            gc.collect()
    finally:
        if was_enabled:
            gc.enable()


def _as_call(program: Any, args: Any, kwargs: Any, stand_ins: _StandIns) -> Callable[[], object]:
    for leaf in pytree.arg_tree_leaves(*args, **kwargs):
        if isinstance(leaf, _Tensor):
            stand_ins.of(leaf, is_weight=False)
    if not isinstance(program, ExportedProgram):
        # A custom autograd function takes its arguments with no mode to see them.
        args, kwargs = pytree.tree_map_only(_Tensor, stand_ins.of, (args, kwargs))
        return lambda: program(*args, **kwargs)
    flat: Any = private_capture.flat_inputs(program, args, kwargs)
    for spec, value in zip(program.graph_signature.input_specs, flat, strict=True):
        if isinstance(value, _Tensor):
            stand_ins.of(value, is_weight=spec.kind is not InputKind.USER_INPUT)
    return lambda: _Replay(program, stand_ins.recorder).run(*flat, enable_io_processing=False)


def _as_stored(node: Node, real: _Tensor) -> native.Stored | None:
    """Bytes may be codes that fit 4 bits."""
    if real.dtype not in (torch.int8, torch.uint8) or not real.is_cpu or not real.is_contiguous():
        return None
    return native.Stored(node.name, real.dtype, list(real.shape), real.detach, False)


def capture(program: Any, args: tuple[object, ...], kwargs: dict[str, object]) -> Captured:
    hiding.name_device()
    recorder = Recorder()
    stand_ins = _StandIns(recorder)
    keeping = private_capture.restoring(program) if isinstance(program, torch.nn.Module) else contextlib.nullcontext()
    with keeping, torch.inference_mode(False), torch.no_grad(), contextlib.ExitStack() as ending:
        _running.append(stand_ins)
        ending.callback(_running.pop)
        call = _as_call(program, args, kwargs, stand_ins)
        with private_capture.functionalizing(), recorder:
            with _collecting_at_the_end(), stand_ins:
                result = call()
            if inspect.isgenerator(result) or inspect.isawaitable(result):
                raise TypeError("The program is a generator or a coroutine, so calling it does none of its work.")
            grads = [stand_in.grad for _, stand_in, _ in stand_ins.known.values() if stand_in.is_leaf]
            kept = [*pytree.tree_leaves(result), *grads, *(made() for made in stand_ins.made)]
            wrapped = {id(x): x for x in kept if isinstance(x, _Tensor) and private_capture.is_wrapped(x)}.values()
            results = [private_capture.unwrap(tensor) for tensor in wrapped]
            updates = {
                node: private_capture.unwrap(stand_in)
                for _, stand_in, node in stand_ins.known.values()
                if private_capture.was_written(stand_in)
            }

    outputs = []
    for node, value in updates.items():
        recorder.weights.pop(node, None)
        outputs.append(recorder.add(_aten.copy_.default, (node, recorder.node_of(value)), {}, value.detach()))
    written = set(map(id, updates.values()))
    outputs += [recorder.node_of(tensor) for tensor in results if tensor.is_meta and id(tensor) not in written]
    outputs += map(recorder.node_of, recorder.conditions)
    graph = recorder.graph
    graph.output(outputs)
    for node in reversed(graph.nodes):
        if node.op == "call_function" and not node.users:
            graph.erase_node(node)
    return Captured(graph, {node: _as_stored(node, real) for node, real in recorder.weights.items()})
