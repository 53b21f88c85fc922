// Commands for the comparison of the model and the RTL. Most are sound, and the others break one rule each.
#pragma once

#include <map>
#include <random>
#include <string>
#include <vector>

#include "device_model/abi/command.h"

namespace npu::rtl {

// The memory of a sequence. The rings come first, outside every window.
inline constexpr uint32_t kBase = 0x80000000;
inline constexpr uint32_t kRingPitch = 1024;
inline constexpr uint32_t kData = kBase + 2051;  // A window with a half for each queue.
inline constexpr uint32_t kHalfBytes = 1024;
inline constexpr uint32_t kConstants = kData + 2 * kHalfBytes;  // A read-only window, right behind it.
inline constexpr uint32_t kConstantBytes = 1024;
inline constexpr uint32_t kSramCopy = kBase + 6144;  // A window through which SRAM is filled and read.
inline constexpr uint32_t kZoneBytes = 2304;         // Of SRAM, for each queue.
inline constexpr uint32_t kFiguresInZone = 896;      // Where a zone has scales and biases, in 128 bytes.
inline constexpr uint32_t kMemoryBytes = 6144 + 2 * kZoneBytes;

using Counts = std::map<std::string, int64_t>;

struct RandomCommand {
  CommandKind kind = CommandKind::kBarrier;
  std::vector<uint64_t> payload;
  bool is_shared = false;  // It may touch what is the other queue's.
};

class RandomCommands {
 public:
  RandomCommands(uint32_t seed, Counts& counts);

  // Both ends are included.
  uint32_t between(uint32_t least, uint32_t most) { return least + random_() % (most - least + 1); }
  bool one_in(uint32_t count) { return random_() % count == 0; }
  uint64_t word() { return random_(); }
  // Usually one that suits a scale, and otherwise an edge of the format or any bits.
  float figure();

  // The two zones start here, and may wrap around the end of SRAM.
  uint16_t sram_start() const { return sram_start_; }
  // Of at most 27 words.
  RandomCommand next(int queue);

 private:
  uint32_t place(uint32_t size_bytes, bool is_read);
  uint64_t stray(uint32_t size_bytes);
  Transfer transfer(uint32_t first, uint32_t room_bytes, bool is_load);
  ArrayPass pass();
  void spoil(TileCommand& tile);
  RandomCommand tile();

  std::mt19937_64 random_;
  Counts& counts_;
  uint16_t sram_start_;
  uint32_t half_ = 0;
  uint32_t zone_ = 0;
};

}  // namespace npu::rtl
