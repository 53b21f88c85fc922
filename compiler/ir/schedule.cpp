#include "compiler/ir/schedule.h"

#include "compiler/errors.h"
#include "device_model/isa/disassembler.h"
#include "device_model/isa/fault.h"

namespace npu::compiler {

bool is_same_walk(const isa::Operand& a, const isa::Operand& b) {
  if (a.offset != b.offset || a.sizes != b.sizes) return false;
  for (size_t axis = 0; axis < a.sizes.size(); ++axis) {
    if (a.sizes[axis] > 1 && a.strides[axis] != b.strides[axis]) return false;
  }
  return true;
}

const isa::Vector* as_plain_copy(const isa::Instruction& instruction) {
  const auto* vector = std::get_if<isa::Vector>(&instruction);
  return vector != nullptr && vector->program.size() == 2 && vector->program[0].op == VectorOp::kLoad ? vector
                                                                                                      : nullptr;
}

void verify(const Schedule& schedule) {
  enum class State : uint8_t { kBlank, kWritten, kRead };
  std::vector<State> states(schedule.buffer_count());
  for (size_t buffer = 0; buffer < schedule.arguments.size(); ++buffer) {
    if (schedule.arguments[buffer].kind != Argument::Kind::kWrite) states[buffer] = State::kRead;
  }
  for (const Task& task : schedule.tasks) {
    const auto state_of = [&](const isa::Operand& operand) -> State& {
      NPU_VERIFY(operand.buffer >= 0 && operand.buffer < schedule.buffer_count() &&
                     operand.end_bytes() <= schedule.size_bytes(operand.buffer),
                 "an operand leaves its buffer in ", isa::disassemble(task.instruction));
      return states[operand.buffer];
    };
    try {
      isa::validate(task.instruction);
    } catch (const Fault& fault) {
      fail<InternalError>(fault.what(), ", in ", isa::disassemble(task.instruction));
    }
    for_each_access(task, isa::Access::kRead, [&](const isa::Operand& operand) {
      NPU_VERIFY(state_of(operand) != State::kBlank, "a buffer is read before it is written in ",
                 isa::disassemble(task.instruction));
      state_of(operand) = State::kRead;
    });
    for_each_access(task, isa::Access::kWrite, [&](const isa::Operand& operand) {
      NPU_VERIFY(state_of(operand) != State::kRead, "a buffer is written after it is read in ",
                 isa::disassemble(task.instruction));
      state_of(operand) = State::kWritten;
    });
  }
  for (size_t buffer = 0; buffer < schedule.arguments.size(); ++buffer) {
    NPU_VERIFY(states[buffer] != State::kBlank || schedule.size_bytes(static_cast<int64_t>(buffer)) == 0,
               "output buffer ", buffer, " is never written");
  }
}

std::string describe_origins(const Task& task, const OriginNames& origins) {
  std::string text;
  for (const int origin : task.origins) {
    if (origin < std::ssize(origins)) text += (text.empty() ? "" : "; ") + origins[origin];
  }
  return text;
}

std::string dump(const Schedule& schedule, const OriginNames& origins) {
  std::string text;
  for (const Task& task : schedule.tasks) {
    text += isa::disassemble(task.instruction) + "  # " + describe_origins(task, origins) + '\n';
  }
  return text;
}

}  // namespace npu::compiler
