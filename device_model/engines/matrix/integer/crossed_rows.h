#pragma once

#include <algorithm>
#include <numeric>

#include "device_model/engines/matrix/integer/row_band.h"

namespace npu {

// Some rows of the left matrix, and the columns that they are to meet, widened for simd::CrossedProduct.
class CrossedRows {
 public:
  static constexpr int64_t kElementBytes = 2;
  static constexpr int64_t kBandBytes = 256 << 10;
  static constexpr int64_t kBatchSums = 3 << 10;

  struct Plan {
    Plan(const isa::IntegerConvolution& instruction, const simd::ByteKernels& /*kernels*/)
        : flip(instruction.image.dtype == DType::kI8 ? 128 : 0),
          left_zero(static_cast<uint8_t>(instruction.zero_point ^ flip)) {}

    simd::CrossedProduct product = simd::crossed_product();
    simd::SubtractOuter subtract_outer = simd::subtract_outer();
    uint8_t flip;  // Turns a pixel into an unsigned byte.
    int32_t left_zero;
  };

  void start(const Plan& plan, const RowBand& band) {
    plan_ = &plan;
    band_ = band;
    kept_count_ = 0;
    totals_.clear();
  }

  int64_t first_row_of(int64_t strip) const { return band_.first_row_of(strip); }

  // Each block of columns takes all of the rows, in order.
  void multiply(int64_t row, int64_t rows, const simd::ByteColumns& right, bool has_zeros) {
    const int64_t quads = ceil_div(band_.depth, 4);
    if (row == 0) {
      auto* const memory = column_memory_.get<int32_t>(right.count * (2 * quads + 1));
      columns_ = {memory + right.count, memory};
      plan_->product.widen_columns(right, quads, columns_);
    }
    const simd::WidenedRows left = widened(row, rows);
    plan_->product.multiply(left, columns_, right);
    if (!has_zeros) return;
    for (int64_t next = std::ssize(totals_) - row; next < rows; ++next) {
      const int16_t* const elements = left.elements + next * left.stride;
      totals_.push_back(static_cast<int32_t>(std::accumulate(elements, elements + band_.depth, uint32_t{0})));
    }
    plan_->subtract_outer(right.out, rows, right.count, tile_of(totals_.data() + row, 1, 0), right.zeros);
  }

 private:
  simd::WidenedRows widened(int64_t row, int64_t rows) {
    const int64_t padded = round_up(band_.depth, simd::kCrossedDepthStep);
    // An odd number of cache lines keeps long rows from sharing cache sets.
    const int64_t stride = padded < 256 ? padded : round_up(padded, 32) | 32;
    const int64_t capacity = band_.is_reused ? band_.range.count : rows;
    const int64_t first = band_.is_reused ? row : 0;
    const simd::WidenedRows left{rows, ceil_div(band_.depth, 4),
                                 row_memory_.get<int16_t>(capacity * stride) + first * stride, stride,
                                 term_memory_.get<int32_t>(capacity) + first};
    if (band_.is_reused && row + rows <= kept_count_) return left;
    const int64_t byte_stride = padded + IntegerWindows::kSlackBytes;
    auto* const bytes = byte_memory_.get<uint8_t>(rows * byte_stride);
    band_.copy<simd::kCrossedDepthStep>(row, rows, bytes, byte_stride, plan_->flip);
    plan_->product.widen_rows(tile_of(bytes, byte_stride), plan_->flip, left);
    kept_count_ = row + rows;
    return left;
  }

  const Plan* plan_ = nullptr;
  RowBand band_;  // Unless it is reused, all its strips take turns in the same memory.
  int64_t kept_count_ = 0;
  simd::WidenedColumns columns_{};
  std::vector<int32_t> totals_;  // Of each row, once a column needs them.
  Scratch byte_memory_;
  Scratch row_memory_;
  Scratch term_memory_;
  Scratch column_memory_;
};

}  // namespace npu
