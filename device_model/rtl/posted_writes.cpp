#include "device_model/rtl/posted_writes.h"

#include <algorithm>

namespace npu::rtl {
namespace {

constexpr uint32_t kStoreOpcode = 0x23;
constexpr uint32_t kFenceOpcode = 0x0F;
// In a fence's two sets.
constexpr uint32_t kMemoryWrites = 1;
constexpr uint32_t kDeviceOutput = 4;

}  // namespace

uint32_t PostedWrites::Write::applied_to(uint32_t word) const {
  uint32_t bits = 0;
  for (int byte = 0; byte < 4; ++byte) bits |= (byte_mask >> byte & 1) * 0xFFU << 8 * byte;
  return (word & ~bits) | (value & bits);
}

void PostedWrites::retire(uint32_t instruction) {
  if ((instruction & 0x7F) == kStoreOpcode) ++retired_count_;
  if ((instruction & 0x707F) != kFenceOpcode) return;
  const uint64_t oldest = pending_.empty() ? seen_count_ : pending_.front().number;
  while (!fences_.empty() && fences_.front().stores_before <= oldest) fences_.pop_front();
  fences_.push_back({retired_count_, instruction >> 24 & 15, instruction >> 20 & 15});
}

void PostedWrites::post(const Write& write, uint64_t cycle) {
  pending_.push_back({write, seen_count_++, cycle + random_() % (most_delay_cycles_ + 1)});
}

bool PostedWrites::must_precede(const Pending& earlier, const Pending& later) const {
  const auto set_of = [](const Pending& each) { return each.write.is_for_device ? kDeviceOutput : kMemoryWrites; };
  const auto orders = [&](const Fence& fence) {
    return earlier.number < fence.stores_before && fence.stores_before <= later.number &&
           (fence.predecessors & set_of(earlier)) != 0 && (fence.successors & set_of(later)) != 0;
  };
  return earlier.write.address == later.write.address || (earlier.write.is_for_device && later.write.is_for_device) ||
         std::ranges::any_of(fences_, orders);
}

std::optional<PostedWrites::Write> PostedWrites::take_arrival(uint64_t cycle) {
  for (auto each = pending_.begin(); each != pending_.end(); ++each) {
    const auto holds_it_back = [&](const Pending& earlier) { return must_precede(earlier, *each); };
    if (each->cycle > cycle || std::any_of(pending_.begin(), each, holds_it_back)) continue;
    const Write write = each->write;
    pending_.erase(each);
    return write;
  }
  return std::nullopt;
}

bool PostedWrites::has_device_write() const {
  return std::ranges::any_of(pending_, [](const Pending& each) { return each.write.is_for_device; });
}

uint32_t PostedWrites::forwarded(uint32_t address, uint32_t word) const {
  for (const Pending& each : pending_) {
    if (each.write.address == address) word = each.write.applied_to(word);
  }
  return word;
}

}  // namespace npu::rtl
