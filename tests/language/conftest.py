import runpy
import sys
from pathlib import Path

import pytest
import torch
import transformers

import torch_npu
from torch_npu import _cli

TINY = {
    "vocab_size": 101,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 128,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}


@pytest.fixture(autouse=True)
def no_fallback():
    with torch_npu.fallback_policy("error"):
        yield


@pytest.fixture(scope="session")
def tiny():
    """A random model in which every weight matters: its norms are not ones, and its biases are not zeros."""

    def make(model_type="llama", **settings):
        config = transformers.AutoConfig.for_model(model_type, **TINY | settings)
        torch.manual_seed(0)
        model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
        for parameter in model.requires_grad_(False).parameters():
            parameter.add_(torch.randn_like(parameter) * 0.15)
        return model

    return make


@pytest.fixture
def compiled(tmp_path):
    """Compiles a path, or a transformers model by way of a folder, and loads the result."""

    def compile_and_load(source, **settings):
        if isinstance(source, torch.nn.Module):
            source.save_pretrained(tmp_path / "folder")
            source = tmp_path / "folder"
        torch_npu.export(source, tmp_path / "model.npu", **settings)
        return torch_npu.load(tmp_path / "model.npu")

    return compile_and_load


@pytest.fixture
def npu(monkeypatch, capsys):
    """Runs the command, and gives its message of failure or 0, and what it printed."""

    def run(*arguments):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["npu", *map(str, arguments)])
        return _cli.main(), *capsys.readouterr()

    return run


@pytest.fixture
def write_gguf(tmp_path):
    """Gives the path of the file, or of its first part."""

    def write(model, *arguments, **options):
        write_file = runpy.run_path(str(Path(__file__).with_name("gguf_writer.py")))["write"]
        write_file(tmp_path / "model.gguf", model, *arguments, **options)
        return min(tmp_path.glob("model*.gguf"))

    return write
