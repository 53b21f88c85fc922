import re
import runpy
from pathlib import Path

from torch_npu.tensorflow import operators

ROOT = Path(__file__).parents[2]


def test_the_reference_lists_every_lowering():
    page = (ROOT / "docs" / "reference" / "tensorflow.md").read_text()
    table = page[page.index("| Family") :].partition("\n\n")[0]
    assert sorted(re.findall(r"`(\w+)`", table)) == sorted(operators.TABLE)


def test_the_example_of_both_frameworks_passes_its_own_checks(capsys, tmp_path):
    runpy.run_path(str(ROOT / "examples" / "two_frameworks.py"))["main"](tmp_path)
    assert re.search(r"Recompiles: 1 +\|.*was traced again", capsys.readouterr().out)
    assert sorted(page.name for page in tmp_path.iterdir()) == ["pytorch.html", "tensorflow.html"]
