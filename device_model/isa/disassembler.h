#pragma once

#include <string>

#include "device_model/isa/instructions.gen.h"

namespace npu::isa {

// One line. An operand reads `b<buffer>+<offset>:<dtype>[sizes]`, then `/[strides]` unless it is contiguous.
std::string disassemble(const Instruction& instruction);

// The element in an immediate.
std::string immediate_to_string(uint64_t bits, DType dtype);

}  // namespace npu::isa
