"""Writes docs/review/compatibility.md from the tests' folders and samples, and from the scripts that run them."""

import importlib.metadata
import re
import tomllib
from pathlib import Path

from packaging.requirements import Requirement

ROOT = Path(__file__).parents[2]
PAGE = ROOT / "docs" / "review" / "compatibility.md"

# What to call the front end that a folder of tests is about, what that takes, and its extra. A folder that is named
# after an extra is a front end too, even if it is not here.
FRONT_ENDS = {
    "ops": ("PyTorch, eager", "Tensors on the device", None),
    "compile": ("`torch.compile`", "A module or a function", None),
    "deploy": ("`torch.export`", "An exported program, or a `.pt2` file", None),
    "onnx": ("ONNX files", "An `.onnx` file", "onnx"),
    "ort": ("ONNX Runtime", "A session", "onnx"),
    "language": ("Language models", "A GGUF file, or a transformers folder", "language"),
    "tensorflow": ("TensorFlow", "A `tf.function`, a Keras model, or a SavedModel", "tensorflow"),
    "tvm": ("TVM", "A Relax module", "tvm"),
    "rtl": ("The RTL", "A `.npu` file", "rtl"),
    "debugger": ("The debugger", "A replay package", "debugger"),
}
# By the start of a sample's name.
FORMATS = {
    "context": "An ONNX model with EPContext nodes",
    "format": "A `.npu` file",
    "language": "A language model's entries",
    "measurements": "A table of measurements",
    "model": "A `.npu` file",
    "onnx_analysis": "The JSON of `npu analyze`",
    "quantized": "A `.npu` file",
    "replay": "A replay package",
    "report": "The JSON of a report",
    "target": "A target file",
    "tensorflow_report": "The JSON of a TensorFlow report",
}
WAYS = {"wheel": "A wheel", "git": "A git URL", "clone": "A clone", "newer-torch": "A build without isolation"}

TEMPLATE = """# Compatibility

This is what the tests run. `python tests/docs/compatibility_matrix.py` writes the page, and a test fails when it is
out of date. [Platforms](../results/platforms.md) says what is untested.

## Front ends and tools

{front_ends}

## Versions

pip accepts the range, but only one version of each library is tested: the one that was installed when this page was
written. Python is {python}.

{versions}

## Hosts

All run Linux.

{hosts}

## Stored formats

Each has frozen samples in `tests/compat/`, which every later release must still read or write.

{formats}
"""


def table(columns, rows):
    return "\n".join(
        ["| " + " | ".join(columns) + " |", "|---" * len(columns) + "|", *(f"| {' | '.join(row)} |" for row in rows)]
    )


def command(root, target):
    """It, and whether CI runs it."""
    is_in_ci = re.search(rf"^make {target}(\s|$)", (root / ".ci" / "run").read_text(), re.MULTILINE)
    return [f"`make {target}`", "Yes" if is_in_ci else "No"]


def front_ends(root, extras):
    tested = {file.relative_to(root / "tests").parts[0] for file in (root / "tests").glob("*/**/test_*.py")}
    unnamed = {name: (name, "", name) for name in sorted(extras) if name not in FRONT_ENDS}
    return {folder: about for folder, about in (FRONT_ENDS | unnamed).items() if folder in tested}


def front_end_rows(root, found):
    targets = re.findall(r"^(test-[\w-]+):", (root / "Makefile").read_text(), re.MULTILINE)
    for folder, (name, takes, extra) in found.items():
        target = f"test-{folder}" if f"test-{folder}" in targets else "test"
        yield [name, takes, f"`{extra}`" if extra else "None", f"`tests/{folder}/`", *command(root, target)]


def version_rows(project, found, version_of):
    extras = project["project"]["optional-dependencies"]
    wanted = [("None", each) for each in project["build-system"]["requires"] if each.startswith("torch")]
    for extra in dict.fromkeys(extra for _, _, extra in found.values() if extra):
        wanted += [(f"`{extra}`", each) for each in extras[extra]]
    for extra, text in wanted:
        needed = Requirement(text)
        if needed.marker is None or needed.marker.evaluate({"platform_machine": "x86_64"}):
            accepted = ", ".join(sorted(map(str, needed.specifier), reverse=True))
            yield [needed.name, extra, f"`{accepted}`" if accepted else "Any", version_of(needed.name)]


def host_rows(root):
    script = (root / "tests" / "portability" / "installs.sh").read_text()
    pinned = re.search(r"torch==([\d.]+)", (root / "pyproject.toml").read_text())[1]
    yield ["x86-64", pinned, "`make`", "The C++ and Python suites", *command(root, "test")]
    yield [
        "x86-64",
        "None",
        "`make`",
        "The device and the driver, under the sanitizers",
        *command(root, "test-sanitizers"),
    ]
    extras = re.search(r"^check_extras\(\) \((.*?)^\)", script, re.MULTILINE | re.DOTALL)[1]
    more = ["the demo", "the provider", *(f"`{each}`" for each in re.findall(r"^  (npu \w+)", extras, re.MULTILINE))]
    thorough = re.search(r"in (.*)\) check_extras", script)[1].split(" | ")
    for way, steps in re.findall(r"^    ([\w-]+)\)\n(.*?);;", script, re.MULTILINE | re.DOTALL):
        checks = ", ".join(["`npu doctor`", *more * (way in thorough)])
        yield [
            "x86-64",
            re.search(r"torch==([\d.]+)", steps)[1],
            WAYS.get(way, way),
            checks,
            *command(root, "test-install"),
        ]
    yield [
        "aarch64, under QEMU",
        "None",
        "Cross-compiling",
        "The device, the driver and `npu-run`",
        *command(root, "test-aarch64"),
    ]


def format_rows(root):
    samples = {}
    for sample in sorted((root / "tests" / "compat").iterdir()):
        if sample.suffix != ".py" and (found := re.match(r"([a-z_]+?)(?:_v)?(\d+)", sample.name)):
            samples.setdefault((FORMATS.get(found[1], found[1]), found[2]), []).append(f"`{sample.name}`")
    return [[*key, ", ".join(names)] for key, names in sorted(samples.items())]


def installed_version(name):
    return importlib.metadata.version(name).partition("+")[0]


def render(root=ROOT, version_of=installed_version):
    project = tomllib.loads((root / "pyproject.toml").read_text())
    found = front_ends(root, project["project"]["optional-dependencies"])
    return TEMPLATE.format(
        front_ends=table(["", "Takes", "Extra", "Tests", "Run by", "In CI"], front_end_rows(root, found)),
        python=project["project"]["requires-python"].removeprefix(">="),
        versions=table(["Library", "Extra", "Accepted", "Tested"], version_rows(project, found, version_of)),
        hosts=table(["Host", "PyTorch", "Installed by", "What runs", "Run by", "In CI"], host_rows(root)),
        formats=table(["Format", "Version", "Samples"], format_rows(root)),
    )


if __name__ == "__main__":
    PAGE.write_text(render())
