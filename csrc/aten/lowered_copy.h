#pragma once

#include <ATen/core/Tensor.h>

namespace npu::aten {

// A strided, broadcasting or converting copy inside one device. It casts between bool, uint8, the signed integers,
// half, bfloat16, float and double, and copies any dtype to itself. It ignores the conjugate and negative bits.
void copy_on_device(const at::Tensor& destination, const at::Tensor& source);

}  // namespace npu::aten
