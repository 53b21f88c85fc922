#pragma once

#include "device_model/engines/matrix/integer/bounded_rows.h"
#include "device_model/engines/matrix/integer/crossed_rows.h"

namespace npu {

// Some rows of the left matrix, copied for simd::ClippedProduct. They are bounded or crossed if that is faster.
class ClippedRows {
 public:
  static constexpr int64_t kElementBytes = 1;
  // The weights may be widened for each band, which a tall one repays.
  static constexpr int64_t kBandBytes = 512 << 10;
  // Its tiles have uneven heights, and few rows would leave short ones.
  static constexpr int64_t kBatchSums = 12 << 10;

  struct Plan : CrossedRows::Plan {
    Plan(const isa::IntegerConvolution& instruction, const simd::ByteKernels& kernels)
        : CrossedRows::Plan(instruction, kernels), bounded(instruction) {}

    BoundedRows::Plan bounded;
    simd::Clipper clipper = simd::clipper();
    simd::ClippedProduct multiply_clipped = simd::clipped_product();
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
    const int64_t time = plan.clipper.choose_reading(band_, plan.flip);
    const bool would_cross = time > kCrossedTime && rows >= kFewestCrossedRows && plan.product.multiply != nullptr;
    if (bounded_.take(plan.bounded, *band.context, band_, plan.flip, would_cross ? kCrossedTime : time)) {
      way_ = Way::kBounded;
    } else if (would_cross) {
      way_ = Way::kCrossed;
      crossed_.start(plan, band);
    } else {
      way_ = Way::kClipped;
      plan.clipper.clip(band_, plan.flip);
    }
  }

  int64_t first_row_of(int64_t strip) const { return std::min(band_.rows, strip * simd::kStripRows); }

  void multiply(int64_t row, int64_t rows, const simd::ByteColumns& right, bool has_zeros) {
    if (way_ == Way::kCrossed) return crossed_.multiply(row, rows, right, has_zeros);
    way_ == Way::kBounded ? bounded_.multiply(plan_->bounded, row, rows, right)
                          : plan_->multiply_clipped(band_, row, rows, right);
    if (has_zeros) plan_->subtract_outer(right.out, rows, right.count, tile_of(band_.totals + row, 1, 0), right.zeros);
  }

 private:
  enum class Way : uint8_t { kClipped, kBounded, kCrossed };

  // On the scale of Clipper::choose_reading, with enough rows to repay the widening of the weights.
  static constexpr int64_t kCrossedTime = 130;
  static constexpr int64_t kFewestCrossedRows = 24;

  const Plan* plan_ = nullptr;
  simd::ClippedBand band_{};
  Way way_ = Way::kClipped;
  BoundedRows bounded_;
  CrossedRows crossed_;
  Scratch row_memory_;
  Scratch number_memory_;
  Scratch clipping_memory_;
};

}  // namespace npu
