// How weights in blocks lie in memory. docs/reference/block-formats.md describes the same for readers of files.
#pragma once

#include "device_model/isa/operand.h"

namespace npu::isa {

// A block holds `depth` weights of each of a panel's 16 columns: first their scales, and then their codes.
struct BlockLayout {
  enum class Scales : uint8_t {
    kHalves,     // A float16 scale, and with offsets a float16 offset.
    kExponents,  // A power of two. The codes are E2M1 floats.
    kBytes,      // Those halves, and for each group a byte that multiplies each.
    kNibbles,    // The same, with both multipliers in one byte.
  };

  // The codes of this many weights of each column are interleaved. They are eight quads, each of four weights.
  static constexpr int kRunDepth = 32;
  static constexpr int kQuadBytes = 4 * kPanelColumns;

  int bits;
  int zero;  // What is stored is the code plus this.
  int depth;
  int group;  // The weights that share a scale and an offset.
  Scales scales;
  bool has_offsets;

  constexpr int halves_bytes() const { return static_cast<int>(kPanelColumns) * (has_offsets ? 4 : 2); }
  constexpr int group_bytes() const {
    return static_cast<int>(kPanelColumns) * (scales == Scales::kBytes && has_offsets ? 2 : 1);
  }
  constexpr int scales_bytes() const {
    if (scales == Scales::kExponents) return kPanelColumns;
    return halves_bytes() + (scales == Scales::kHalves ? 0 : depth / group * group_bytes());
  }
  constexpr int run_bytes() const { return bits * kQuadBytes; }
  constexpr int size_bytes() const { return scales_bytes() + depth / kRunDepth * run_bytes(); }
  // A code's low bits are one plane, and any others a second.
  constexpr int low_bits() const { return bits == 8 ? 8 : bits >= 4 ? 4 : 2; }
};

constexpr BlockLayout layout_of(BlockFormat format) {
  using enum BlockFormat;
  using enum BlockLayout::Scales;
  switch (format) {
    case kQ80:
      return {8, 128, 32, 32, kHalves, false};
    case kQ40:
      return {4, 8, 32, 32, kHalves, false};
    case kQ41:
      return {4, 0, 32, 32, kHalves, true};
    case kQ50:
      return {5, 16, 32, 32, kHalves, false};
    case kQ51:
      return {5, 0, 32, 32, kHalves, true};
    case kQ2K:
      return {2, 0, 256, 16, kNibbles, true};
    case kQ3K:
      return {3, 4, 256, 16, kBytes, false};
    case kQ4K:
      return {4, 0, 256, 32, kBytes, true};
    case kQ5K:
      return {5, 0, 256, 32, kBytes, true};
    case kQ6K:
      return {6, 32, 256, 16, kBytes, false};
    case kMxfp4:
      break;
  }
  return {4, 12, 32, 32, kExponents, false};
}

}  // namespace npu::isa
