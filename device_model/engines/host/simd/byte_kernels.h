// Exact products of bytes, and the table that says which kernels a host uses for them. All give the same sums.
// A quad is four neighbouring bytes, which one 32-bit lane multiplies and sums in one step.
#pragma once

#include <array>

#include "device_model/engines/host/host_features.h"
#include "device_model/engines/host/simd/kernels.h"

namespace npu::simd {

// Rows of a left matrix, where they lie. Row r is `quads` quads at starts[s * stride + r], for each segment s in turn.
struct ByteRows {
  int64_t count;
  const uint8_t* const* starts;
  int64_t stride;
  int64_t segments;
  int64_t quads;
};

inline constexpr int64_t kPrefetchColumns = 64;

// Whole panels of the integer_convolution instruction's weights.
struct ByteColumns {
  int64_t count;
  const int8_t* panels;
  const int32_t* zeros;
  const int32_t* totals;
  int32_t left_zero;
  int32_t* out;  // Its rows are `count` apart.
  // Memory from here on is prefetched, advancing by the step for each quad of each strip of kPrefetchColumns.
  const int8_t* ahead;
  int64_t ahead_step_bytes;
};

// How a product without VNNI takes its left bytes. Unsigned quads go singly, or in couples that share 16-bit sums.
// Signed ones are 128 less.
enum class Reading : uint8_t { kCouples, kUnsigned, kSigned };

// Bytes that were too large to stay in the quad at this place of a row.
struct Clipping {
  int32_t place;
  int32_t bytes;
};

// Rows of a left matrix, copied one after another.
struct ClippedBand {
  int64_t rows;
  int64_t depth;
  int64_t quads;
  int32_t* left;
  int64_t stride;  // Each row has room up to a multiple of 16 quads.
  Reading reading;
  // Clipper::clip finds these.
  int32_t* totals;            // Of each row's bytes, as they are read.
  int32_t* clippings_before;  // Each row, and the end.
  Clipping* clippings;        // Room for two for each quad.
};

struct Clipper {
  // Sets the band's reading from a sample of its bytes, which are unsigned once they are xor `flipped_bits`. Returns
  // how long a product should take, in hundredths of its time at the host's peak.
  int64_t (*choose_reading)(ClippedBand& band, uint8_t flipped_bits);
  // Then makes the band ready for any number of products.
  void (*clip)(const ClippedBand& band, uint8_t flipped_bits);
};
Clipper clipper();

// The product for x86 hosts that have no VNNI. It is fastest if most left bytes are near 0, or near 128. It takes no
// notice of the columns' `zeros`.
using ClippedProduct = void (*)(const ClippedBand& band, int64_t row, int64_t rows, const ByteColumns& right);
ClippedProduct clipped_product();

inline constexpr int64_t kCrossedDepthStep = 16;

// Rows of unsigned bytes in 16 bits, with zeros after them up to a multiple of kCrossedDepthStep.
struct WidenedRows {
  int64_t count;
  int64_t quads;
  int16_t* elements;
  int64_t stride;
  int32_t* terms;  // What each row adds to its sums.
};

// Panels of weights in 16 bits: two lanes for each quad of each column.
struct WidenedColumns {
  int32_t* panels;
  int32_t* terms;  // What each column adds to its sums.
};

// The product for x86 hosts that add much faster than they multiply, and for others where many bytes are large. Only
// the AVX2 target has it. It takes no notice of the columns' `zeros`.
struct CrossedProduct {
  // The bytes are taken xor `flipped_bits`.
  void (*widen_rows)(const Tile& bytes, uint8_t flipped_bits, const WidenedRows& out);
  void (*widen_columns)(const ByteColumns& right, int64_t quads, const WidenedColumns& out);
  void (*multiply)(const WidenedRows& left, const WidenedColumns& columns, const ByteColumns& right);
};
CrossedProduct crossed_product();

// out[r][c] = first[c] + the sum over the taps t of the quad starts[t * stride + r][c] times the quad weights[t][c].
// The rows of `weights` and of `out` are `columns` apart, which is a multiple of 16.
inline constexpr int kDepthwiseRows = 4;
struct DepthwiseBlock {
  int64_t rows;  // A multiple of kDepthwiseRows.
  int64_t columns;
  int64_t taps;
  const int32_t* const* starts;
  int64_t stride;
  const int32_t* weights;
  const int32_t* first;
  int32_t* out;
};

// One row of the table.
struct ByteKernels {
  const char* name;
  HostFeature needs;
  bool reads_signed;  // How it takes the left bytes. The right ones are signed.
  // Takes no notice of the columns' `zeros`. Null where clipped_product() or crossed_product() is faster.
  void (*multiply)(const ByteRows& left, const ByteColumns& right);
  void (*depthwise)(const DepthwiseBlock& block);
  // Runs the host's dot product on registers alone, for benchmarks. Returns how many products of bytes that was.
  double (*run_at_peak)(int64_t rounds);
};
// The rows for the SIMD target in force, the fastest first. The last needs no feature.
std::span<const ByteKernels> byte_kernel_table();
// The first of those that the host can run.
const ByteKernels& byte_kernels();

// Makes quads of up to four lines of pixels: byte i of out[p][c] is lines[i][p][c] xor `flipped_bits`. Other bytes, up
// to the next multiple of 16 channels, are unspecified.
using Interleave = void (*)(std::span<const Tile> lines, int64_t pixels, int64_t channels, uint8_t flipped_bits,
                            int32_t* out);
Interleave interleave();

// Pixels whose channels are in groups of 4 or 8.
struct GroupedPixels {
  const uint8_t* first;
  int64_t count;
  int64_t stride;
  int64_t channels;  // The 16 bytes that end with the last must be readable.
  int64_t group_size;
  uint8_t flipped_bits;
  int32_t* out;
  int64_t out_stride;
};
// Each pixel gets a row of `out` for each quad of a group. In row q, each channel has quad q of its own group, xor
// `flipped_bits`. Other quads, up to the next multiple of 16 channels, are unspecified.
using SpreadGroups = void (*)(const GroupedPixels& pixels);
SpreadGroups spread_groups();

// sums[r][c] -= of_rows[r] * of_columns[c], on i32 that wrap. The rows of `sums` have whole panels.
using SubtractOuter = void (*)(int32_t* sums, int64_t rows, int64_t columns, const Tile& of_rows,
                               const int32_t* of_columns);
SubtractOuter subtract_outer();

// The pixels under one window.
struct BytePatch {
  const uint8_t* first;
  int64_t lines;
  int64_t line_stride;
  int64_t pixels;
  int64_t pixel_stride;
  int64_t channels;
  uint8_t flipped_bits;  // Turns a byte into an unsigned one.
};
struct BytePooling {
  void (*greatest)(const BytePatch& patch, uint8_t* out);
  // Of the unsigned bytes, and `first`.
  void (*sum)(const BytePatch& patch, int32_t first, int32_t* out);
};
BytePooling byte_pooling();

}  // namespace npu::simd
