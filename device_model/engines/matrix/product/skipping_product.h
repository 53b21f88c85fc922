// A product that leaves out the steps whose left factor is zero, as half are after a ReLU. It gives the bits of the
// whole sum. A step that is left out could only have turned a sum to NaN, if a weight is not finite, or a negative zero
// to a positive one. The first row of each tile takes every step, which shows the one, and the other shows in the
// result. After either, the rows that are left take every step.
#pragma once

#include "device_model/engines/host/simd/skipping_kernels.h"
#include "device_model/engines/matrix/product/product_parts.h"
#include "device_model/engines/matrix/product/race.h"

namespace npu {

template <class Rows>
class SkippingProduct {
 public:
  // Whether the host has the kernels, and the product is large enough to repay them.
  static bool suits(const ProductParts<Rows>& parts);

  // `parts` must outlive it.
  explicit SkippingProduct(const ProductParts<Rows>& parts);

  // The share of the left matrix that is not zero, from a small sample.
  float density(const EngineContext& context) const;
  void run(const EngineContext& context, TaskClock& clock) const;

 private:
  // Some rows of one batch, with their stretches: those of the first block of the depth, then those of the next.
  struct Band {
    int64_t batch;
    int64_t first_row;
    int64_t rows;
    simd::Stretch* stretches;
  };
  struct Columns {
    int64_t first;
    int64_t count;
  };

  void find_stretches(const EngineContext& context, const Band& band) const;
  // Takes the marks of those in `marked` that are the same floats.
  void mark_like(const simd::Stretch* marked, simd::Stretch* stretches, int count, int64_t depth) const;
  // From the band's row `row` on. Gives the row at which a sum was in doubt, or the band's end.
  int64_t multiply(const EngineContext& context, const Band& band, int64_t row, Columns columns, int64_t next_column,
                   bool is_checked) const;
  void finish(const EngineContext& context, int64_t batch, int64_t row, int64_t rows, Columns columns,
              float* sums) const;

  const ProductParts<Rows>& parts_;
  const simd::SkippingKernels& kernels_ = *simd::skipping_kernels();
  simd::MultiplyStrip multiply_strip_ = simd::multiply_strip();
  std::vector<std::optional<Overlap>> overlaps_;  // By tap.
  std::vector<DepthBlock> blocks_;
};

}  // namespace npu
