// One instruction as a step whose operands are not yet tied to values.
#pragma once

#include "device_model/isa/instructions.gen.h"
#include "device_model/timing/workload.h"

namespace npu::timing {

struct Use {
  enum class Role : uint8_t {
    kRead,
    kFactor,
    kPanels,  // A factor in the host's packed form, whose own type says nothing of the weights'.
    kWrite,
  };

  const isa::Operand* operand;
  Role role;
  double elements;
  Axes axes;
  DType dtype;  // For a write, the type that its elements were widened from, if they were.
};

struct InstructionWork {
  Step step;  // With no accesses.
  std::vector<Use> uses;
  bool only_rearranges = false;  // Its first use is read, and written to its second, at most in another type.
  bool only_rounds = false;      // The same, from floats to codes.
};

// The result points into `instruction`. With `is_in_place`, a scatter need not copy its base.
InstructionWork work_of(const isa::Instruction& instruction, bool is_in_place);

}  // namespace npu::timing
