"""The native backward kernels agree with finite differences of the native forward ones, to the second order."""

import pytest
import torch
from opinfo_sweep import Sweep, arguments_on, samples_of
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_flatten, tree_leaves

import torch_npu

# The entries whose gradients reach a backward kernel. The others differentiate into forward ops.
PREFIXES = ("nn.functional.", "native_", "_native_", "_batch_norm", "_upsample", "grid_sampler", "max_pool")
OTHERS = {"cdist", "log_softmax", "logit", "sigmoid", "softmax", "tanh", "unfold"}
UNCHECKED = {
    "nn.functional.max_unpool": "a sample may write two values to one place",
    "nn.functional.ctc_loss": "it runs on the CPU",
    "nn.functional.fractional_max_pool": "it runs on the CPU",
    "nn.functional.multilabel_margin_loss": "it runs on the CPU",
}
ENTRIES = [
    info
    for info in op_db
    if (info.name.startswith(PREFIXES) or info.name in OTHERS)
    and not info.name.startswith(tuple(UNCHECKED))
    and torch.float64 in info.supported_backward_dtypes("cpu")
    and info.supports_autograd
]


def differentiable(info, sample, device):
    """A function of the sample's differentiable tensors, and those tensors."""
    leaves, structure = tree_flatten(arguments_on(device, info, sample))
    places = [place for place, leaf in enumerate(leaves) if getattr(leaf, "requires_grad", False)]

    def function(*tensors):
        given = dict(zip(places, tensors, strict=True))
        args, kwargs = structure.unflatten([given.get(place, leaf) for place, leaf in enumerate(leaves)])
        torch.manual_seed(0)
        results = tree_leaves(sample.output_process_fn_grad(info.op(*args, **kwargs)))
        return tuple(result for result in results if torch.is_tensor(result) and result.is_floating_point())

    return function, [leaves[place] for place in places]


def size_of(sample):
    return sum(leaf.numel() for leaf in tree_leaves((sample.input, sample.args)) if torch.is_tensor(leaf))


def passes_on_cpu(check, info, sample):
    try:
        return check(*differentiable(info, sample, "cpu"), fast_mode=True)
    except Exception:  # The sample sits on a kink, or the op has no second derivative.
        return False


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("info", ENTRIES, ids=lambda info: info.full_name)
def test_gradients_agree_with_finite_differences(info):
    samples = samples_of(info, Sweep(torch.float64, backward=True, samples=6))
    # A check that fails is repeated for each element, which only small samples can afford.
    samples = [sample for sample in samples if size_of(sample) <= 1000] or [min(samples, key=size_of)]
    checks = [torch.autograd.gradcheck] + [torch.autograd.gradgradcheck] * info.supports_gradgrad
    cases = [(check, sample) for check in checks for sample in samples if passes_on_cpu(check, info, sample)]
    assert cases
    for check, sample in cases:
        with torch_npu.fallback_policy("error"):
            assert check(*differentiable(info, sample, "npu"), fast_mode=True)
