"""The model and the RTL, on the random sequences of sequences.cpp."""

import pytest

from torch_npu._simulation import tools

COVERED = [
    *("commands that wrap", "full rings", "waits for room"),
    *("unmet dependencies", "impossible dependencies", "cycles of dependencies"),
    *("impossible sizes", "other versions", "older descriptors", "newer descriptors"),
    *("resets in flight", "partial writes", "sequences with stalls"),
    *("records of fault 0", "records of fault 2", "records of fault 5"),
]

# The file, an expression in it, and a wrong one.
BUGS = {
    "the ring does not wrap": ("npu_sequencer.sv", "~(16'hFFFF << ring_log2)", "16'h007F"),
    "a full ring takes one more word": ("npu_registers.sv", "33'd1 << log2", "(33'd1 << log2) + 33'd1"),
    "a dependency is met early": (
        "npu_sequencer.sv",
        "word1 <= completed[64*word0[0]+:64]",
        "word1 <= (word0[0] == current ? done : published[64*word0[0]+:64])",
    ),
    "newer fields are ignored": ("npu_sequencer.sv", "!has_newer_fields", "1'b1"),
    "a window is a byte too long": ("npu_windows.sv", "range_end <= limit", "range_end <= limit + 33'd1"),
    "a copy always goes forwards": ("npu_sequencer.sv", "word0[31:0] > word1[31:0]", "1'b0"),
    "the DMA engine ignores a stall": ("npu_dma.sv", "!dma_valid || mem_ready", "1'b1"),
    "a reset forgets the answers on their way": ("npu.sv", "enable && unanswered == 0", "enable"),
    "a later fault replaces the first": ("npu_registers.sv", "first_fault == 0 || clears_fault", "1'b1"),
    "right padding is read": ("npu_loops.sv", "x < pass.width", "x <= pass.width"),
    "a tie rounds away from zero": ("npu_float.sv", "fixed[22:0] != 0 || fixed[24]", "1'b1"),
    "the watchdog is a block late": ("npu_loops.sv", "blocks + 1 >= watchdog", "blocks >= watchdog"),
}


def test_the_rtl_does_what_the_model_does(bench, is_short):
    count = 1000 if is_short else 10_000
    done = bench("rtl_sequences", tools.chip_library(tools.chip_sources()), 0, count)
    print(done.stdout)
    assert done.returncode == 0, done.stdout + done.stderr
    counts = {name: int(value) for name, value in (line.split(": ") for line in done.stdout.splitlines())}
    assert counts["sequences"] == count
    assert [name for name in COVERED if counts.get(name, 0) < count / 200] == []


@pytest.fixture
def with_bug(patched, monkeypatch):
    """One copy of the RTL holds all the bugs, to save builds. A variable of the environment switches one on."""
    sources = tools.chip_sources()
    for number, (name, right, wrong) in enumerate(BUGS.values()):
        switch = f'$c1("[] {{ static const int bug = atoi(getenv(\\"PLANTED_BUG\\")); return bug; }}() == {number}")'
        sources = patched(sources, name, right, f"({switch} ? ({wrong}) : ({right}))")
    library = tools.chip_library(sources)

    def switch_on(number):
        monkeypatch.setenv("PLANTED_BUG", str(number))
        return library

    return switch_on


def test_the_copy_is_right_with_no_bug_switched_on(bench, with_bug):
    assert bench("rtl_sequences", with_bug(-1), 0, 100).returncode == 0


@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_bug_is_caught(bench, with_bug, bug):
    done = bench("rtl_sequences", with_bug([*BUGS].index(bug)), 0, 1000)
    print(bug, "-", done.stdout.strip())
    assert done.returncode == 1
    assert done.stdout.startswith("seed ")
