// The leaf routines that are compiled once for each SIMD target. Each getter answers for the target now in force.
// All targets give the same bits, NaN payloads aside.
#pragma once

#include <span>

#include "device_model/engines/host/prefetch.h"
#include "device_model/isa/operand.h"

namespace npu::simd {

// `op` on f32, or null if the plain routine serves.
TileRoutine f32_routine(VectorOp op);

// The same for the ops between f32 and bool, and for conversions.
TileRoutine mask_routine(VectorOp op);
TileRoutine conversion(DType from, DType to);

// Writes the four words of each of kPhiloxBlocks blocks, from block `counter` on.
inline constexpr int64_t kPhiloxBlocks = 64;
using Philox = void (*)(uint64_t key, uint64_t counter, uint32_t* words);
Philox philox();

// sums[r][c] = the sum over k of left[r][k * left_step] * panel[k][c], on elements of i64 or f64. `panel` and `sums`
// have 16 columns.
inline constexpr int kWideRows = 4;
using MultiplyWide = void (*)(const std::byte* const* left, int64_t left_step, const std::byte* panel, int64_t depth,
                              std::byte* sums);
MultiplyWide multiply_wide(DType dtype);

// Steps on f32 that each take the last one's result, which stays in registers.
struct Link {
  VectorOp op;  // kAdd, kSub, kMul, kDiv, kMax or kMin, with `operand` on the right. Or kConvert, via `through`.
  Tile operand;
  DType through = DType::kF32;
};
struct Chain {
  Tile first;
  std::span<const Link> links;
  Tile out;
  int64_t rows;
  int64_t columns;
  // For results too large to be cached. Other threads see them after finish_bypassing_stores().
  bool bypasses_cache;
};
using RunChain = void (*)(const Chain& chain);
RunChain chain_routine();
void finish_bypassing_stores();

// out[r][c] = source[c][r] for elements of 4 bytes.
using Transpose = void (*)(const float* source, int64_t source_stride, float* out, int64_t out_stride, int64_t rows,
                           int64_t columns);
Transpose transpose();
// The same for elements of 1 or 2 bytes.
using TransposeNarrow = void (*)(const Tile& source, const Tile& out, int64_t rows, int64_t columns);
TransposeNarrow transpose_narrow(int64_t element_bytes);

// In each row, replaces each score s with exp(s - greatest), and gives their sum. `count` is a multiple of 16.
using Exponentiate = void (*)(float* scores, int64_t stride, int64_t rows, int64_t count, float* totals);
Exponentiate exponentiate();
// Multiplies those by `inverse`, which makes them a softmax, and turns its gradient into that of the scores, times
// `scale`.
using ThroughSoftmax = void (*)(float* weights, float* gradient, int64_t count, float inverse, float scale);
ThroughSoftmax through_softmax();

inline constexpr int kStripRows = 6;
inline constexpr int kFewestKeepingRows = 4;

// An elementwise step that is applied to the sums while they are still in registers.
struct OutputStep {
  VectorOp op;         // kAdd or kMul by `data`, kMax or kMin with `bound`, kConvert to `through` and back.
  const float* data;   // At the strip's first row and column.
  int64_t row_stride;  // In elements.
  float bound;         // Never NaN.
  DType through;       // A half type.
};

// Up to kStripRows rows of a product.
struct Strip {
  int rows = 0;
  int64_t columns = 0;
  // Row r of the left matrix is `depth` floats at left[s * kStripRows + r] + left_offset, for each segment s in turn.
  const float* const* left = nullptr;
  int64_t left_offset = 0;
  int64_t segments = 1;
  int64_t depth = 0;
  const void* panels = nullptr;  // Of the type that the kernel is for.
  int64_t panel_stride = 0;      // In elements.
  bool resume = false;           // Whether the sums start from `partial` and not from zero.
  const float* partial = nullptr;
  int64_t partial_stride = 0;
  std::span<const OutputStep> steps;
  float* out = nullptr;
  int64_t out_stride = 0;
  // With panels of a half type and at least kFewestKeepingRows rows, their floats are stored here too, as panels.
  float* kept = nullptr;
  int64_t kept_stride = 0;
  // For PairKernels: one for the left rows of each repeat, and one for the panels.
  int* left_bounds = nullptr;
  int* panel_bound = nullptr;
  // Where the results will be stored in the end, if that is known. Each tile first claims its part.
  ByteRows destination;
  // Panels from here on are prefetched, advancing by the step for every four rows that are multiplied.
  const void* ahead = nullptr;
  int64_t ahead_stride_bytes = 0;
  int64_t ahead_step_bytes = 0;
  // Only for dense products: this many strips of as many rows follow each other, with these floats from a left row to
  // the next.
  int64_t repeats = 1;
  int64_t left_row_step = 0;

  int64_t all_rows() const { return rows * repeats; }
  // Shares the fetching of the panels that lie `distance` elements on between this strip and the next `strips - 1`.
  void prefetch(int64_t distance, int64_t strips, int64_t element_bytes = sizeof(float)) {
    ahead = static_cast<const std::byte*>(panels) + distance * element_bytes;
    ahead_stride_bytes = panel_stride * element_bytes;
    // Four rows have 64 elements, and a step fetches at most one line.
    ahead_step_bytes = strips <= element_bytes ? 64 : quotient(64 * element_bytes + strips - 1, strips);
  }
  int64_t prefetched_bytes() const { return ahead_step_bytes * segments * (depth / 4); }
  void advance_prefetch() { ahead = static_cast<const std::byte*>(ahead) + repeats * prefetched_bytes(); }
};

using MultiplyStrip = void (*)(const Strip& strip);
MultiplyStrip multiply_strip();
// Each segment is one tap: column c takes left[...][c] times that row of the panels. `depth` is unused.
MultiplyStrip depthwise_strip();
// The columns are in groups of `depth`, which is 4 or 8. Each segment is one tap: column c takes its own group's
// floats of left[...] times that many rows of the panels. The left rows have room for whole panels.
MultiplyStrip grouped_strip();

// The two transforms of the winograd instruction, on one tile. Point p is `p * point_stride` floats on, and has room
// for whole panels.
inline constexpr int kTilePoints = 16;
using SpreadTile = void (*)(const float* const* pixels, int64_t channels, float* points, int64_t point_stride);
SpreadTile spread_tile();
// Writes two lines of two pixels. `columns` is a multiple of 16.
using FoldTile = void (*)(const float* points, int64_t point_stride, int64_t columns, float* out, int64_t line_stride);
FoldTile fold_tile();

const char* target_name();

}  // namespace npu::simd
