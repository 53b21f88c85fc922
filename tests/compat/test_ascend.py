import inspect
import re
from pathlib import Path

import accelerate
import pytest
import torch
import transformers
from transformers import modeling_flash_attention_utils
from transformers.integrations import sdpa_attention

import torch_npu

ADDITIVE_MASK_ERROR = """
    query, key, value = torch.randn(3, 1, 2, 4, 8)
    bias = torch.randn(1, 1, 4, 4)
    actual, _ = sdpa.sdpa_attention_forward(torch.nn.Module(), query, key, value, bias)
    expected = torch.nn.functional.scaled_dot_product_attention(query, key, value, bias).transpose(1, 2)
    print((actual - expected).abs().max().item())
"""
IMPORT_SDPA = "import transformers.integrations.sdpa_attention as sdpa"


@pytest.mark.parametrize(
    ("imports", "autoload"),
    [
        (f"import torch; {IMPORT_SDPA}", "1"),
        (f"{IMPORT_SDPA}; import torch", "1"),
        (f"{IMPORT_SDPA}; import torch", "0"),
    ],
    ids=["torch first", "transformers first", "loaded by transformers"],
)
def test_additive_masks_survive_on_the_cpu(run_script, imports, autoload):
    done = run_script(f"\n    {imports}{ADDITIVE_MASK_ERROR}", TORCH_DEVICE_BACKEND_AUTOLOAD=autoload)
    assert float(done.stdout) < 1e-6


def test_upstream_still_needs_the_mask_workaround():
    assert "if _is_torch_npu_available:" in inspect.getsource(sdpa_attention)


def test_upstream_still_imports_ascends_kernel():
    from transformers.integrations import npu_flash_attention

    assert npu_flash_attention.npu_fusion_attention is torch_npu.npu_fusion_attention
    with pytest.raises(NotImplementedError, match="Huawei"):
        torch_npu.npu_fusion_attention()


def test_ascends_flash_attention_is_not_offered():
    assert transformers.is_torch_npu_available()
    assert not modeling_flash_attention_utils.is_flash_attn_available()
    assert "npu" not in repr(modeling_flash_attention_utils.FLASH_ATTENTION_COMPATIBILITY_MATRIX)
    config = transformers.LlamaConfig(hidden_size=16, num_attention_heads=2, num_hidden_layers=1, vocab_size=8)
    with pytest.raises(ImportError, match="FlashAttention"):
        transformers.AutoModel.from_config(config, attn_implementation="flash_attention_2")


def test_no_new_part_of_transformers_asks_for_ascend():
    """A failure here means: read the new branch, then list its file or turn it off in torch_npu/compat/ascend.py."""
    patched = {"integrations/sdpa_attention", "modeling_flash_attention_utils", "modeling_utils"}
    harmless = {
        *("__init__", "utils/__init__", "utils/import_utils", "testing_utils", "cli/system", "pipelines/base"),
        *("trainer", "trainer_optimizer", "trainer_utils", "training_args", "integrations/npu_flash_attention"),
        *("quantizers/quantizer_bnb_4bit", "quantizers/quantizer_bnb_8bit"),
    }
    root = Path(transformers.__file__).parent
    asking = {
        str(path.relative_to(root).with_suffix("")) for path in root.rglob("*.py") if b"torch_npu" in path.read_bytes()
    }
    assert patched <= asking <= patched | harmless


@pytest.mark.parametrize("library", [transformers, accelerate], ids=lambda library: library.__name__)
def test_torch_npu_has_all_that_the_library_uses(library):
    sources = (path.read_text(encoding="utf-8") for path in Path(library.__file__).parent.rglob("*.py"))
    used = {name for source in sources for name in re.findall(r"torch\.npu\.(\w+)", source)}
    assert used
    assert used <= set(torch.npu.__all__)


def test_accelerate_chooses_the_npu(run_script):
    source = "import accelerate; print(accelerate.Accelerator().device.type)"
    assert run_script(source).stdout.strip() == "npu"
