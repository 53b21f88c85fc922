#include "driver.h"

// About 2^27 cycles, which no pass of a tile that fits in SRAM comes near.
#define WATCHDOG_BLOCKS (1u << 24)

static struct {
  volatile uint32_t* registers;
  volatile uint32_t* ring;
  uint32_t features;
  uint32_t published;
  uint32_t completed;
} npu;

static uint32_t get(uint32_t offset) { return npu.registers[offset / 4]; }
static void set(uint32_t offset, uint32_t value) { npu.registers[offset / 4] = value; }

bool npu_open(uintptr_t registers, uintptr_t ring, uintptr_t window, uint32_t window_bytes) {
  npu.registers = (volatile uint32_t*)registers;
  npu.ring = (volatile uint32_t*)ring;
  if (get(NPU_REG_ID) != NPU_RESET_ID || get(NPU_REG_VERSION) != NPU_RESET_VERSION) return false;
  npu.features = get(NPU_REG_FEATURES);
  // A device with a shorter tile than ours would refuse the fields that it does not know.
  if (get(NPU_REG_TILE_WORDS) < sizeof(struct npu_tile_command) / 8) npu.features &= ~(1u << NPU_KIND_TILE);

  set(NPU_REG_CONTROL, NPU_CONTROL_RESET);
  while (get(NPU_REG_STATUS) & NPU_STATUS_BUSY) {
  }
  __asm__ volatile("fence i, rw" ::: "memory");
  npu.published = npu.completed = 0;
  set(NPU_QUEUES_AT + NPU_QUEUE_RING, ring);
  set(NPU_QUEUES_AT + NPU_QUEUE_RING_LOG2, NPU_RING_LOG2);
  set(NPU_WINDOWS_AT + NPU_WINDOW_BASE, window);
  set(NPU_WINDOWS_AT + NPU_WINDOW_SIZE, window_bytes);
  set(NPU_WINDOWS_AT + NPU_WINDOW_WRITABLE, 1);
  set(NPU_REG_WATCHDOG, WATCHDOG_BLOCKS);
  set(NPU_REG_IRQ_ENABLE, NPU_IRQ_DRAINED | NPU_IRQ_FAULT);
  set(NPU_REG_CONTROL, NPU_CONTROL_ENABLE);
  return true;
}

// Only after this may the core read what those commands wrote, or overwrite what they read.
static void read_completed(void) {
  npu.completed = get(NPU_QUEUES_AT + NPU_QUEUE_COMPLETED);
  __asm__ volatile("fence i, rw" ::: "memory");
}

static bool has_room(uint32_t words) { return npu.published + words - npu.completed <= NPU_RING_WORDS; }

bool npu_takes(uint32_t kind, uint32_t payload_words) {
  return kind < 32 && (npu.features >> kind & 1) && payload_words < NPU_RING_WORDS;
}

bool npu_submit(uint32_t kind, const volatile uint32_t* payload, uint32_t payload_words) {
  const union {
    struct npu_command_header fields;
    uint32_t halves[2];
  } header = {{.size_words = 1 + payload_words, .version = NPU_RESET_VERSION, .kind = kind}};
  if (!has_room(header.fields.size_words)) read_completed();
  if (!has_room(header.fields.size_words)) return false;

  volatile uint32_t* const ring = npu.ring;
  uint32_t position = npu.published;
  ring[2 * (position % NPU_RING_WORDS)] = header.halves[0];
  ring[2 * (position % NPU_RING_WORDS) + 1] = header.halves[1];
  for (const volatile uint32_t* end = payload + 2 * payload_words; payload != end; payload += 2) {
    volatile uint32_t* const word = ring + 2 * (++position % NPU_RING_WORDS);
    word[0] = payload[0];
    word[1] = payload[1];
  }
  npu.published = position + 1;
  // The command and its data must be in memory before the device hears of it, and what it overwrites must have been
  // read.
  __asm__ volatile("fence rw, o" ::: "memory");
  set(NPU_QUEUES_AT + NPU_QUEUE_DOORBELL, npu.published);
  return true;
}

// Clearing comes first, so that a command which completes meanwhile raises the line again.
void npu_handle_interrupt(void) {
  set(NPU_REG_IRQ_STATUS, get(NPU_REG_IRQ_STATUS));
  read_completed();
}

bool npu_is_drained(void) { return npu.completed == npu.published; }

uint32_t npu_take_fault(void) {
  const uint32_t fault = get(NPU_QUEUES_AT + NPU_QUEUE_FAULT);
  if (fault != 0) set(NPU_QUEUES_AT + NPU_QUEUE_FAULT, 0);
  return fault;
}

uint32_t npu_busy_cycles(void) { return get(NPU_REG_BUSY_CYCLES); }
