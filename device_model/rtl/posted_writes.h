// The core's writes on their way to DRAM or to a device. Each takes a random time, and one may overtake another unless
// RISC-V's memory model forbids it: they have one address, both are for devices, or a fence between them orders them.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <random>

namespace npu::rtl {

class PostedWrites {
 public:
  struct Write {
    uint32_t address = 0;
    uint32_t value = 0;
    uint32_t byte_mask = 0;
    bool is_for_device = false;

    uint32_t applied_to(uint32_t word) const;
  };

  PostedWrites(int most_delay_cycles, uint32_t seed) : most_delay_cycles_(most_delay_cycles), random_(seed) {}

  // Each instruction that the core retires, in order. A store reaches its bus later, so it is matched by its number.
  void retire(uint32_t instruction);
  // Each write on that bus is either posted, or skipped because it is for the core's own memory.
  void post(const Write& write, uint64_t cycle);
  void skip() { ++seen_count_; }
  // At most one arrives in a cycle.
  std::optional<Write> take_arrival(uint64_t cycle);

  bool is_full() const { return pending_.size() >= kCapacity; }
  bool has_device_write() const;
  // The core sees its own writes at once.
  uint32_t forwarded(uint32_t address, uint32_t word) const;

 private:
  static constexpr size_t kCapacity = 64;

  struct Pending {
    Write write;
    uint64_t number;
    uint64_t cycle;
  };
  struct Fence {
    uint64_t stores_before;
    uint32_t predecessors;
    uint32_t successors;
  };

  bool must_precede(const Pending& earlier, const Pending& later) const;

  int most_delay_cycles_;
  std::mt19937 random_;
  std::deque<Pending> pending_;
  std::deque<Fence> fences_;
  uint64_t retired_count_ = 0;
  uint64_t seen_count_ = 0;
};

}  // namespace npu::rtl
