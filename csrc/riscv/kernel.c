// Machine mode. It owns the NPU's registers and its ring, and gives the application only its own code and data.
#include "calls.h"
#include "driver.h"

_Static_assert(NPU_BOARD_USER_CODE == 0x40000 && NPU_BOARD_CODE_BYTES == 0x10000, "link.ld has these");

#define READ_CSR(name, value) __asm__ volatile("csrr %0, " #name : "=r"(value))
#define WRITE_CSR(name, value) __asm__ volatile("csrw " #name ", %0" : : "r"(value))
#define BOARD(address) (*(volatile uint32_t*)(address))

#define CAUSE_LOAD_DENIED 13
#define CAUSE_STORE_DENIED 15
#define CAUSE_USER_CALL 8
#define CAUSE_EXTERNAL_INTERRUPT 0x8000000Bu
#define MSTATUS_USER_WITH_INTERRUPTS 0x80
#define MIE_EXTERNAL 0x800
#define SATP_SV32 0x80000000u
#define PAGE_BYTES 0x1000u
#define MEGAPAGE_BYTES 0x400000u
#define PAGE_TABLE 0x01
#define PAGE_USER_DATA 0xD7  // Valid, readable, writable, for user mode, accessed and dirty.
#define PAGE_EXECUTABLE 0x08

struct frame {
  uint32_t first, second, third, number;
};

static uint32_t interrupts;
static uint32_t denials;

static void end_job(uint32_t error) {
  __asm__ volatile("fence w, o" ::: "memory");
  BOARD(NPU_BOARD_DONE) = error;
  if (error == 0) return;
  for (;;) __asm__ volatile("wfi");
}

static uint32_t page_entry(uint32_t address, uint32_t flags) { return address / PAGE_BYTES << 10 | flags; }

// Each of its virtual addresses equals the physical one, so its commands need no translation. Machine mode has no map.
static void map_application(void) {
  static _Alignas(PAGE_BYTES) uint32_t megapages[1024], first_pages[1024];
  megapages[0] = page_entry((uint32_t)first_pages, PAGE_TABLE);
  for (uint32_t at = NPU_BOARD_USER_CODE; at < NPU_BOARD_USER_CODE + NPU_BOARD_CODE_BYTES; at += PAGE_BYTES) {
    first_pages[at / PAGE_BYTES] = page_entry(at, PAGE_USER_DATA | PAGE_EXECUTABLE);
  }
  for (uint32_t at = NPU_BOARD_USER_DRAM; at < NPU_BOARD_USER_DRAM + NPU_BOARD_USER_DRAM_BYTES; at += MEGAPAGE_BYTES) {
    megapages[at / MEGAPAGE_BYTES] = page_entry(at, PAGE_USER_DATA);
  }
  WRITE_CSR(satp, SATP_SV32 | (uint32_t)megapages / PAGE_BYTES);
  __asm__ volatile("sfence.vma" ::: "memory");
}

void start_kernel(void) {
  if (!npu_open(NPU_BOARD_NPU, NPU_BOARD_DRAM, NPU_BOARD_USER_DRAM, NPU_BOARD_USER_DRAM_BYTES))
    end_job(ERROR_NO_DEVICE);
  map_application();
  WRITE_CSR(0xBC0, 1);  // VexRiscv's mask of its interrupt lines.
  WRITE_CSR(mie, MIE_EXTERNAL);
  WRITE_CSR(mstatus, MSTATUS_USER_WITH_INTERRUPTS);
  WRITE_CSR(mepc, application);
}

static bool is_within(uint32_t address, uint32_t size_bytes, uint32_t start, uint32_t room_bytes) {
  return address - start <= room_bytes && size_bytes <= room_bytes - (address - start);
}

// Otherwise the application could have the kernel read its own memory, or a register, into a command.
static bool is_the_applications(uint32_t address, uint32_t size_bytes) {
  return address % 4 == 0 && (is_within(address, size_bytes, NPU_BOARD_USER_CODE, NPU_BOARD_CODE_BYTES) ||
                              is_within(address, size_bytes, NPU_BOARD_USER_DRAM, NPU_BOARD_USER_DRAM_BYTES));
}

// False if it must wait for the NPU.
static bool serve(struct frame* frame) {
  switch (frame->number) {
    case CALL_SUBMIT: {
      const bool is_allowed =
          npu_takes(frame->first, frame->third) && is_the_applications(frame->second, 8 * frame->third);
      if (is_allowed && !npu_submit(frame->first, (const uint32_t*)frame->second, frame->third)) return false;
      frame->first = !is_allowed;
      break;
    }
    case CALL_WAIT:
      if (!npu_is_drained()) return false;
      frame->first = npu_take_fault();
      break;
    case CALL_BUSY_CYCLES:
      frame->first = npu_busy_cycles();
      break;
    case CALL_INTERRUPTS:
      frame->first = interrupts;
      break;
    case CALL_DENIALS:
      frame->first = denials;
      break;
    case CALL_NEXT_JOB:
      while ((frame->first = BOARD(NPU_BOARD_JOB)) == 0) {
      }
      __asm__ volatile("fence i, r" ::: "memory");
      break;
    case CALL_REPORT:
      BOARD(NPU_BOARD_REPORT) = frame->first;
      break;
    case CALL_DONE:
      end_job(frame->first);
      break;
    default:
      end_job(ERROR_UNKNOWN_CALL);
  }
  return true;
}

// Traps never nest. A call that must wait sleeps until an interrupt is pending, and returns to its own `ecall`. The
// core takes the interrupt there, and then the call is made again.
void handle_trap(struct frame* frame) {
  uint32_t cause, place;
  READ_CSR(mcause, cause);
  READ_CSR(mepc, place);
  if (cause == CAUSE_EXTERNAL_INTERRUPT) {
    ++interrupts;
    npu_handle_interrupt();
  } else if (cause == CAUSE_LOAD_DENIED || cause == CAUSE_STORE_DENIED) {
    ++denials;
    WRITE_CSR(mepc, place + 4);
  } else if (cause != CAUSE_USER_CALL) {
    end_job(ERROR_TRAP + cause);
  } else if (serve(frame)) {
    WRITE_CSR(mepc, place + 4);
  } else {
    __asm__ volatile("wfi");
  }
}
