"""What runs natively in eager mode also exports. Export has a table of decompositions of its own, with its own gaps."""

import itertools

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch._export.utils import _collect_all_valid_cia_ops
from torch.export import Dim
from torch.testing import assert_close
from torch.testing._internal.common_modules import module_db
from torch.utils._pytree import tree_leaves

from torch_npu.compiler import fx
from torch_npu.compiler.decompositions import for_export

MODES = {1: ["linear"], 2: ["bilinear", "bicubic"], 3: ["trilinear"]}


def test_every_composite_op_is_lowered_or_decomposed():
    table = {*for_export(), *fx.WHOLE_PROGRAM_OPS}
    composites = [op for op in _collect_all_valid_cia_ops() if op.namespace == "aten"]
    assert torch.ops.aten.upsample_nearest2d.vec in composites
    assert [op for op in composites if op not in table and not fx.is_in_table(op)] == []


@pytest.mark.parametrize("rank", MODES)
def test_every_mode_of_interpolation_exports(deploy, rank):
    methods = [{"mode": mode} for mode in ("nearest", "nearest-exact", "area")]
    methods += [
        {"mode": mode, "align_corners": aligns, "antialias": smooths}
        for mode, aligns, smooths in itertools.product(MODES[rank], (False, True), (False, True)[: 1 + (rank == 2)])
    ]
    targets = [{"size": (9, 4, 5)[:rank]}, {"scale_factor": 2}, {"scale_factor": (0.6, 1.7, 1)[:rank]}]

    def resize(x):
        return [F.interpolate(x, **method, **target) for method, target in itertools.product(methods, targets)]

    x = torch.randn(2, 3, *(7, 6, 5)[:rank])
    assert_close(deploy(resize, x)(x), resize(x), rtol=1e-4, atol=1e-4)


def test_a_feature_pyramid_takes_images_of_any_size(deploy):
    def resize(coarse, fine):
        doubled = [F.interpolate(coarse, scale_factor=2, mode=mode) for mode in ("nearest", "bilinear")]
        methods = [{"mode": "nearest"}, {"mode": "bilinear"}, {"mode": "bilinear", "align_corners": True}]
        return doubled + [F.interpolate(coarse, size=fine.shape[2:], **method) + fine for method in methods]

    def images(*sizes):
        return torch.randn(1, 2, *sizes[:2]), torch.randn(1, 2, *sizes[2:])

    free = {2: Dim.DYNAMIC(max=100), 3: Dim.DYNAMIC(max=100)}
    loaded = deploy(resize, *images(3, 4, 6, 7), shapes=[free, free])
    for inputs in (images(3, 4, 6, 7), images(13, 5, 25, 10), images(1, 9, 4, 9), images(4, 4, 1, 3)):
        assert_close(loaded(*inputs), resize(*inputs), rtol=1e-4, atol=1e-4)


def test_diagonals_are_read_and_written_at_any_size(deploy):
    def function(x):
        copy = x.clone()
        copy.diagonal(1, -1, 0).mul_(2)
        return copy, x.diagonal(), x.diagonal(-2, 2, 1), x.diagonal(9, 1, 2), x[0].trace()

    loaded = deploy(function, torch.ones(6, 4, 3), shapes=[{0: Dim.AUTO(min=5, max=9)}])
    for x in (torch.randn(5, 4, 3), torch.randn(9, 4, 3)):
        assert_close(loaded(x), function(x))


FALLS_BACK = {"nn.CTCLoss", "nn.FractionalMaxPool2d", "nn.FractionalMaxPool3d", "nn.MultiLabelMarginLoss"}
LEFT_OUT = FALLS_BACK | {"nn.GaussianNLLLoss"}  # It branches on its data, which torch.export refuses.
GROUPS = 4


class SideBySide(nn.ModuleDict):
    """Many modules as one program, since most of an export's time does not depend on its size."""

    def forward(self, calls):
        return {name: tree_leaves(self[name](*args, **kwargs)) for name, (args, kwargs) in calls.items()}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("group", range(GROUPS))
@torch.no_grad()
def test_the_modules_of_torch_nn_export(deploy, group):
    model, calls = SideBySide(), {}
    for info in module_db[group::GROUPS]:
        if info.name in LEFT_OUT or info.is_lazy:
            continue
        samples = info.module_inputs_func(info, "cpu", torch.float32, requires_grad=False, training=False)
        sample = next(sample for sample in samples if sample.forward_input is not None)
        name = info.name.removeprefix("nn.")
        model[name] = info.module_cls(*sample.constructor_input.args, **sample.constructor_input.kwargs).float().eval()
        calls[name] = sample.forward_input.args, sample.forward_input.kwargs
    assert_close(deploy(model, calls)(calls), model(calls), rtol=1e-3, atol=1e-3, equal_nan=True)
