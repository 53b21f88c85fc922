#pragma once

#include "device_model/engines/engine.h"

namespace npu {

// For a convolution with only a few filters in each group, which would leave most of each vector idle. Nothing if the
// usual product is as fast.
std::optional<Routine> prepare_narrow_convolution(const isa::Convolution& convolution);

}  // namespace npu
