#pragma once

#include "device_model/engines/matrix/integer/row_band.h"

namespace npu {

// Some rows of the left matrix, copied for simd::ClippedProduct.
class ClippedRows {
 public:
  static constexpr int64_t kElementBytes = 1;

  struct Plan {
    Plan(const isa::IntegerConvolution& instruction, const simd::ByteKernels& /*kernels*/)
        : flip(instruction.image.dtype == DType::kI8 ? 128 : 0),
          left_zero(static_cast<uint8_t>(instruction.zero_point ^ flip)) {}

    simd::ClippedProduct product = simd::clipped_product();
    simd::SubtractOuter subtract_outer = simd::subtract_outer();
    uint8_t flip;  // Turns a pixel into an unsigned byte.
    int32_t left_zero;
  };

  void start(const Plan& plan, const RowBand& band) {
    plan_ = &plan;
    const int64_t rows = band.range.count;
    const int64_t quads = ceil_div(band.depth, 4);
    // An odd number of cache lines keeps the rows from sharing cache sets.
    const int64_t stride = round_up(quads + IntegerWindows::kSlackBytes / 4, 16) | 16;
    auto* const numbers = number_memory_.get<int32_t>(2 * rows + 1);
    band_ = {.rows = rows,
             .depth = band.depth,
             .quads = quads,
             .left = row_memory_.get<int32_t>(rows * stride),
             .stride = stride,
             .totals = numbers,
             .clippings_before = numbers + rows,
             .clippings = clipping_memory_.get<simd::Clipping>(2 * rows * quads)};
    band.windows->copy(*band.context, band.range, reinterpret_cast<uint8_t*>(band_.left), 4 * stride);
    plan.product.clip(band_, plan.flip);
  }

  int64_t first_row_of(int64_t strip) const { return std::min(band_.rows, strip * simd::kStripRows); }

  void multiply(int64_t row, int64_t rows, const simd::ByteColumns& right, bool has_zeros) const {
    plan_->product.multiply(band_, row, rows, right);
    if (has_zeros) plan_->subtract_outer(right.out, rows, right.count, tile_of(band_.totals + row, 1, 0), right.zeros);
  }

 private:
  const Plan* plan_ = nullptr;
  simd::ClippedBand band_{};
  Scratch row_memory_;
  Scratch number_memory_;
  Scratch clipping_memory_;
};

}  // namespace npu
