#pragma once

#include "device_model/engines/engine.h"

namespace npu {

// A reduction over a few elements leaves most of each vector idle. This gives an instruction with the same bits and no
// reduction, which has operands and steps of its own for each column, so that a vector holds many rows. Nothing if that
// is no faster.
std::optional<isa::Vector> with_short_rows_unrolled(const isa::Vector& instruction);

}  // namespace npu
