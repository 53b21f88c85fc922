#pragma once

#include "device_model/engines/engine.h"

namespace npu {

// Whether Winograd's transform is faster than multiplying the windows, on a host that has no VNNI.
bool repays_integer_winograd(const isa::IntegerConvolution& instruction);
// `direct` runs in its place if the weights turn out to have zero points.
Routine prepare_integer_winograd(const isa::IntegerConvolution& instruction, Routine direct);

}  // namespace npu
