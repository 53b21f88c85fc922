// The steps of a vector program that an integer chip does not spell out, as it has hardware for codes.
#pragma once

#include "device_model/isa/vector_program.h"

namespace npu::isa {

// Whether each step is part of a rounding to codes of up to 16 bits, or of their return to floats, by a constant scale
// and zero point. A chip does that as it stores or loads them.
std::vector<bool> find_requantizing_steps(const VectorProgram& program);

// Whether each step is a function of one such code and constants alone, which a chip looks up in a table.
std::vector<bool> find_table_steps(const VectorProgram& program);

}  // namespace npu::isa
