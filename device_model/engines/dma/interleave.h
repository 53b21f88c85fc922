#pragma once

#include "device_model/engines/engine.h"

namespace npu {

// For a copy that weaves two or four dense rows into one, as a pixel shuffle does, or the phases of a transposed
// convolution. Nothing for any other, for a single woven row, or for rows of over 64 KiB.
std::optional<Routine> prepare_interleave(const isa::Copy& copy);

}  // namespace npu
