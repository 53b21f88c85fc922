"""Quantisation-aware training: the skeleton with weights that stay floats, and are rounded at each use as they ship."""

import copy
from collections.abc import Iterable
from typing import Any

import torch
from torch import nn
from torch.export import ExportedProgram
from torch.fx import GraphModule

from torch_npu.quantization import flow
from torch_npu.quantization.calibration import Calibration, float_filling
from torch_npu.quantization.chip import Chip
from torch_npu.quantization.filling import Filler
from torch_npu.quantization.gauge import Gauge
from torch_npu.quantization.graph.editing import is_written, owner_of
from torch_npu.quantization.numerics.products import Floats, Lookup, Product, Trained, coded
from torch_npu.quantization.numerics.roundings import Rounding
from torch_npu.quantization.result import Quantized
from torch_npu.quantization.running import carry_state
from torch_npu.quantization.schemes import Settings
from torch_npu.quantization.skeleton import Skeleton

_ANCHOR = "device_anchor"


def _follow_the_module(module: GraphModule, device: torch.device) -> None:
    """Export wrote its own device into each op that makes a tensor."""
    module.register_buffer(_ANCHOR, torch.empty(0, device=device), persistent=False)
    graph = module.graph
    with graph.inserting_before(next(node for node in graph.nodes if node.op != "placeholder")):
        current = graph.call_function(getattr, (graph.get_attr(_ANCHOR), "device"))
    for node in graph.nodes:
        if "device" in node.kwargs:
            node.update_kwarg("device", current)
    module.recompile()


def _keep_parameters_in_float32(module: GraphModule) -> None:
    """An optimiser's small numbers vanish in a half type."""
    for node in module.graph.find_nodes(op="get_attr"):
        value = getattr(*owner_of(module, node.target))
        if isinstance(value, nn.Parameter) and node.meta["val"].dtype in (torch.float16, torch.bfloat16):
            value.data = value.data.float()
            readers = list(node.users)
            with module.graph.inserting_after(node):
                narrowed = module.graph.call_method("to", (node, node.meta["val"].dtype))
            for reader in readers:
                reader.replace_input_with(node, narrowed)


def _set_differentiable(module: nn.Module, is_differentiable: bool) -> None:
    for part in module.modules():
        if isinstance(part, Rounding):
            part.differentiable = is_differentiable


def _settled(slots: nn.ModuleDict, rounds: bool) -> dict[str, nn.Module]:
    """A copy whose weights are codes, or else a float twin that rounds nothing."""
    slots = copy.deepcopy(slots).requires_grad_(False)
    _set_differentiable(slots, False)
    weights: dict[nn.Module, nn.Module] = {}
    for part in list(slots.modules()):
        for name, child in list(part.named_children()):
            if isinstance(child, Rounding) and not rounds:
                setattr(part, name, nn.Identity())
            elif isinstance(child, Trained) and isinstance(part, Product | Lookup):
                part.weight = weights[child] = weights.get(child) or _stored(child, part.dtype, rounds)
    return dict(slots.items())


def _stored(weight: Trained, dtype: torch.dtype, rounds: bool) -> nn.Module:
    rows = weight.rows.detach()
    if not rows.isfinite().all():
        raise ValueError("Training has left weights that are not finite, so they cannot be converted.")
    if weight.format is None or not rounds:
        return Floats(rows.to(dtype) if rounds else rows)
    scales = weight.present_scales()
    return coded(weight.format, weight.format.levels(rows, scales), scales)


class Prepared(nn.Module):
    """The program as a module to train. It takes the same arguments, and shares no tensor with the original."""

    def __init__(self, program: ExportedProgram, settings: Settings, given: Iterable[Any] | None, chip: Chip) -> None:
        super().__init__()
        self._samples = flow.checked_samples(program, settings, given)
        with torch.no_grad():
            skeleton = self._skeleton = Skeleton(program, settings, chip)
            self._samples = carry_state(skeleton, self._samples, float_filling(skeleton))
            calibration = Calibration(skeleton, settings, self._samples, are_typical=given is not None)
            filler = Filler(skeleton, settings, calibration, trains=True)
            self._choices = filler.coarsest()
            filling = filler.fill(self._choices)
        self._slots, self._device = list(filling), skeleton.layers[0].node.meta["val"].device
        self.network = skeleton.assembled(copy.deepcopy(filling))
        for node in self.network.graph.find_nodes(op="get_attr"):
            owner, name = owner_of(self.network, node.target)
            setattr(owner, name, copy.deepcopy(getattr(owner, name)))
        _keep_parameters_in_float32(self.network)
        for part in self.network.modules():
            if isinstance(part, Product) and part.bias is not None:
                bias = nn.Parameter(part.bias.float())
                del part.bias
                part.register_parameter("bias", bias)
        _set_differentiable(self.network, True)
        _follow_the_module(self.network, self._device)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Prepared":
        """A copy shares what training does not change, whose traced values cannot be copied."""
        memo.update({id(each): each for each in (self._skeleton, self._choices, self._samples)})
        other = memo[id(self)] = object.__new__(Prepared)
        vars(other).update(copy.deepcopy(vars(self), memo))
        return other

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.network(*args, **kwargs)

    @torch.no_grad()
    def convert(self) -> Quantized:
        """The program with today's weights as codes. Its errors are from those weights before they are rounded."""
        skeleton = copy.copy(self._skeleton)
        trained = nn.ModuleDict({slot: self.network.get_submodule(slot) for slot in self._slots})
        trained = copy.deepcopy(trained).to(self._device)
        skeleton.module = skeleton.assembled(dict(trained.items()))
        for node in skeleton.module.graph.find_nodes(op="get_attr"):
            value = getattr(*owner_of(self.network, node.target))
            if isinstance(value, torch.Tensor) and not is_written(node):
                owner, name = owner_of(skeleton.module, node.target)
                delattr(owner, name)
                owner.register_buffer(name, value.detach().to(self._device, node.meta["val"].dtype, copy=True))
        filling, floats = _settled(trained, rounds=True), _settled(trained, rounds=False)
        return flow.finish(skeleton, self._choices, filling, floats, self._samples, Gauge())
