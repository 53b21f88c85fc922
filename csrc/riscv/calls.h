// The traps by which the application reaches the kernel, and through it the NPU and the host.
#pragma once

#include <stdint.h>

enum call {
  CALL_SUBMIT,       // A kind, the payload's address and its words. Gives 0, or 1 if that is refused.
  CALL_WAIT,         // For all commands. Gives 0, or one more than the code of the first fault.
  CALL_BUSY_CYCLES,  // The NPU's.
  CALL_INTERRUPTS,   // How many have been taken.
  CALL_DENIALS,      // How many loads and stores have been denied to the application, and skipped.
  CALL_NEXT_JOB,     // Waits for the host. Gives the job's words.
  CALL_REPORT,       // A number for the host.
  CALL_DONE,         // 0, or an error that stops the firmware.
};

enum error {
  ERROR_NO_DEVICE = 1,
  ERROR_NOT_PROTECTED,
  ERROR_NO_FAULT,
  ERROR_NOT_RECOVERED,
  ERROR_REFUSED,
  ERROR_UNKNOWN_CALL,
  ERROR_TRAP = 0x100,  // Plus its cause.
};

static inline uint32_t call(enum call number, uint32_t first, uint32_t second, uint32_t third) {
  register uint32_t a0 __asm__("a0") = first;
  register uint32_t a1 __asm__("a1") = second;
  register uint32_t a2 __asm__("a2") = third;
  register uint32_t a3 __asm__("a3") = number;
  __asm__ volatile("ecall" : "+r"(a0) : "r"(a1), "r"(a2), "r"(a3) : "memory");
  return a0;
}

void application(void);
