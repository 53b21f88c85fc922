#pragma once

#include <atomic>
#include <memory>

#include "device_model/engines/host/scratch.h"
#include "device_model/engines/host/simd/bounded_kernels.h"
#include "device_model/engines/matrix/integer/row_band.h"

namespace npu {

// The rows that ClippedRows has copied, taken over for simd::BoundedProduct.
class BoundedRows {
 public:
  struct Plan {
    explicit Plan(const isa::IntegerConvolution& instruction)
        : weights(instruction.weights), columns(instruction.outputs[0].sizes[2]) {}

    simd::Bounder bounder = simd::bounder();
    simd::BoundedProduct product = simd::bounded_product();
    isa::Operand weights;
    int64_t columns;
    // Found in the first run that wants it. Later weights may differ, which can only cost time.
    std::shared_ptr<std::atomic<int32_t>> most_squares = std::make_shared<std::atomic<int32_t>>(0);
  };

  // Takes the band if its product would then be faster than `time`, on the scale of Clipper::choose_reading.
  bool take(const Plan& plan, const EngineContext& context, const simd::ClippedBand& copied, uint8_t flip,
            int64_t time) {
    if (plan.product.multiply == nullptr || copied.depth < kLeastDepth) return false;
    const bool is_signed = copied.reading == simd::Reading::kSigned;
    const int64_t least_time =
        quotient((is_signed ? kSignedTime : kUnsignedTime) * round_up(copied.quads, simd::kStretchQuads),
                 copied.quads) +
        quotient(kWeightTime, copied.rows) + quotient(kByteTime, plan.columns) + quotient(kSumTime, copied.depth);
    if (least_time >= time) return false;
    if (*plan.most_squares == 0) {
      *plan.most_squares = plan.product.most_squares(context.start<int8_t>(plan.weights),
                                                     element_count(plan.weights.sizes) / (4 * isa::kPanelColumns));
    }
    band_ = {copied.rows, copied.depth,       copied.left,   copied.stride,
             is_signed,   *plan.most_squares, copied.totals, copied.clippings_before};
    const int64_t clipping_time = kClippingTime + quotient(kFindingTime, plan.columns);
    if (least_time + plan.bounder.sample(band_, flip) * clipping_time / 100 >= time) return false;
    band_.clippings = clipping_memory_.get<simd::SignedClipping>(2 * band_.rows * band_.padded_quads() + 1);
    band_.squares = square_memory_.get<int32_t>(band_.stretches() * (1 + band_.rows));
    band_.starts = band_.squares + band_.stretches();
    plan.bounder.clip(band_, flip);
    return true;
  }

  void multiply(const Plan& plan, int64_t row, int64_t rows, const simd::ByteColumns& right) {
    plan.product.multiply(band_, row, rows, right, sum_memory_.get<int32_t>((rows + 1) * isa::kPanelColumns));
  }

 private:
  static constexpr int64_t kLeastDepth = 64;
  static constexpr int64_t kUnsignedTime = 67;
  static constexpr int64_t kSignedTime = 75;
  static constexpr int64_t kClippingTime = 140;
  // What is spent once on each weight, left byte, clipping and sum, beyond what the other ways spend.
  static constexpr int64_t kWeightTime = 250;
  static constexpr int64_t kByteTime = 600;
  static constexpr int64_t kFindingTime = 16000;
  static constexpr int64_t kSumTime = 300;

  simd::BoundedBand band_{};
  Scratch clipping_memory_;
  Scratch square_memory_;
  Scratch sum_memory_;
};

}  // namespace npu
