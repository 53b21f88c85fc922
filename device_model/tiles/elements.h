// The elements of a step's operands, one by one: where each is in the step's loops, and where it is stored.
#pragma once

#include "device_model/isa/instructions.gen.h"
#include "device_model/timing/workload.h"

namespace npu::tiles {

struct Element {
  timing::Extents at{};        // Its position along each loop that the operand follows.
  int64_t rest = 0;            // Among those at that position.
  int64_t operand_offset = 0;  // In bytes, in the buffer of the instruction's operand.
  int64_t value_offset = 0;    // In that of the value, past the instructions that were folded.
};

struct OperandElements {
  isa::Operand operand;
  isa::Operand stored;         // The operand itself, if nothing was folded.
  std::vector<DType> between;  // For a write, the types that it passes through on its way there.
  int64_t rest_count = 1;
  std::vector<Element> elements;
};

// By access. Without `has_boxes`, all are at one position.
std::vector<OperandElements> list_elements(std::span<const isa::Instruction> instructions, const timing::Step& step,
                                           bool has_boxes);

}  // namespace npu::tiles
