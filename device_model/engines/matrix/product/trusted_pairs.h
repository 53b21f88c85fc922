// The host's pair instruction is used only if it gives the bits of the product by the floats.
#pragma once

#include "device_model/engines/host/simd/pair_kernels.h"

namespace npu {

// Null unless the host has a pair instruction that sums as `matmul` does.
const simd::PairKernels* trusted_pair_kernels();

// Whether the kernel's sums are those of `matmul`, on a sample that shows up another order or rounding.
bool sums_as_matmul_does(const simd::PairKernels& kernels);

}  // namespace npu
