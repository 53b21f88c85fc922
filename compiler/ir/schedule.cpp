#include "compiler/ir/schedule.h"

#include "compiler/ir/errors.h"
#include "device_model/isa/disassembler.h"
#include "device_model/isa/fault.h"

namespace npu::compiler {
namespace {

isa::Instruction example_of(const Task& task) {
  std::vector<uint64_t> words;
  std::vector<std::pair<int64_t, Size>> sized;
  encode(task.instruction, words, sized);
  try {
    return std::move(isa::decode(words)[0]);
  } catch (const Fault& fault) {
    fail<InternalError>(fault.what());
  }
}

std::string text_of(const Task& task) { return isa::disassemble(example_of(task)); }

}  // namespace

void encode(const sized::Instruction& instruction, std::vector<uint64_t>& words,
            std::vector<std::pair<int64_t, Size>>& sized) {
  isa::encode(instruction, words, [&](Size word) {
    if (!word.is_fixed()) sized.emplace_back(words.size(), word);
    words.push_back(word.example());
  });
}

bool is_same_walk(const sized::Operand& a, const sized::Operand& b) {
  if (!is_same(a.offset, b.offset) || !is_same(a.sizes, b.sizes)) return false;
  for (size_t axis = 0; axis < a.sizes.size(); ++axis) {
    if (!is_same(a.sizes[axis], 1) && !is_same(a.strides[axis], b.strides[axis])) return false;
  }
  return true;
}

const sized::Vector* as_plain_copy(const sized::Instruction& instruction) {
  const auto* vector = std::get_if<sized::Vector>(&instruction);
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
    const auto state_of = [&](const sized::Operand& operand) -> State& {
      NPU_VERIFY(operand.buffer >= 0 && operand.buffer < schedule.buffer_count() &&
                     operand.end_bytes().example() <= schedule.size_bytes(operand.buffer).example(),
                 "an operand leaves its buffer in ", text_of(task));
      return states[operand.buffer];
    };
    example_of(task);
    for_each_access(task, isa::Access::kRead, [&](const sized::Operand& operand) {
      NPU_VERIFY(state_of(operand) != State::kBlank, "a buffer is read before it is written in ", text_of(task));
      state_of(operand) = State::kRead;
    });
    for_each_access(task, isa::Access::kWrite, [&](const sized::Operand& operand) {
      NPU_VERIFY(state_of(operand) != State::kRead, "a buffer is written after it is read in ", text_of(task));
      state_of(operand) = State::kWritten;
    });
  }
  for (size_t buffer = 0; buffer < schedule.arguments.size(); ++buffer) {
    NPU_VERIFY(states[buffer] != State::kBlank || schedule.size_bytes(static_cast<int64_t>(buffer)) == 0,
               "output buffer ", buffer, " is never written");
  }
}

std::string dump(const Schedule& schedule, const OriginSets& origin_sets, const SourceMap& sources) {
  std::string text;
  for (const Task& task : schedule.tasks) {
    for (const Task& each : task.body.empty() ? std::span(&task, 1) : task.body) {
      text += text_of(each) + "  # " + describe(sources, origin_sets.sources(each.origins)) + '\n';
    }
  }
  return text;
}

}  // namespace npu::compiler
