"""The simulated RISC-V core's cycles for each way of submitting a tile, and the cost of a context switch."""

from pathlib import Path

from torch_npu._simulation import board, tools

WAYS = [
    "Queue",
    "Queue, through a trap",
    "Registers alone",
    "Custom instructions",
    "Resetting and setting up the device",
]
TILE, DATA = 6, 0xB1400000


def core_cycles():
    sources = tools.firmware_sources()
    sources["application.c"] = Path(__file__).with_suffix(".c").read_text()
    in_machine_mode = {"CAUSE_USER_CALL 8": "CAUSE_USER_CALL 11", "WITH_INTERRUPTS 0x80": "WITH_INTERRUPTS 0x1880"}
    for old, new in in_machine_mode.items():
        assert old in sources["kernel.c"]
        sources["kernel.c"] = sources["kernel.c"].replace(old, new)
    return dict(zip(WAYS, board.start(firmware=sources).reports, strict=True))


def sram_cycles():
    """One tile stores all of SRAM, and loads another context's."""

    def whole_sram(address):
        return [address | 0x8000 << 48, 2 | 1 << 16 | 0x8000 << 32, 0]

    payload = whole_sram(DATA) + whole_sram(DATA + 0x10000)
    fault, cycles = board.start().run([1 + len(payload) | 1 << 32 | TILE << 40, *payload], 1_000_000)
    assert fault is None
    return cycles


if __name__ == "__main__":
    for way, cycles in {**core_cycles(), "Saving and restoring SRAM": sram_cycles()}.items():
        print(f"{way}: {cycles:,} cycles")
