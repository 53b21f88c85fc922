// The leaf routines of quantised arithmetic. As in kernels.h, all targets give the same bits.
#pragma once

#include "device_model/engines/simd/kernels.h"

namespace npu::simd {

// From f32 to bytes, and from bytes or i32 to f32. Null for others.
TileRoutine integer_conversion(DType from, DType to);

// Up to kStripRows rows of an integer product. A quad is four bytes that are neighbours along the summed axis.
struct ByteStrip {
  int rows = 0;
  int64_t columns = 0;  // Whole panels.
  int64_t quads = 0;
  // Working memory of 2 * kStripRows rows, of which the first hold the left matrix, with each byte xor `flip`. They
  // are filled with `flip` up to a multiple of 16 quads.
  int32_t* left = nullptr;
  int64_t left_stride = 0;
  uint8_t flip = 0;
  int32_t left_zero = 0;
  int32_t* spare_quads = nullptr;  // Working memory for `quads` + 16 numbers.
  const int8_t* panels = nullptr;
  const int32_t* zeros = nullptr;
  const int32_t* totals = nullptr;
  int32_t* out = nullptr;  // Its rows are `columns` apart.
  // Memory from here on is prefetched, advancing by the step for each quad of each tile.
  const int8_t* ahead = nullptr;
  int64_t ahead_step_bytes = 0;
};
using MultiplyBytes = void (*)(const ByteStrip& strip);
// `is_signed` says how to read the left bytes. The routine is fastest if most are near 0.
MultiplyBytes multiply_bytes(bool is_signed);

// Some rows of one panel of the scaled_matmul instruction's weights.
struct CodedPanel {
  const uint8_t* codes;
  int64_t rows;
  int64_t first_group_rows;  // What is left of the group that the first row is in.
  int64_t group_rows;
  const float* scales;
  int64_t scale_stride;
  const float* zeros;
  int64_t zero_stride;
  float* out;
  int64_t ahead_bytes;   // The codes this far on are prefetched,
  int64_t scales_ahead;  // and the scales this many elements on.
};
using ExpandCodes = void (*)(const CodedPanel& panel);
ExpandCodes expand_codes(bool has_nibbles);

}  // namespace npu::simd
