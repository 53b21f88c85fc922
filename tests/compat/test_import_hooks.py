import importlib
import inspect
import sys

import pytest

from torch_npu.compat.import_hooks import patch_after_import


def register():
    patch_after_import({"patched_module": lambda module: setattr(module, "flag", "patched")})


@pytest.mark.parametrize("moment", ["before", "during", "after"])
def test_patch_wins_whenever_it_is_registered(tmp_path, monkeypatch, moment):
    source = "import sys\nsys.during_import()\nflag = 'original'\n"
    (tmp_path / "patched_module.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    monkeypatch.setattr(sys, "during_import", register if moment == "during" else lambda: None, raising=False)

    if moment == "before":
        register()
    module = importlib.import_module("patched_module")
    if moment == "after":
        register()
    try:
        assert module.flag == "patched"
        assert inspect.getsource(module) == source
    finally:
        del sys.modules["patched_module"]
