// The order in which a program with jumps is taken to run.
#pragma once

#include <span>
#include <vector>

#include "device_model/isa/instructions.gen.h"

namespace npu::timing {

inline constexpr size_t kMaxUnrolledInstructions = 1 << 20;

// The places of the instructions, with each loop's repeated `trips` times. What the data decides is taken to run
// once: a loop with no `trips`, and both arms of a branch. Throws std::invalid_argument past the limit.
std::vector<int> unrolled(std::span<const isa::Instruction> program);

}  // namespace npu::timing
