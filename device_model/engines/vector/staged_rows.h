#pragma once

#include "device_model/engines/engine.h"

namespace npu {

// For a reduction whose rows are interleaved in memory, as the groups of a channels-last image are. A task transposes
// a few rows into its cache, runs the program there, and transposes the results back. Nothing if that is no faster.
std::optional<Routine> prepare_staged_rows(const isa::Vector& instruction);

}  // namespace npu
