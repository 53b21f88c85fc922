// What a tile command does: the reference for the RTL's DMA engine and array. See docs/reference/queue-abi.md.
#pragma once

#include <vector>

#include "device_model/abi/command.h"
#include "device_model/machine/address_space.h"

namespace npu {

class TileUnit {
 public:
  // Throws Fault. Only the watchdog's comes after anything has been written.
  void run(std::span<const uint64_t> payload, const AddressSpace& memory);

  uint32_t watchdog_blocks = 0;
  std::vector<std::byte> sram;  // Empty until the first command.

 private:
  void multiply(const ArrayPass& pass);
  uint32_t product(const ArrayPass& pass, uint32_t pixel, uint32_t column) const;
  void finish(const ArrayPass& pass, uint32_t pixel, uint32_t column, uint32_t sum);
  // A pass's addresses wrap around.
  uint32_t read(uint32_t address, int size_bytes) const;
  void write(uint32_t address, int size_bytes, uint32_t value);
};

}  // namespace npu
