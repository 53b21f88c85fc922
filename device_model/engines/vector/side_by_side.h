// A reduction of rows that lie side by side, such as the mean of each channel of a channels-last image, or the sum of a
// batch. A vector holds many rows, so nothing is transposed.
#pragma once

#include "device_model/engines/engine.h"

namespace npu {

// For a program that reduces one loaded row of floats, and reads or writes nothing else along its rows. The axes
// within a row, and the others, must each be coalesced.
std::optional<Routine> prepare_side_by_side(const isa::Vector& instruction);

}  // namespace npu
