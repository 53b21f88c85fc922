#pragma once

#include "device_model/engines/engine.h"

namespace npu {

// For a convolution with only a few filters, as ends a network that makes an image. It runs `general` for weights that
// have zero points, and is just that if the usual product is as fast.
Routine prepare_few_filters(const isa::IntegerConvolution& convolution, Routine general);

}  // namespace npu
