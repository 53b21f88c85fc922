// Products of bfloat16 by a host's pair instruction. A pair is two bfloat16 in one 32-bit lane, the earlier on top.
//
// The instruction takes one fused multiply-add for each, in order, as `matmul` does. But it turns every subnormal
// number into zero. So these kernels say how small the numbers are, and their caller uses them only where none can
// arise.
#pragma once

#include "device_model/engines/host/host_features.h"
#include "device_model/engines/host/simd/kernels.h"

namespace npu::simd {

// Each routine that returns an int gives a bound on the numbers that it read: all but the zeros have a biased exponent
// of at least that. 0 promises nothing.
struct PairKernels {
  const char* name;
  HostFeature needs;
  // Makes rows of pairs, `stride` apart, from the strip's left rows. Several segments must have an even `depth`, and a
  // lone one is made even with a zero. Gives 0 if any element is no bfloat16. It may write a vector past each row.
  int (*pair_rows)(const Strip& strip, float* pairs, int64_t stride);
  // Copies each left row's segments end to end. It may write a vector past each row too.
  void (*join_segments)(const Strip& strip, float* rows, int64_t stride);
  // Reads the sums that the strip resumes.
  int (*bound_partial)(const Strip& strip);
  // multiply_strip() on rows and panels of pairs.
  MultiplyStrip multiply;
  // The same on panels of bfloat16, with no repeats. It stores their pairs in `kept`, and lowers `kept_exponent` to
  // their bound.
  MultiplyStrip pair_and_multiply;
};

// The first row of the table for the SIMD target in force that the host has, or null.
const PairKernels* pair_kernels();

}  // namespace npu::simd
