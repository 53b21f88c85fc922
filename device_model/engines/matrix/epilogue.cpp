#include "device_model/engines/matrix/epilogue.h"

#include "device_model/engines/host/panels.h"
#include "device_model/engines/vector/backtrack.h"
#include "device_model/engines/vector/half_roundings.h"

namespace npu {
namespace {

bool has_dense_rows(const isa::Operand& operand) {
  return operand.dtype == DType::kF32 && (operand.strides.back() == 1 || operand.sizes.back() == 1);
}

// The step that uses `value`, if exactly one does, and only once.
std::optional<int64_t> only_user(const isa::VectorProgram& program, int64_t value) {
  int64_t uses = 0;
  int64_t user = 0;
  for (int64_t index = value + 1; index < std::ssize(program); ++index) {
    const int64_t count = std::ranges::count(program[index].arguments, value);
    uses += count;
    if (count > 0) user = index;
  }
  return uses == 1 ? std::optional(user) : std::nullopt;
}

}  // namespace

std::optional<Epilogue::RegisterStep> Epilogue::as_register_step(const isa::VectorProgram& program,
                                                                 const isa::Step& step, int64_t value,
                                                                 const std::vector<isa::Operand>& inputs) {
  if (step.op == VectorOp::kAdd || step.op == VectorOp::kMul) {
    const isa::Step& other = program[step.arguments[step.arguments[0] == value ? 1 : 0]];
    if (other.op == VectorOp::kLoad && has_dense_rows(inputs[other.immediate])) {
      return RegisterStep{step.op, inputs[other.immediate]};
    }
  } else if (step.op == VectorOp::kMax || step.op == VectorOp::kMin) {
    const isa::Step& other = program[step.arguments[1]];
    const auto bound = from_immediate<float>(other.immediate, DType::kF32);
    if (other.op == VectorOp::kConstant && !std::isnan(bound)) return RegisterStep{step.op, std::nullopt, bound};
  }
  return std::nullopt;
}

Epilogue::Epilogue(isa::VectorProgram program, const std::vector<isa::Operand>& inputs,
                   const std::vector<isa::Operand>& outputs) {
  program = without_idle_roundings(std::move(program));
  if (std::ranges::count(program, VectorOp::kProduct, &isa::Step::op) == 1) {
    int64_t value = std::ranges::find(program, VectorOp::kProduct, &isa::Step::op) - program.begin();
    while (steps_.size() < kMaxOutputSteps) {
      std::optional<int64_t> user = only_user(program, value);
      if (!user) break;
      std::optional<RegisterStep> step = as_register_step(program, program[*user], value, inputs);
      if (program[*user].op == VectorOp::kConvert) {
        user = only_user(program, *user);
        const std::optional<DType> half = user ? rounding_at(program, *user) : std::nullopt;
        if (half) step = RegisterStep{.op = VectorOp::kConvert, .through = *half};
      }
      if (!step) break;
      steps_.push_back(*step);
      value = *user;
      program[value] = {VectorOp::kProduct, DType::kF32};
    }
  }
  program = without_unused_steps(program);
  if (program.size() == 2 && program[0].op == VectorOp::kProduct && has_dense_rows(outputs[program[1].immediate])) {
    direct_output_ = outputs[program[1].immediate];
  } else {
    rest_.emplace(program, inputs, outputs, 1);
  }
}

bool Epilogue::treats_rows_alike() const {
  return std::ranges::all_of(steps_, [](const RegisterStep& step) {
    return !step.operand || step.operand->strides[step.operand->rank() - 2] == 0;
  });
}

std::span<simd::OutputStep> Epilogue::bind(const EngineContext& context, int64_t batch, int64_t row, int64_t column,
                                           std::span<simd::OutputStep, kMaxOutputSteps> storage) const {
  for (size_t index = 0; index < steps_.size(); ++index) {
    const auto& [op, operand, bound, through] = steps_[index];
    storage[index] = {op, nullptr, 0, bound, through};
    if (!operand) continue;
    const Tile matrix = matrix_of(*operand, context.start(*operand), batch);
    storage[index].data = matrix.row<float>(row) + column;
    storage[index].row_stride = matrix.row_stride;
  }
  return storage.first(steps_.size());
}

}  // namespace npu
