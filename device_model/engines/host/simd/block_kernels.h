// The routines of weights in blocks. Every row of their table gives the same bits.
#pragma once

#include <span>

#include "device_model/engines/host/host_features.h"
#include "device_model/isa/block_formats.h"

namespace npu::simd {

// A group of a row of the left matrix, rounded.
template <int Size>
struct RoundedGroup {
  int8_t bytes[Size];
  float step;
  union {
    int32_t start;  // Without offsets: what takes the format's zero out of the sum.
    float total;    // With them: the step times the sum of the bytes.
  };
};
constexpr int64_t rounded_group_bytes(const isa::BlockLayout& layout) { return layout.group + 8; }

// Many rows are multiplied in strips of this many, whose groups alternate in memory.
inline constexpr int kBlockStripRows = 6;
// And by this many columns, whose weights have been expanded to bytes and floats.
inline constexpr int kExpandedColumns = 32;
constexpr int64_t expanded_group_bytes(const isa::BlockLayout& layout) { return (layout.group + 8) * kExpandedColumns; }

struct BlockPanels {
  const std::byte* first;
  int64_t stride_bytes;
  int64_t count;
  int64_t blocks;          // In each.
  int64_t next_bytes = 0;  // How far on are the panels that this thread is likely to take after these.
};

struct BlockRoutines {
  // Rounds `groups` groups of a row, and writes each `stride_bytes` after the last.
  void (*round_row)(const float* row, int64_t groups, std::byte* rounded, int64_t stride_bytes);
  // One row, whose groups are side by side. It writes 16 sums for each panel. The panels are read in step, since a
  // core reads several streams of memory faster than one.
  void (*multiply_row)(const std::byte* rounded, const BlockPanels& panels, float* sums);
  // Of one or two panels.
  void (*expand)(const BlockPanels& panels, std::byte* expanded);
  // Adds to the sums of a strip, which start from zero unless it `resumes`.
  void (*multiply_strip)(const std::byte* rounded, const std::byte* expanded, int64_t groups, float* sums,
                         int64_t sums_stride, bool resumes);
};

struct BlockKernels {
  const char* name;
  HostFeature needs;
  BlockRoutines (*routines)(BlockFormat format);
};

// The fastest first. The last needs nothing.
std::span<const BlockKernels> block_kernel_table();
BlockRoutines block_routines(BlockFormat format);

// The weights of one column of a panel.
using DecodeColumn = void (*)(const std::byte* panel, int64_t blocks, int64_t column, float* weights);
DecodeColumn decode_column(BlockFormat format);

}  // namespace npu::simd
