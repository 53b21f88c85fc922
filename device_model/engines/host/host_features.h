// The host's instructions for products that Highway's targets do not tell apart.
#pragma once

#include <cstdint>

namespace npu {

enum class HostFeature : uint8_t {
  kNone,           // What every host has.
  kBytePairs,      // x86's multiplications that add neighbouring products.
  kOneMultiplier,  // One unit for those beside three that add: AMD's Zen 1 and 2, or any x86 under OnlyHostFeature.
  kAvx512Vnni,     // Also on vectors of 256 bits.
  kAvxVnni,
  kAvx512Bf16,     // Only where it is faster than two multiply-adds.
  kEmulatedPairs,  // The same in software. No host has it but under OnlyHostFeature.
  kArmDot,
  kArmI8mm,
  kWideSve,  // With vectors longer than NEON's.
};

bool host_has(HostFeature feature);

// For tests: while one of these lives, routines are prepared as if the host had no other feature.
class OnlyHostFeature {
 public:
  explicit OnlyHostFeature(HostFeature feature);
  ~OnlyHostFeature();
  OnlyHostFeature(const OnlyHostFeature&) = delete;
  OnlyHostFeature& operator=(const OnlyHostFeature&) = delete;

 private:
  uint32_t allowed_before_;
};

}  // namespace npu
