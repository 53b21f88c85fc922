// Products by panels of float16 or bfloat16. Whichever way one takes, it has the bits of the product by their floats.
#pragma once

#include "device_model/engines/host/simd/half_kernels.h"
#include "device_model/engines/host/simd/pair_kernels.h"

namespace npu {

class HalfPanels {
 public:
  explicit HalfPanels(DType half);

  // Room for a band's left rows as pairs, for one block of the depth. They serve each block of columns in turn.
  struct PairedRows {
    float* rows = nullptr;
    int* exponents = nullptr;  // For each strip. Negative until it has been paired.
  };
  struct Band {
    uint64_t run;  // Tells one product from all others.
    int64_t batch;
    int64_t first_row;
    int64_t strips;
    int64_t depth_blocks;
    int64_t most_depth;

    bool operator==(const Band&) const = default;
  };
  // A thread keeps one band. Null if there is no use in that.
  PairedRows paired_rows(const Band& band, int64_t depth_block) const;

  // One block of the panels, which `strips` strips multiply in turn. A thread has one at a time.
  class Block {
   public:
    Block(const HalfPanels& panels, int64_t strips, PairedRows left) : panels_(panels), strips_(strips), left_(left) {}
    // Takes the same strip each time, moved on to the next rows. It starts with the block's panels, and may be pointed
    // at a copy of them.
    void multiply(simd::Strip& strip) {
      way_ == Way::kFloats ? panels_.multiply_floats_(strip) : multiply_halves(strip);
    }
    // Whether the strips from now on go to the kernel for floats.
    bool has_floats() const { return way_ == Way::kFloats; }

   private:
    enum class Way : uint8_t { kUndecided, kInRegisters, kFloats, kPairs };

    void multiply_halves(simd::Strip& strip);
    void widen_and_multiply(simd::Strip& strip) const;
    bool multiply_pairs(const simd::Strip& strip);

    const HalfPanels& panels_;
    int64_t strips_;
    PairedRows left_;
    int64_t strips_done_ = 0;
    Way way_ = Way::kUndecided;
    // The block as pairs, once a strip has made it so.
    float* copy_ = nullptr;
    int64_t copy_stride_ = 0;
    int least_exponent_ = 0;
  };

 private:
  simd::MultiplyStrip multiply_halves_;
  simd::MultiplyStrip multiply_floats_ = simd::multiply_strip();
  const simd::PairKernels* pairs_;
};

// Whether the kernel's sums are those of `matmul`, on a sample that shows up another order or rounding.
bool sums_as_matmul_does(const simd::PairKernels& kernels);

}  // namespace npu
