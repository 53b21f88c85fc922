// An NPU as a processor sees it: the registers of docs/reference/bus.md, and an interrupt line. The C++ machine and the
// RTL are both one. Each reaches the same memory as the processor, and neither is thread-safe.
#pragma once

#include <cstddef>
#include <span>

#include "device_model/abi/command.h"

namespace npu {

struct BusMemory {
  uint32_t base = 0;
  std::span<std::byte> bytes;

  // Throws std::out_of_range. A ring or a window must not be put where there is no memory.
  std::span<std::byte> at(uint64_t address, uint64_t size_bytes) const {
    if (address < base || address - base > bytes.size() || size_bytes > bytes.size() - (address - base)) {
      throw std::out_of_range("the bus has no memory at address " + std::to_string(address));
    }
    return bytes.subspan(address - base, size_bytes);
  }
};

class BusDevice {
 public:
  virtual ~BusDevice() = default;

  virtual uint32_t read(uint32_t offset) = 0;
  virtual void write(uint32_t offset, uint32_t value) = 0;
  virtual bool interrupts() const = 0;
  // Lets one cycle pass.
  virtual void tick() = 0;
};

}  // namespace npu
