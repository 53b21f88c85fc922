import json
import re
from pathlib import Path

import pytest
import torch

import torch_npu
from torch_npu._C import timing
from torch_npu.timing.targets import resolve

ROOT = Path(__file__).parents[2]
DEFAULT = json.loads((ROOT / "device_model" / "targets" / "default.json").read_text())


def leaves(document, path=()):
    for key, value in document.items():
        yield from leaves(value, (*path, key)) if isinstance(value, dict) else [(*path, key)]


def with_value(path, value):
    document = place = json.loads(json.dumps(DEFAULT))
    for key in path[:-1]:
        place = place[key]
    place[path[-1]] = value
    return document


@pytest.mark.parametrize("name", timing.builtin_names())
def test_each_shipped_target_says_where_it_comes_from(name):
    document = json.loads(resolve(name).json)
    assert document["name"] == name
    assert all(document[key] for key in ("description", "source", "validation"))
    assert f"`{name}`" in (ROOT / "docs" / "reference" / "targets.md").read_text()


def test_every_key_is_documented_and_refuses_a_wrong_type():
    page = (ROOT / "docs" / "reference" / "targets.md").read_text()
    for path in leaves(DEFAULT):
        assert f"`{'.'.join(path[:2])}`" in page
        for value in (None, {"a": 1}, -1, "" if path[0] in ("name", "description", "source", "validation") else "4"):
            with pytest.raises(ValueError, match=re.escape(f'"{".".join(path)}"')):
                resolve(with_value(path, value))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"core": 2}, '"core" is unknown'),
        ({"sram": {"size": 1}}, '"sram.size" is unknown'),
        ({"sram.size_bytes": 1 << 20}, '"sram.size_bytes" is unknown'),
        ({"sram": 4}, '"sram" must be an object'),
        ({"cores": 1.5}, '"cores" must be a whole number'),
        ({"cores": True}, '"cores" must be a whole number'),
        ({"dram": {"bytes_per_second": 50}}, '"dram.bytes_per_second" must be a number from 1000'),
        ({"clock_hz": 9e9}, '"clock_hz" must be at most'),
        ({"clock_hz": float("nan")}, 'after the key "clock_hz"'),
        ({"operating_points": [{"clock_hz": 1e9}]}, '"operating_points[0].volts" is missing'),
        ({"operating_points": [{"clock_hz": 1e9, "volts": 1}] * 2}, '"operating_points[1].clock_hz" must be above'),
        ({"matrix": {"rates": {"int16": 1}}}, '"energy.multiply_add_picojoules" must be given for int16'),
        ({"dtypes": ["fp16"]}, '"dtypes" cannot hold "fp16"'),
        ({"dtypes": []}, '"dtypes" must be a list of one or more'),
        ({"unsupported_ops": ["topk"]}, '"unsupported_ops" cannot hold "topk"'),
        ({"calibrated": ["speed"]}, '"calibrated" cannot hold "speed"'),
        ({"base": "mine"}, '"base" must be one of'),
        ({"version": 2, "new": 1}, "needs a newer release"),
    ],
)
def test_a_bad_value_is_refused_by_its_key(changes, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        resolve({"base": "default"} | changes)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{"base": "default", "cores": 1, "cores": 2}', '"cores" is given twice'),
        (b'{"base": "default", "cores": 1e999}', 'after the key "cores"'),
        (b'{"base": "default"}\0 and more', "zero bytes"),
        (b'{"base": "default"} {"cores": 2}', "not JSON"),
        (b'{"name": "\xff"}', "not JSON"),
        (b'{"name": "mine"}', '"cores" is missing'),
        (b"", "not JSON"),
        (b"[]", "must be a JSON object"),
        (b"[" * 100_000, "nests over 8 deep"),
        (b" " * (2 << 20), "limit of 1 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused(content, message, tmp_path):
    (tmp_path / "chip.json").write_bytes(content)
    with pytest.raises(ValueError, match=f"chip.json.*{re.escape(message)}"):
        resolve(tmp_path / "chip.json")


def test_a_file_from_windows_changes_only_its_own_keys(tmp_path):
    (tmp_path / "chip.json").write_bytes(b'\xef\xbb\xbf{"base": "default",\r\n"sram": {"size_bytes": 4e6}}\r\n')
    document = json.loads(resolve(tmp_path / "chip.json").json)
    assert document["sram"] == DEFAULT["sram"] | {"size_bytes": 4_000_000}
    assert (document["dram"], document["validation"]) == (DEFAULT["dram"], "Not validated.")


def test_a_variant_may_drop_a_type_whose_rate_its_base_fitted():
    assert json.loads(resolve({"base": "hexagon", "matrix": {"rates": {"int8": 1}}}).json)["matrix"]["rates"] == {
        "int8": 1
    }


def test_voltage_follows_the_operating_points():
    volts = [resolve({"base": "default", "clock_hz": clock}).volts for clock in (100e6, 750e6, 875e6)]
    assert volts == pytest.approx([0.55, 0.7, 0.75])


@pytest.mark.parametrize("name", ["target_v1.json", "target_v1_optional.json"])
def test_the_first_format_of_target_files_still_opens_whole(name):
    path = ROOT / "tests" / "compat" / name
    assert json.loads(resolve(path).json) == json.loads(path.read_text())
    x = torch.empty(64, 64, dtype=torch.float16, device="meta")
    assert torch_npu.estimate(torch.matmul, x, x, target=path).dram_bytes == 3 * 64 * 64 * 2
