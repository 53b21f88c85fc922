#pragma once

#include <algorithm>
#include <vector>

#include "device_model/isa/operand.h"

namespace npu {

constexpr VectorForm form_of(VectorOp op) { return kVectorOps[static_cast<size_t>(op)].form; }
constexpr bool accepts(VectorOp op, DType dtype) {
  return (kVectorOps[static_cast<size_t>(op)].dtypes & bit(dtype)) != 0;
}

constexpr size_t arity(VectorOp op) {
  switch (form_of(op)) {
    case VectorForm::kSource:
      return 0;
    case VectorForm::kBinary:
    case VectorForm::kCompare:
      return 2;
    case VectorForm::kSelect:
      return 3;
    default:
      return 1;
  }
}

// Whether `op` takes `arguments` to `result`.
bool is_well_typed(VectorOp op, DType result, std::span<const DType> arguments);

}  // namespace npu

namespace npu::isa {

inline constexpr size_t kMaxSteps = 512;
inline constexpr int64_t kReductionRun = 2048;
inline constexpr int64_t kReductionLanes = 32;

struct Step {
  VectorOp op = VectorOp::kConstant;
  DType dtype = DType::kF32;
  std::vector<int64_t> arguments;  // Earlier steps.
  uint64_t immediate = 0;

  bool operator==(const Step&) const = default;

  template <class Self, class Visit>
  static void fields(Self& self, Visit&& visit) {
    visit("op", self.op, Access::kRead);
    visit("dtype", self.dtype, Access::kRead);
    visit("arguments", self.arguments, Access::kRead);
    visit("immediate", self.immediate, Access::kRead);
  }
};

using VectorProgram = std::vector<Step>;

inline bool has_reduction(const VectorProgram& program) {
  return std::ranges::any_of(program, [](const Step& step) { return form_of(step.op) == VectorForm::kReduce; });
}

}  // namespace npu::isa
