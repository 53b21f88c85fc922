// Takes the place of the firmware's application, in machine mode. It reports the core's cycles for each way of giving
// the NPU a tile. The chip has only the queue, so the last two ways do their own work and reach nothing.
#include "calls.h"
#include "driver.h"

#define WORDS (sizeof(struct npu_tile_command) / 8)
#define TILES 8  // They fit in the ring.
#define REGISTER(offset) (*(volatile uint32_t*)(NPU_BOARD_NPU + (offset)))
#define UNUSED_REGISTERS 0x800

static volatile uint32_t tile[2 * WORDS];

static void by_queue(void) { npu_submit(NPU_KIND_TILE, tile, WORDS); }

static void by_trap(void) { call(CALL_SUBMIT, NPU_KIND_TILE, (uint32_t)tile, WORDS); }

static void by_registers(void) {
  (void)REGISTER(NPU_REG_STATUS);
#pragma GCC unroll 48
  for (uint32_t half = 0; half < 2 * WORDS; ++half) REGISTER(UNUSED_REGISTERS + 4 * half) = tile[half];
  REGISTER(UNUSED_REGISTERS) = 1;
}

// An instruction with two sources and no result, which a coprocessor takes at once.
static void by_instructions(void) {
#pragma GCC unroll 24
  for (uint32_t word = 0; word < WORDS; ++word) {
    __asm__ volatile("add zero, %0, %1" : : "r"(tile[2 * word]), "r"(tile[2 * word + 1]));
  }
}

static void reopen(void) { npu_open(NPU_BOARD_NPU, NPU_BOARD_DRAM, NPU_BOARD_USER_DRAM, NPU_BOARD_USER_DRAM_BYTES); }

static uint32_t now(void) { return *(volatile uint32_t*)NPU_BOARD_CLOCK; }

// The first round fills the caches.
static void measure(void (*way)(void)) {
  uint32_t cycles = 0;
  for (int round = 0; round < 2; ++round) {
    __asm__ volatile("csrc mstatus, 8");
    const uint32_t start = now();
    for (int count = 0; count < TILES; ++count) way();
    cycles = now() - start;
    __asm__ volatile("csrs mstatus, 8");
    call(CALL_WAIT, 0, 0, 0);
  }
  call(CALL_REPORT, cycles / TILES, 0, 0);
}

void application(void) {
  measure(by_queue);
  measure(by_trap);
  measure(by_registers);
  measure(by_instructions);
  measure(reopen);
  call(CALL_DONE, 0, 0, 0);
  call(CALL_NEXT_JOB, 0, 0, 0);
}
