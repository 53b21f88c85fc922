#pragma once

#include <algorithm>

#include "device_model/engines/matrix/integer/row_band.h"

namespace npu {

// Some rows of the left matrix, for simd::SortedProduct. Each strip is copied when it is first needed.
class SortedRows {
 public:
  static constexpr int64_t kElementBytes = 1;

  struct Plan {
    // With a zero point from here on, pixels are smaller as signed bytes.
    static constexpr int64_t kSignedFrom = 100;

    Plan(const isa::IntegerConvolution& instruction, const simd::ByteKernels& /*kernels*/) {
      const int64_t offset = instruction.image.dtype == DType::kI8 ? 128 : 0;
      const bool is_signed = instruction.zero_point + offset >= kSignedFrom;
      product = simd::sorted_product(is_signed);
      flip = offset ^ (is_signed ? 128 : 0);
      left_zero = static_cast<int32_t>(instruction.zero_point + offset - (is_signed ? 128 : 0));
    }

    simd::SortedProduct product;
    uint8_t flip;
    int32_t left_zero;
  };

  void start(const Plan& plan, const RowBand& band) {
    plan_ = &plan;
    band_ = band;
    strips_.clear();
  }

  int64_t first_row_of(int64_t strip) const { return band_.first_row_of(strip); }

  void multiply(int64_t row, int64_t rows, simd::ByteColumns right, bool /*has_zeros*/) {
    right.ahead_step_bytes = std::min<int64_t>(right.ahead_step_bytes, 64);  // It fetches one cache line at a time.
    for (int64_t done = 0; done < rows; done += simd::kStripRows) {
      plan_->product.multiply(strip_of((row + done) / simd::kStripRows), right);
      right.out += simd::kStripRows * right.count;
      right.ahead += ceil_div(right.count, simd::kPrefetchColumns) * ceil_div(band_.depth, 4) * right.ahead_step_bytes;
    }
  }

 private:
  const simd::ByteStrip& strip_of(int64_t index) {
    if (index < std::ssize(strips_)) return strips_[index];
    simd::ByteStrip strip{static_cast<int>(first_row_of(index + 1) - first_row_of(index)), ceil_div(band_.depth, 4)};
    // An odd number of cache lines keeps the rows from sharing cache sets.
    strip.stride = round_up(strip.quads + IntegerWindows::kSlackBytes / 4, 16) | 16;
    const int64_t list_size = strip.stride + 16;
    const int64_t size = 2 * simd::kStripRows * strip.stride + 3 * list_size;
    const int64_t kept = band_.is_reused ? ceil_div(band_.range.count, simd::kStripRows) : 1;
    strip.left = memory_.get<int32_t>(kept * size) + (band_.is_reused ? index * size : 0);
    strip.couples.quads = strip.left + 2 * simd::kStripRows * strip.stride;
    strip.singles.quads = strip.couples.quads + list_size;
    strip.spares.quads = strip.singles.quads + list_size;

    auto* const bytes = reinterpret_cast<uint8_t*>(strip.left);
    band_.copy<64>(first_row_of(index), strip.rows, bytes, 4 * strip.stride, plan_->flip);
    plan_->product.sort(strip, plan_->flip);
    return strips_.emplace_back(strip);
  }

  const Plan* plan_ = nullptr;
  RowBand band_;                         // Unless it is reused, all its strips take turns in the same memory.
  std::vector<simd::ByteStrip> strips_;  // Those copied so far.
  Scratch memory_;
};

}  // namespace npu
