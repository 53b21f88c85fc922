// The NPU's driver, for machine mode with interrupts off. It uses queue 0 and window 0, and never waits for a command.
#pragma once

#include <stdbool.h>

#include "npu_bus.h"

#define NPU_RING_LOG2 8
#define NPU_RING_WORDS (1u << NPU_RING_LOG2)

// Finds the device, resets it, and lets its commands reach `window` alone. `ring` must be outside that, and uncached.
// False if there is no device that this driver knows.
bool npu_open(uintptr_t registers, uintptr_t ring, uintptr_t window, uint32_t window_bytes);

// Whether the device has this kind of command, and the ring can hold it.
bool npu_takes(uint32_t kind, uint32_t payload_words);
// Queues a command whose payload is pairs of 32-bit halves. False if the ring has no room yet: an interrupt will
// follow.
bool npu_submit(uint32_t kind, const volatile uint32_t* payload, uint32_t payload_words);

void npu_handle_interrupt(void);
// Whether an interrupt has shown that all commands are complete. Their writes can then be read.
bool npu_is_drained(void);
// 0, or one more than the code of the first fault since the last call. The queue has gone on past it.
uint32_t npu_take_fault(void);

uint32_t npu_busy_cycles(void);
