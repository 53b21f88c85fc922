"""The matrix says what the tests run. Its tested versions may lag behind those that pip would choose today."""

import re
import runpy
import shutil
from pathlib import Path

from packaging.specifiers import SpecifierSet

MATRIX = runpy.run_path(str(Path(__file__).with_name("compatibility_matrix.py")))
ROOT, PAGE = MATRIX["ROOT"], MATRIX["PAGE"].read_text()
VERSIONS = re.findall(r"^\| ([\w-]+) \| \S+ \| (?:`([^`]*)`|Any) \| (\S+) \|$", PAGE, re.MULTILINE)


def test_the_page_is_up_to_date():
    tested = {name: version for name, _, version in VERSIONS}
    assert MATRIX["render"](ROOT, lambda name: tested.get(name, "?")) == PAGE, "Run tests/docs/compatibility_matrix.py"


def test_each_tested_version_is_accepted():
    assert len(VERSIONS) > 5
    assert [name for name, accepted, version in VERSIONS if version not in SpecifierSet(accepted)] == []


def test_only_a_front_end_that_has_tests_is_listed(tmp_path):
    for name in (".ci/run", "Makefile", "pyproject.toml", "tests/portability/installs.sh"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, tmp_path / name)
    for name in ("compat/chart_v3.bin", "plot/test_charts.py"):
        (tmp_path / "tests" / name).parent.mkdir()
        (tmp_path / "tests" / name).touch()
    page = MATRIX["render"](tmp_path, lambda name: "1")
    assert "| `tests/plot/` | `make test` | Yes |" in page
    assert "| matplotlib | `plot` | Any | 1 |" in page
    assert "| chart | 3 |" in page
    assert "ONNX" not in page
