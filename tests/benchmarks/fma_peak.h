#pragma once

#include <cstdint>

namespace npu::benchmarks {

// Runs independent chains of multiply-adds in registers, on the best SIMD target. Returns how many floating-point
// operations that was.
double run_fma_chains(int64_t rounds);

}  // namespace npu::benchmarks
