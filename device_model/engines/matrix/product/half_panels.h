// Products by panels of float16 or bfloat16. Whichever way one takes, it has the bits of the product by their floats.
#pragma once

#include "device_model/engines/host/simd/half_kernels.h"
#include "device_model/engines/matrix/product/trusted_pairs.h"

namespace npu {

class HalfPanels {
 public:
  explicit HalfPanels(DType half) : multiply_halves_(simd::multiply_half_strip(half)) {}

  // One block of the panels, which `strips` strips multiply in turn. A thread has one at a time.
  class Block {
   public:
    // With `pairs`, each strip needs its `left_bounds`.
    Block(const HalfPanels& panels, int64_t strips, const simd::PairKernels* pairs)
        : panels_(panels), strips_(strips), pairs_(pairs) {}
    // Takes the same strip each time, moved on to the next rows. It starts with the block's panels, and may be pointed
    // at a copy of them.
    void multiply(simd::Strip& strip) { has_floats_ ? panels_.multiply_floats_(strip) : multiply_halves(strip); }
    // Whether a strip has found the bound, or made the copy, that the others need. Until then, a strip must have no
    // repeats.
    bool is_prepared() const { return has_floats_ || bound_ != simd::kUnknownBound; }

   private:
    void multiply_halves(simd::Strip& strip);

    const HalfPanels& panels_;
    int64_t strips_;
    const simd::PairKernels* pairs_;
    int bound_ = simd::kUnknownBound;
    bool has_floats_ = false;
  };

 private:
  simd::MultiplyStrip multiply_halves_;
  simd::MultiplyStrip multiply_floats_ = simd::multiply_strip();
};

}  // namespace npu
