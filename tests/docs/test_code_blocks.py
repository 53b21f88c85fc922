"""Every code block of the manual is run here, is an excerpt of a file that other tests cover, or is a diagram.

A page's blocks run in an empty folder beside `examples`: first its Python as one script, after `page_start.py`, and
then its commands. A block whose fence names a file, as in ```json chip.json, is saved for those to use. A `text` block
must be in what they print, apart from numbers and the folders of paths; `...` stands for what it leaves out.
"""

import multiprocessing
import os
import re
import runpy
import shlex
import subprocess
import sys
import textwrap
from pathlib import Path
from typing import NamedTuple

import pytest

import torch_npu

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
PAGES.remove(ROOT / "docs" / "guides" / "simulation.md")  # tests/rtl runs it, with the tools that it needs.
FENCED = re.compile(r"^( *)```(.*)\n((?:.*\n)*?)\1```$", re.MULTILINE)
SOURCES = ["examples/*", "tests/**/*.py", "tests/compiler/*.cpp", "compiler/**/*.cpp", "device_model/**/*.*"]
# These build, install or measure for minutes. CI is `make test`, and `make test-install` installs.
ONLY_CHECKED = re.compile(r"make |pip install |\S*python tests/benchmarks/")


class Block(NamedTuple):
    language: str
    filename: str
    code: str


def blocks_of(page):
    for _, label, code in FENCED.findall(page.read_text()):
        language, _, filename = label.partition(" ")
        yield Block(language, filename, textwrap.dedent(code))


def unindented(text):
    return "\n" + "".join(line.strip() + "\n" for line in text.splitlines())


@pytest.fixture(scope="module")
def sources():
    files = [file for pattern in SOURCES for file in ROOT.glob(pattern) if file.is_file() and file.suffix != ".pyc"]
    return "".join(unindented(file.read_text()) for file in files)


@pytest.fixture(scope="module")
def fork_server():
    """Its children have imported PyTorch already, which is most of what a short script costs."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch", "torch_npu.compiler.backend", "torch_npu.deploy.writer"])
    return context


class Session:
    def __init__(self, folder, fork_server):
        self.folder, self.fork_server = folder, fork_server
        self.log = folder / "printed.log"
        self.log.touch()
        (folder / "examples").symlink_to(ROOT / "examples")
        tools = [Path(torch_npu.__file__).parent / "sdk" / "bin", Path(sys.executable).parent, os.environ["PATH"]]
        self.environment = {name: value for name, value in os.environ.items() if name != "TORCH_NPU_DEVICE_COUNT"}
        self.environment["PATH"] = os.pathsep.join(map(str, tools))

    def run_python(self, *arguments):
        settings = {"folder": self.folder, "log": self.log, "environment": self.environment, "arguments": arguments}
        starter = str(Path(__file__).with_name("forked_python.py"))
        process = self.fork_server.Process(target=runpy.run_path, args=(starter, settings))
        process.start()
        process.join(600)
        process.kill()
        assert process.exitcode == 0, f"{arguments}:\n{self.log.read_text()}"

    def run_command(self, command):
        words = shlex.split(command, comments=True)
        is_plain = not re.search("[|&;<>$]", " ".join(words))
        if ONLY_CHECKED.match(command):
            check_without_running(words)
        elif is_plain and words[0] == "npu":
            self.run_python(str(Path(sys.executable).with_name("npu")), *words[1:])
        elif is_plain and words[0] == "python" and words[1].endswith(".py"):
            self.run_python(*words[1:])
        else:
            with self.log.open("a") as log:
                settings = {"cwd": self.folder, "env": self.environment, "stdout": log, "stderr": log, "timeout": 600}
                status = subprocess.run(["bash", "-e", "-o", "pipefail", "-c", command], **settings).returncode
            assert status == 0, f"{command}:\n{self.log.read_text()}"


def check_without_running(words):
    if words[0] == "make":
        subprocess.run([*words, "--dry-run"], cwd=ROOT, check=True, capture_output=True)
    elif words[0] == "pip":
        assert shlex.join(words) in (ROOT / "tests" / "portability" / "installs.sh").read_text()
    else:
        script = (ROOT / words[1]).read_text()
        assert all(word in script for word in words[2:])


def gist(text):
    return " ".join(re.sub(r"\d[\d.,]*(e[+-]\d+)?", "0", re.sub(r"\S*/", "", text)).split())


@pytest.mark.parametrize("page", [page for page in PAGES if "```" in page.read_text()], ids=lambda page: page.name)
def test_every_block_runs_or_is_an_excerpt(page, sources, fork_server, tmp_path):
    every_block = list(blocks_of(page))
    assert 2 * len(every_block) == page.read_text().count("```"), "A fence is not closed, or is not at a line's start."
    session, code = Session(tmp_path, fork_server), {"python": [], "sh": [], "text": []}
    for block in every_block:
        if block.filename:
            (tmp_path / block.filename).write_text(block.code)
        elif block.language == "mermaid":
            continue
        elif block.language in ("sh", "text") or unindented(block.code) not in sources:
            assert block.language in code, f"This can be neither run nor found in {SOURCES}:\n{block.code}"
            code[block.language].append(block.code)
    for block in every_block:
        assert block.filename in "".join(code["python"] + code["sh"]), f"Nothing uses {block.filename}."

    if code["python"]:
        start = Path(__file__).with_name("page_start.py").read_text()
        (tmp_path / "page.py").write_text("\n".join([start, *code["python"]]))
        session.run_python("page.py", str(page))
    for command in "".join(code["sh"]).replace("\\\n", " ").splitlines():
        if shlex.split(command, comments=True):
            session.run_command(command)
    for piece in "...".join(code["text"]).split("..."):
        assert gist(piece) in gist(session.log.read_text())
