#pragma once

#include <atomic>
#include <mutex>
#include <span>
#include <vector>

#include "device_model/isa/operand.h"
#include "device_model/machine/host_heap.h"
#include "device_model/machine/slot_table.h"

namespace npu {

// Device memory. An address is a region number and an offset, with bits set that no host pointer has, so the host
// faults if it dereferences one and running off the end of a region never reaches another.
// One thread at a time may map and unmap. A region may be unmapped only when no queued command uses it.
class AddressSpace {
 public:
  static constexpr int kOffsetBits = 36;
  static constexpr int64_t kMaxRegionBytes = int64_t{1} << kOffsetBits;

  // Both give 0 if the host has no memory or the region would be too large.
  uint64_t map(int64_t size_bytes);
  uint64_t import(std::span<std::byte> host_memory, isa::Access access);
  void unmap(uint64_t address);
  // Unmaps the end of a region that map() made. `size_bytes`, which remain, are a multiple of 64.
  void shrink(uint64_t address, int64_t size_bytes);

  // Whether it is in a region that map() made.
  bool owns(uint64_t address) const;
  // For using such regions between commands. The count grows before one is unmapped or shrunk, which then waits for
  // the pin.
  uint64_t release_count() const { return release_count_.load(); }
  std::unique_lock<std::mutex> pin() const { return std::unique_lock(pin_); }

  // Memory at an address of the bus, which is no region's.
  struct Window {
    uint64_t address;
    std::span<std::byte> memory;
    bool is_writable;
  };
  void set_windows(std::vector<Window> windows) { windows_ = std::move(windows); }

  // Throws Fault unless the range lies in one region or window that allows `access`.
  std::byte* translate(uint64_t address, uint64_t size_bytes, isa::Access access) const;

  // Dense and small, for tables beside this one. Meaningless for a stray address.
  static uint32_t region_of(uint64_t address) {
    return ((address >> kOffsetBits) & kLowRegionMask) | ((address >> 56) & 31) << kLowRegionBits;
  }

 private:
  // Bit 62 makes the address non-canonical on x86, and bit 55 makes it a kernel address on Arm.
  static constexpr uint64_t kMarker = uint64_t{1} << 62 | uint64_t{1} << 55;
  static constexpr int kLowRegionBits = 55 - kOffsetBits;
  static constexpr uint64_t kLowRegionMask = (uint64_t{1} << kLowRegionBits) - 1;

  struct Region {
    std::span<std::byte> memory;
    bool owned;
    bool writable;
  };

  static uint64_t address_of(uint64_t region) {
    return kMarker | (region & kLowRegionMask) << kOffsetBits | (region >> kLowRegionBits) << 56;
  }
  uint64_t add(Region region);
  void await_pin();

  HostHeap heap_;
  SlotTable<Region> regions_;
  std::vector<Window> windows_;
  std::atomic<uint64_t> release_count_ = 0;
  mutable std::mutex pin_;
};

}  // namespace npu
