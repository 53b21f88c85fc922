#pragma once

#include "device_model/engines/host/simd/kernels.h"

namespace npu::simd {

// For f32, with the bits that the C library gives. Null if the op or the target has none.
TileRoutine libm_routine(VectorOp op);

}  // namespace npu::simd
