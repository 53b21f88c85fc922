#include "device_model/machine/command_ring.h"

#include <algorithm>
#include <utility>

namespace npu {
namespace {

// Long enough to cover a small op, and short enough to leave the core to the engines during a large one.
constexpr std::chrono::microseconds kHostSpin{30};

}  // namespace

uint64_t CommandRing::push(std::span<const uint64_t> words) {
  const uint64_t start = published_.load(std::memory_order_relaxed);
  const uint64_t end = start + words.size();
  if (end > room_until_) {
    // Waiting for half the ring saves a wake-up for each command.
    const uint64_t capacity = words_.size();
    if (end > completed() + capacity) wait(std::min(start, end - capacity / 2));
    room_until_ = completed() + capacity;
  }
  for (size_t index = 0; index < words.size(); ++index) words_[(start + index) & (words_.size() - 1)] = words[index];
  published_.store(end);
  return end;
}

bool CommandRing::wait(uint64_t ticket, std::optional<std::chrono::milliseconds> patience) {
  const auto is_complete = [&] {
    if (completed() >= ticket) return true;
    uint64_t earliest = earliest_awaited_.load();
    while (ticket < earliest && !earliest_awaited_.compare_exchange_weak(earliest, ticket)) {
    }
    return completed() >= ticket;
  };
  return completion_.wait(kHostSpin, is_complete, patience);
}

void CommandRing::complete(uint64_t ticket) {
  completed_.store(ticket);
  if (earliest_awaited_.load() <= ticket) {
    earliest_awaited_.store(UINT64_MAX);  // Those who wait for later tickets wake too, and ask again.
    completion_.notify();
  }
}

void CommandRing::report(const Fault& fault, uint64_t ticket) {
  const std::lock_guard lock(fault_mutex_);
  if (fault_) return;
  fault_ = fault;
  fault_ticket_ = ticket;
}

std::optional<Fault> CommandRing::take_fault(uint64_t ticket) {
  const std::lock_guard lock(fault_mutex_);
  return fault_ticket_ <= ticket ? std::exchange(fault_, std::nullopt) : std::nullopt;
}

}  // namespace npu
