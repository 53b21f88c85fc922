// What a command costs. The driver keeps these, and needs to know nothing of how they come about.
#pragma once

#include <array>
#include <cstdint>

namespace npu::timing {

// What streams compete for.
enum Resource : uint8_t { kDram, kMatrix, kVector, kHostLink };
using ByResource = std::array<double, 4>;

struct Cost {
  double seconds = 0;
  ByResource busy_seconds{};
  double dram_bytes = 0;
  double dynamic_joules = 0;
};

}  // namespace npu::timing
