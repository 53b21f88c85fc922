// Products of bfloat16 by the host's pair instruction, wherever that gives the bits of the product by their floats.
#pragma once

#include "device_model/engines/host/simd/pair_kernels.h"

namespace npu {

// Null unless the host has a pair instruction that sums as `matmul` does.
const simd::PairKernels* trusted_pair_kernels();

// Whether the kernel's sums are those of `matmul`, on a sample that shows up another order or rounding.
bool sums_as_matmul_does(const simd::PairKernels& kernels);

// Room for a band's left rows as pairs, for one block of the depth. They serve each block of columns in turn.
struct PairedRows {
  float* rows = nullptr;
  int* exponents = nullptr;  // For each strip. Negative until it has been paired.

  struct Band {
    uint64_t run;  // Tells one product from all others.
    int64_t batch;
    int64_t first_row;
    int64_t strips;
    int64_t depth_blocks;
    int64_t most_depth;

    bool operator==(const Band&) const = default;
  };
  // A thread keeps one band. Null if this one is too large.
  static PairedRows of(const Band& band, int64_t depth_block);
};

// One block of bfloat16 panels, which a band's strips multiply in turn. A thread has one at a time.
class PairedBlock {
 public:
  PairedBlock(const simd::PairKernels& kernels, PairedRows left) : kernels_(&kernels), left_(left) {}

  // Stores nothing, and returns false, if a subnormal number could arise or a left element is no bfloat16.
  bool multiply(const simd::Strip& strip);
  bool is_paired() const { return pairs_ != nullptr; }

 private:
  int pair_rows(const simd::Strip& strip, float* rows, int64_t stride) const;
  // Leaves `paired` with no steps to take, and with their sums to resume.
  void pair_panels(const simd::Strip& strip, simd::Strip& paired);

  const simd::PairKernels* kernels_;
  PairedRows left_;  // From the next strip on.
  float* pairs_ = nullptr;
  int64_t pair_stride_ = 0;
  int exponent_ = 0;
};

}  // namespace npu
