// Products of bfloat16 by a host's pair instruction. A pair is two bfloat16 in one 32-bit lane, the earlier on top.
//
// The instruction takes one fused multiply-add for each, in order, as `matmul` does. But it turns every subnormal
// number into zero. So these kernels find how small the numbers are, and take plain multiply-adds for a tile in which
// one could arise, or whose left rows are not all bfloat16.
//
// A *bound* on some numbers says that all but the zeros have a biased exponent of at least that. 0 promises nothing.
#pragma once

#include "device_model/engines/host/host_features.h"
#include "device_model/engines/host/simd/kernels.h"

namespace npu::simd {

inline constexpr int kUnknownBound = -1;

struct PairKernels {
  const char* name;
  HostFeature needs;
  // Of a part of a left matrix. It is 0 if any element is no bfloat16.
  int (*bound_left)(const float* first, int64_t stride, int64_t rows, int64_t columns);
  // multiply_strip() on panels of bfloat16. It works out those of the strip's bounds that are unknown. For the left
  // rows that needs one segment and `left_row_step`, and for the panels no repeats.
  MultiplyStrip multiply;
};

// The first row of the table for the SIMD target in force that the host has, or null.
const PairKernels* pair_kernels();

}  // namespace npu::simd
