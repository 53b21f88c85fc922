#pragma once

#include <ATen/core/Tensor.h>

namespace npu::aten {

// Bool, uint8, the signed integers, half, bfloat16, float, double, and the E4M3 and E5M2 types.
bool device_converts(at::ScalarType type);

// A strided, broadcasting or converting copy inside one device. It copies any dtype to itself, and ignores the
// conjugate and negative bits.
void copy_on_device(const at::Tensor& destination, const at::Tensor& source);

}  // namespace npu::aten
