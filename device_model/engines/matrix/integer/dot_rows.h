#pragma once

#include <algorithm>
#include <cstring>
#include <numeric>

#include "device_model/engines/matrix/integer/byte_reading.h"
#include "device_model/engines/matrix/integer/row_band.h"

namespace npu {

// Some rows of the left matrix, in the form that the dot-product kernels take.
class DotRows {
 public:
  static constexpr int64_t kElementBytes = 1;
  static constexpr int64_t kBandBytes = 256 << 10;
  static constexpr int64_t kBatchSums = 3 << 10;  // The epilogue runs when this many are ready, in L1.

  struct Plan {
    Plan(const isa::IntegerConvolution& instruction, const simd::ByteKernels& kernels)
        : multiply(kernels.multiply), sign_bit(kernels.reads_signed ? 128 : 0) {
      const ByteReading reading(instruction, kernels);
      flip = reading.flip;
      left_zero = reading.zero;
    }

    decltype(simd::ByteKernels::multiply) multiply;
    simd::SubtractOuter subtract_outer = simd::subtract_outer();
    uint8_t flip;  // Turns a pixel into the byte that the kernel reads.
    uint8_t sign_bit;
    int32_t left_zero;
  };

  void start(const Plan& plan, const RowBand& band) {
    const auto& [context, windows, range, depth, is_reused] = band;
    plan_ = &plan;
    totals_.clear();
    if (plan.flip == 0 && windows->can_point()) {
      rows_ = windows->point(*context, range, memory_);
      return;
    }
    const int64_t stride = round_up(depth + IntegerWindows::kSlackBytes, 16);
    auto* const bytes = memory_.get<uint8_t>(range.count * (stride + int64_t{sizeof(uint8_t*)}));
    auto** const table = reinterpret_cast<const uint8_t**>(bytes + range.count * stride);
    windows->copy(*context, range, bytes, stride);
    const uint32_t spare = plan.flip * 0x01010101U;
    for (int64_t row = 0; row < range.count; ++row) {
      table[row] = bytes + row * stride;
      std::memcpy(bytes + row * stride + depth, &spare, sizeof(spare));
    }
    if (plan.flip != 0) std::for_each_n(bytes, range.count * stride, [](uint8_t& byte) { byte ^= 128; });
    rows_ = {range.count, table, range.count, 1, ceil_div(depth, 4)};
  }

  // Strips are all within one row of each other.
  int64_t first_row_of(int64_t strip) const {
    const int64_t strips = ceil_div(rows_.count, simd::kStripRows);
    return quotient(rows_.count * strip + strips - 1, strips);
  }

  void multiply(int64_t row, int64_t rows, const simd::ByteColumns& right, bool has_zeros) {
    plan_->multiply({rows, rows_.starts + row, rows_.stride, rows_.segments, rows_.quads}, right);
    if (!has_zeros) return;
    if (totals_.empty()) find_totals();
    plan_->subtract_outer(right.out, rows, right.count, tile_of(totals_.data() + row, 1, 0), right.zeros);
  }

 private:
  void find_totals() {
    const uint8_t sign_bit = plan_->sign_bit;
    totals_.assign(rows_.count, static_cast<int32_t>(-sign_bit * 4 * rows_.segments * rows_.quads));
    for (int64_t segment = 0; segment < rows_.segments; ++segment) {
      for (int64_t row = 0; row < rows_.count; ++row) {
        const uint8_t* const bytes = rows_.starts[segment * rows_.stride + row];
        totals_[row] = std::accumulate(bytes, bytes + 4 * rows_.quads, totals_[row],
                                       [&](int32_t sum, uint8_t byte) { return sum + (byte ^ sign_bit); });
      }
    }
  }

  const Plan* plan_ = nullptr;
  simd::ByteRows rows_{};
  std::vector<int32_t> totals_;  // Of each row, once a column needs them.
  Scratch memory_;
};

}  // namespace npu
