// Reasoning about the order in which a tensor's axes lie in memory.
#pragma once

#include <optional>

#include "device_model/isa/dims.h"

namespace npu::compiler {

// The axes from the outermost to the innermost. Those that say nothing (size 1 or stride 0) keep their places.
Dims memory_order(const Dims& shape, const Dims& strides);
// Strides with no gaps for that order.
Dims dense_strides(const Dims& shape, const Dims& order);
// The strides with which the same memory has `new_shape`, if there are any. There is at least one element.
std::optional<Dims> reshaped_strides(const Dims& shape, const Dims& strides, const Dims& new_shape);

}  // namespace npu::compiler
