#include "device_model/machine/bus_machine.h"

#include <cstring>

namespace npu {
namespace {

constexpr uint32_t kGreatestRingLog2 = 15;

}  // namespace

BusMachine::BusMachine(BusMemory memory) : memory_(memory) { reset(); }

void BusMachine::reset() {
  auto fresh = std::make_unique<Machine>(Machine::Options{.queue_count = bus::kResetQueues,
                                                          .ring_words = 1 << kGreatestRingLog2,
                                                          .kinds = bus::kResetFeatures,
                                                          .has_own_thread = false});
  if (machine_) fresh->tile_unit().sram = std::move(machine_->tile_unit().sram);
  for (int queue = 0; queue < bus::kResetQueues; ++queue) fresh->queue(queue);
  machine_ = std::move(fresh);
  state_ = {};
}

uint32_t BusMachine::read(uint32_t offset) {
  using namespace bus;
  if (const uint32_t queue = (offset - kQueuesAt) / kQueuePitch; queue < kResetQueues) {
    return read_queue(static_cast<int>(queue), offset % kQueuePitch);
  }
  if (const uint32_t index = (offset - kWindowsAt) / kWindowPitch; index < kResetWindows) {
    const auto [base, size_bytes, writable] = state_.windows[index];
    offset %= kWindowPitch;
    return offset == kWindowBase ? base : offset == kWindowSize ? size_bytes : offset == kWindowWritable ? writable : 0;
  }
  const std::pair<uint32_t, uint32_t> values[]{{kRegId, kResetId},
                                               {kRegVersion, kResetVersion},
                                               {kRegFeatures, kResetFeatures},
                                               {kRegTileWords, kResetTileWords},
                                               {kRegSramBytes, kResetSramBytes},
                                               {kRegQueues, kResetQueues},
                                               {kRegWindows, kResetWindows},
                                               {kRegControl, state_.control},
                                               {kRegIrqStatus, state_.irq_status},
                                               {kRegIrqEnable, state_.irq_enable},
                                               {kRegWatchdog, machine_->tile_unit().watchdog_blocks},
                                               {kRegFaultCount, machine_->fault_count()}};
  const auto* found = std::ranges::find(values, offset, &std::pair<uint32_t, uint32_t>::first);
  return found != std::end(values) ? found->second : 0;
}

uint32_t BusMachine::read_queue(int queue, uint32_t offset) const {
  const Ring& ring = state_.rings[queue];
  switch (offset) {
    case bus::kQueueRing:
      return ring.address;
    case bus::kQueueRingLog2:
      return ring.log2;
    case bus::kQueueDoorbell:
      return machine_->find_queue(queue)->published();
    case bus::kQueueCompleted:
      return ring.completed;
    case bus::kQueueFault:
      return ring.fault;
    case bus::kQueueFaultTicket:
      return ring.fault_ticket;
    default:
      return 0;
  }
}

void BusMachine::write(uint32_t offset, uint32_t value) {
  using namespace bus;
  if (const uint32_t queue = (offset - kQueuesAt) / kQueuePitch; queue < kResetQueues) {
    write_queue(static_cast<int>(queue), offset % kQueuePitch, value);
  } else if (const uint32_t index = (offset - kWindowsAt) / kWindowPitch; index < kResetWindows) {
    write_window(state_.windows[index], offset % kWindowPitch, value);
  } else if (offset == kRegControl) {
    state_.control = value & kControlEnable;
    if (state_.control == 0) state_.turn = 0;
    if ((value & kControlReset) != 0) reset();
  } else if (offset == kRegIrqStatus) {
    state_.irq_status &= ~value;
  } else if (offset == kRegIrqEnable) {
    state_.irq_enable = value & (2 * kIrqRefused - 1);
  } else if (offset == kRegWatchdog) {
    machine_->tile_unit().watchdog_blocks = value;
  }
}

void BusMachine::write_queue(int queue, uint32_t offset, uint32_t value) {
  Ring& ring = state_.rings[queue];
  if (offset == bus::kQueueRing) ring.address = value & ~7U;
  if (offset == bus::kQueueRingLog2) ring.log2 = value & kGreatestRingLog2;
  if (offset == bus::kQueueDoorbell) publish(queue, value);
  if (offset == bus::kQueueFault) ring.fault = ring.fault_ticket = 0;
}

void BusMachine::write_window(Window& window, uint32_t offset, uint32_t value) {
  if (offset == bus::kWindowBase) window.base = value;
  if (offset == bus::kWindowSize) window.size_bytes = value;
  if (offset == bus::kWindowWritable) window.writable = value & 1;
  std::vector<AddressSpace::Window> open;
  for (const auto [base, size_bytes, writable] : state_.windows) {
    // One that is half set may be anywhere.
    const bool has_memory = base >= memory_.base && uint64_t{base - memory_.base} + size_bytes <= memory_.bytes.size();
    if (size_bytes > 0 && has_memory) open.push_back({base, memory_.at(base, size_bytes), writable != 0});
  }
  machine_->memory().set_windows(std::move(open));
}

// The machine has a ring of its own, so it takes the words now.
void BusMachine::publish(int queue, uint32_t ticket) {
  const Ring& ring = state_.rings[queue];
  const uint64_t start = machine_->queue(queue).published();
  const uint64_t count = ticket - static_cast<uint32_t>(start);
  const uint64_t capacity = uint64_t{1} << ring.log2;
  if (start + count - ring.completed > capacity) {
    state_.irq_status |= bus::kIrqRefused;
    return;
  }
  std::vector<uint64_t> words(count);
  for (uint64_t index = 0; index < count; ++index) {
    std::memcpy(&words[index], memory_.at(ring.address + 8 * ((start + index) % capacity), 8).data(), 8);
  }
  machine_->submit_words(queue, words);
}

void BusMachine::tick() {
  if (state_.control == 0) return;
  run_next(state_.turn);
  state_.turn = (state_.turn + 1) % static_cast<int>(bus::kResetQueues);
}

void BusMachine::run_next(int queue) {
  const uint64_t faults_before = machine_->fault_count();
  if (!machine_->run_one(queue)) return;
  if (machine_->fault_count() != faults_before) state_.irq_status |= bus::kIrqFault;
  for (int index = 0; index < bus::kResetQueues; ++index) {
    CommandRing& own = machine_->queue(index);
    Ring& ring = state_.rings[index];
    if (own.completed() == ring.completed) continue;
    ring.completed = own.completed();
    if (ring.completed == own.published()) state_.irq_status |= bus::kIrqDrained << index;
    const std::optional<FaultPlace> place = own.peek_fault();
    const std::optional<Fault> fault = own.take_fault(ring.completed);
    if (!fault || ring.fault != 0) continue;
    ring.fault = static_cast<uint32_t>(fault->kind()) + 1;
    ring.fault_ticket = place->ticket;
  }
}

}  // namespace npu
