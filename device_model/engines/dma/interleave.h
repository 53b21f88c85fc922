#pragma once

#include "device_model/engines/engine.h"

namespace npu {

// For a copy that weaves two or four dense rows into one, as a pixel shuffle does, or the phases of a transposed
// convolution. Nothing for any other: copy_tile() has a kernel for three.
std::optional<Routine> prepare_interleave(const isa::Copy& copy);

}  // namespace npu
