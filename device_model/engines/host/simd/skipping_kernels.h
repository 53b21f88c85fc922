// The kernels of a product that leaves out the steps whose left factor is zero.
#pragma once

#include <cstdint>

namespace npu::simd {

inline constexpr int64_t kStretchDepth = 64;

// Up to kStretchDepth floats of one left row.
struct Stretch {
  const float* values;
  uint64_t taken;  // A bit for each step that is multiplied.
};

// The `taken` of a stretch that skips nothing. `depth` is at least 1.
constexpr uint64_t every_step(int64_t depth) { return ~uint64_t{0} >> (kStretchDepth - depth); }

// One stretch of each of `rows` rows, by whole panels. Those stay in L1, since each row reads them again.
struct SkippingTile {
  const Stretch* stretches = nullptr;
  int64_t rows = 0;
  bool takes_all_of_first_row = false;
  int64_t depth = 0;
  const float* panels = nullptr;
  int64_t panel_count = 0;
  int64_t panel_stride = 0;
  bool resume = false;  // Whether the sums go on from what they hold, and not from zero.
  bool is_last = false;
  float* sums = nullptr;  // With no gap between rows.
  // Each row prefetches its share of these many lines of each of the panels that are next.
  const void* ahead = nullptr;
  int64_t ahead_stride_bytes = 0;
  int64_t ahead_lines = 0;
  int64_t ahead_lines_per_row = 0;
};

struct SkippingKernels {
  int64_t most_panels;  // That the registers hold a row of.
  // Sets `taken` to the steps that are not zero.
  void (*mark)(Stretch* stretches, int64_t count, int64_t depth);
  // With `is_last`, gives whether a sum is a negative zero. Two stretches past the tile's are read, to prefetch.
  bool (*multiply)(const SkippingTile& tile);
};

// For the SIMD target now in force. Null if that has no fused multiply-add.
const SkippingKernels* skipping_kernels();

}  // namespace npu::simd
