#pragma once

#include "device_model/engines/engine.h"

namespace npu {

// Nothing unless it is a depthwise convolution of a usual kind. The others take the blocked product, with the same
// bits.
std::optional<Routine> prepare_depthwise(const isa::Convolution& convolution);

}  // namespace npu
