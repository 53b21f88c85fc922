// User mode. It checks the system, and then submits the commands of each job that the host gives it.
#include "calls.h"
#include "npu_bus.h"

#define PATTERN 0x600DDA7Au

static void require(int holds, enum error error) {
  if (!holds) call(CALL_DONE, error, 0, 0);
}

static void submit(uint32_t kind, const volatile void* payload, uint32_t words) {
  require(call(CALL_SUBMIT, kind, (uint32_t)payload, words) == 0, ERROR_REFUSED);
}

// The doorbell, the ring and the kernel are out of reach, and the kernel will not read them on our behalf.
static void check_protection(void) {
  *(volatile uint32_t*)(NPU_BOARD_NPU + NPU_QUEUES_AT + NPU_QUEUE_DOORBELL) = 1;
  (void)*(volatile uint32_t*)(NPU_BOARD_NPU + NPU_REG_ID);
  *(volatile uint32_t*)NPU_BOARD_DRAM = 1;
  (void)*(volatile uint32_t*)(NPU_BOARD_CODE_BYTES / 2);
  require(call(CALL_DENIALS, 0, 0, 0) == 4 && call(CALL_SUBMIT, NPU_KIND_COPY, NPU_BOARD_DRAM, 3) != 0,
          ERROR_NOT_PROTECTED);
}

// A tile that would store over the ring must fault. Once it is mended, it must carry a word through SRAM.
static void check_recovery(void) {
  static struct npu_tile_command load = {.loads = {{NPU_BOARD_USER_DRAM, .run_bytes = 4, .rows = 1, .planes = 1}}};
  static struct npu_tile_command store = {.store = {NPU_BOARD_DRAM, .run_bytes = 4, .rows = 1, .planes = 1}};
  volatile uint32_t* const data = (volatile uint32_t*)NPU_BOARD_USER_DRAM;
  data[0] = PATTERN;
  submit(NPU_KIND_TILE, &load, sizeof load / 8);
  submit(NPU_KIND_TILE, &store, sizeof store / 8);
  require(call(CALL_WAIT, 0, 0, 0) == 1 + NPU_FAULT_PAGE_FAULT, ERROR_NO_FAULT);
  store.store.address = (uint32_t)&data[1];
  submit(NPU_KIND_TILE, &store, sizeof store / 8);
  require(call(CALL_WAIT, 0, 0, 0) == 0 && data[1] == PATTERN, ERROR_NOT_RECOVERED);
}

static void run_job(uint32_t words) {
  const uint32_t start_cycles = call(CALL_BUSY_CYCLES, 0, 0, 0);
  for (uint32_t done = 0; done < words;) {
    const volatile struct npu_command_header* header = (const struct npu_command_header*)NPU_BOARD_USER_DRAM + done;
    const uint32_t size_words = header->size_words;
    submit(header->kind, header + 1, size_words - 1);
    done += size_words;
  }
  call(CALL_REPORT, call(CALL_WAIT, 0, 0, 0), 0, 0);
  call(CALL_REPORT, call(CALL_BUSY_CYCLES, 0, 0, 0) - start_cycles, 0, 0);
}

void application(void) {
  check_protection();
  check_recovery();
  for (;;) {
    call(CALL_REPORT, call(CALL_INTERRUPTS, 0, 0, 0), 0, 0);
    call(CALL_DONE, 0, 0, 0);
    run_job(call(CALL_NEXT_JOB, 0, 0, 0));
  }
}
