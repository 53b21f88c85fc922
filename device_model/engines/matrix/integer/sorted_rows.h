#pragma once

#include <algorithm>
#include <cstring>

#include "device_model/engines/matrix/integer/integer_windows.h"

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

  void start(const EngineContext& context, const Plan& plan, const IntegerWindows& windows,
             const IntegerWindows::Range& range, int64_t depth, bool is_reused) {
    context_ = &context;
    plan_ = &plan;
    windows_ = &windows;
    range_ = range;
    depth_ = depth;
    keeps_rows_ = is_reused;
    strips_.clear();
  }

  int64_t first_row_of(int64_t strip) const { return std::min(range_.count, strip * simd::kStripRows); }

  void multiply(int64_t row, int64_t rows, simd::ByteColumns right, bool /*has_zeros*/) {
    right.ahead_step_bytes = std::min<int64_t>(right.ahead_step_bytes, 64);  // It fetches one cache line at a time.
    for (int64_t done = 0; done < rows; done += simd::kStripRows) {
      plan_->product.multiply(strip_of((row + done) / simd::kStripRows), right);
      right.out += simd::kStripRows * right.count;
      right.ahead += ceil_div(right.count, simd::kPrefetchColumns) * ceil_div(depth_, 4) * right.ahead_step_bytes;
    }
  }

 private:
  const simd::ByteStrip& strip_of(int64_t index) {
    if (index < std::ssize(strips_)) return strips_[index];
    simd::ByteStrip strip{static_cast<int>(first_row_of(index + 1) - first_row_of(index)), ceil_div(depth_, 4)};
    // An odd number of cache lines keeps the rows from sharing cache sets.
    strip.stride = round_up(strip.quads + IntegerWindows::kSlackBytes / 4, 16) | 16;
    const int64_t list_size = strip.stride + 16;
    const int64_t size = 2 * simd::kStripRows * strip.stride + 3 * list_size;
    const int64_t kept = keeps_rows_ ? ceil_div(range_.count, simd::kStripRows) : 1;
    strip.left = memory_.get<int32_t>(kept * size) + (keeps_rows_ ? index * size : 0);
    strip.couples.quads = strip.left + 2 * simd::kStripRows * strip.stride;
    strip.singles.quads = strip.couples.quads + list_size;
    strip.spares.quads = strip.singles.quads + list_size;

    auto* const bytes = reinterpret_cast<uint8_t*>(strip.left);
    windows_->copy(*context_, {range_.group, range_.first + first_row_of(index), strip.rows}, bytes, 4 * strip.stride);
    for (int row = 0; depth_ % 64 != 0 && row < strip.rows; ++row) {
      std::memset(bytes + 4 * row * strip.stride + depth_, plan_->flip, -depth_ & 63);
    }
    plan_->product.sort(strip, plan_->flip);
    return strips_.emplace_back(strip);
  }

  const EngineContext* context_ = nullptr;
  const Plan* plan_ = nullptr;
  const IntegerWindows* windows_ = nullptr;
  IntegerWindows::Range range_{};
  int64_t depth_ = 0;
  bool keeps_rows_ = false;              // If not, all strips take turns in the same memory.
  std::vector<simd::ByteStrip> strips_;  // Those copied so far.
  Scratch memory_;
};

}  // namespace npu
