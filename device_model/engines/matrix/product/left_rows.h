// The left matrix of a product, as pointers into the operand that holds it. Nothing is copied.
#pragma once

#include "device_model/engines/engine.h"
#include "device_model/engines/host/simd/pair_kernels.h"

namespace npu {

// A stretch of the summed axis: the channels [channel, channel + channels) of the taps [tap, tap + taps).
// A matmul has one tap.
struct DepthBlock {
  int64_t tap = 0;
  int64_t taps = 1;
  int64_t channel = 0;
  int64_t channels = 0;
};

// A tap of a row mostly reads the same pixel as a later tap of an earlier row.
struct Overlap {
  int64_t rows_back;
  int64_t taps_on;
};

// Each point() fills the strip's `left`, `segments` and `depth` for `strip.rows` rows from `row` on. `table` has room
// for kStripRows pointers for each tap of the block. Up to the row that it returns, each row lies row_step() floats
// after the last, so the same table serves.
//
// Each bound() gives PairKernels::bound_left() of all that those rows read, and perhaps of more.

class MatrixRows {
 public:
  explicit MatrixRows(isa::Operand matrix) : matrix_(std::move(matrix)) {}

  int64_t taps() const { return 1; }
  int64_t line_taps() const { return 1; }
  int64_t channels() const { return matrix_.sizes.back(); }
  int64_t floats_per_row() const { return channels(); }
  int64_t row_step() const { return matrix_.strides[matrix_.rank() - 2]; }
  std::optional<Overlap> overlap(int64_t /*tap*/) const { return std::nullopt; }
  const float* start(const EngineContext& context, int64_t batch) const;
  int64_t point(const float* start, int64_t row, const DepthBlock& block, const float** table,
                simd::Strip& strip) const;
  // A strip has one segment, so it can find its own.
  static int bound(const simd::PairKernels& /*kernels*/, const float* /*start*/, int64_t /*row*/, int64_t /*rows*/) {
    return simd::kUnknownBound;
  }

 private:
  isa::Operand matrix_;
};

// The image as a matrix for each group, if each window is one pixel and they are evenly spaced.
std::optional<isa::Operand> as_matrix(const isa::Convolution& convolution);

class WindowRows {
 public:
  explicit WindowRows(const isa::Convolution& convolution);

  int64_t taps() const { return window_.taps(); }
  int64_t line_taps() const { return window_.x.size; }
  int64_t channels() const { return channels_; }
  // Neighbouring windows overlap, so a row brings in less than it reads.
  int64_t floats_per_row() const { return channels_ * std::min(taps(), window_.y.stride * window_.x.stride); }
  int64_t row_step() const { return window_.x.stride * image_.strides[2]; }
  std::optional<Overlap> overlap(int64_t tap) const;
  const float* start(const EngineContext& context, int64_t group) const;
  int64_t point(const float* start, int64_t row, const DepthBlock& block, const float** table,
                simd::Strip& strip) const;
  int bound(const simd::PairKernels& kernels, const float* start, int64_t row, int64_t rows) const;

  // The most channels that one block may have.
  static constexpr int64_t kMaxChannels = 2048;

 private:
  isa::Operand image_;
  isa::Window window_;
  int64_t out_height_;
  int64_t out_width_;
  int64_t inner_width_;  // The windows of a line from this one on pass the image's right edge.
  int64_t channels_;     // Of one group.
  bool joins_taps_;      // Whether one line of the window is one run of memory.
};

}  // namespace npu
