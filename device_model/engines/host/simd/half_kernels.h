// The routines for float16 and bfloat16. Each getter answers for the SIMD target now in force.
#pragma once

#include "device_model/engines/host/simd/kernels.h"

namespace npu::simd {

// Between f32 and a half type. Null for other types.
TileRoutine half_conversion(DType from, DType to);
// From f32 to `half` and back.
TileRoutine rounding_through(DType half);

// multiply_strip() for panels of `half`, which it widens in registers.
MultiplyStrip multiply_half_strip(DType half);

}  // namespace npu::simd
