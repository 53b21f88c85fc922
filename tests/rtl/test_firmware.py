"""The firmware on the RISC-V core, with the RTL or the C++ model as its device."""

import struct

import pytest

from torch_npu._simulation import board, tools

COPY, WRITE, LAUNCH = 1, 2, 3
MALFORMED, PAGE_FAULT = 0, 2
RING, DATA = 0xB0000000, 0xB1400000
FENCE = '  __asm__ volatile("fence rw, o" ::: "memory");\n'
SEEDS = range(10)

devices = pytest.mark.parametrize("has_rtl", [True, False], ids=["rtl", "model"])


def command(kind, *payload):
    return [1 + len(payload) | 1 << 32 | kind << 40, *payload]


def relay(running, count):
    """Each command needs the one before, and together they go round the ring several times."""
    words = command(WRITE, DATA, 8, 0x0123456789ABCDEF)
    for index in range(count):
        words += command(COPY, DATA + 8 * index + 8, DATA + 8 * index, 8)
    fault, _ = running.run(words, 5_000_000)
    return fault is None and running.read(DATA, 8 * count + 8) == struct.pack("<Q", 0x0123456789ABCDEF) * (count + 1)


@devices
def test_it_starts_and_takes_interrupts(has_rtl):
    running = board.start(has_rtl=has_rtl)
    (at_start,) = running.reports
    assert at_start >= 2
    assert relay(running, 200)
    assert running.reports[-1] > at_start


@devices
def test_it_goes_on_after_a_fault(has_rtl):
    running = board.start(has_rtl=has_rtl)
    assert running.run(command(WRITE, RING, 8, 1) + command(COPY, DATA), 100_000)[0] == PAGE_FAULT
    assert running.run(command(COPY, DATA), 100_000)[0] == MALFORMED
    assert relay(running, 4)


def test_it_waits_for_room_in_a_full_ring():
    running = board.start()
    words = command(WRITE, DATA, 8, 7) + command(COPY, DATA + 8192, DATA + 16, 8192)  # The device falls behind.
    for index in range(150):
        words += command(COPY, DATA + 20_008 + 8 * index, DATA, 8)
    assert running.run(words, 1_000_000)[0] is None
    assert running.read(DATA + 20_008, 1200) == struct.pack("<Q", 7) * 150


def test_the_kernel_refuses_a_kind_that_the_device_lacks():
    with pytest.raises(RuntimeError, match="stopped with error 0x5"):
        board.start().run(command(LAUNCH, 0, 0), 100_000)


def test_it_does_not_drive_another_device(patched):
    sources = patched(
        tools.firmware_sources(), "kernel.c", "npu_open(NPU_BOARD_NPU,", "npu_open(NPU_BOARD_NPU + 0x800,"
    )
    with pytest.raises(RuntimeError, match=r"stopped with error 0x1$"):
        board.start(firmware=sources)


def test_its_own_check_finds_a_device_that_user_mode_can_reach(patched):
    line = "  megapages[0] ="
    registers = "  megapages[NPU_BOARD_NPU / MEGAPAGE_BYTES] = page_entry(NPU_BOARD_NPU, PAGE_USER_DATA);\n"
    sources = patched(tools.firmware_sources(), "kernel.c", line, registers + line)
    with pytest.raises(RuntimeError, match=r"stopped with error 0x2$"):
        board.start(firmware=sources)


def works(sources, has_rtl, delay_cycles, seed):
    try:
        return relay(board.start(has_rtl=has_rtl, firmware=sources, write_delay_cycles=delay_cycles, seed=seed), 100)
    except RuntimeError as error:
        if "the firmware" not in str(error):
            raise
        return False


@devices
def test_it_works_when_writes_overtake_each_other(has_rtl):
    assert all(works(tools.firmware_sources(), has_rtl, 300, seed) for seed in SEEDS)


@devices
@pytest.mark.parametrize("fence", ["", FENCE.replace("rw, o", "rw, rw")], ids=["none", "for memory alone"])
def test_without_its_fence_it_works_only_on_a_bus_that_keeps_the_order(patched, has_rtl, fence):
    sources = patched(tools.firmware_sources(), "driver.c", FENCE, fence)
    assert works(sources, has_rtl, 0, 0)
    assert not any(works(sources, has_rtl, 300, seed) for seed in SEEDS)
