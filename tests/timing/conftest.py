import shlex
import sys
from pathlib import Path

import pytest
import torch
from torch import nn

from torch_npu._cli import main


@pytest.fixture
def small_net():
    layers = [nn.Conv2d(3, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU(inplace=True)]
    layers += [nn.Conv2d(16, 16, 3, groups=16), nn.Flatten(), nn.Linear(16 * 14 * 14, 10)]
    return nn.Sequential(*layers).eval(), torch.randn(2, 3, 16, 16)


@pytest.fixture
def npu(monkeypatch, tmp_path, capsys):
    """Runs the command in a folder with `net.py`. Returns its output, or its error."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "net.py").write_text(
        "import torch\n"
        "def build():\n"
        "    layers = torch.nn.Sequential(torch.nn.Linear(256, 256), torch.nn.ReLU())\n"
        "    layers.add_module('=cmd()', torch.nn.Linear(256, 256))\n"
        "    return layers, (torch.ones(128, 256),)\n"
    )

    def run(command):
        monkeypatch.setattr(sys, "argv", ["npu", *shlex.split(command)])
        try:
            failure = main()
        except SystemExit:
            return capsys.readouterr().err
        printed = capsys.readouterr().out
        return failure or printed

    return run


@pytest.fixture
def benchmarks(monkeypatch):
    """Lets a test import the scripts that make the manual's figures."""
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
