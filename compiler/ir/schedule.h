// The second IR: device instructions in order, on buffers that have no addresses yet.
#pragma once

#include <set>

#include "compiler/ir/graph.h"
#include "compiler/ir/instructions.gen.h"
#include "device_model/isa/codec.h"
#include "device_model/program/executable.h"

namespace npu::compiler {

struct Task {
  sized::Instruction instruction;
  std::vector<int> origins;  // Sets of the graph's `origin_sets`. Those of a product come first.
  // The buffers whose values it computes, as they were before any was moved or fused away. Empty if no fates are
  // wanted.
  std::vector<int64_t> computes;
  // A loop or a branch stands as one task until memory is planned. These take its place then, and have no bodies.
  std::vector<Task> body;
};

// The tasks of a region's graph. Their buffers are its inputs, its outputs, and then its arena.
struct Body {
  std::vector<Task> tasks;
  Size arena_bytes;
};

// Where the elements of a buffer went.
struct Home {
  int64_t buffer = isa::kNoBuffer;
  Size offset;
  int64_t destination = isa::kNoBuffer;  // Of the copy that this saved. It may have moved on as well.
};

// An output that a launch may bind to the memory of an input.
struct Overwrite {
  int64_t input;
  sized::Operand output;
};

struct Parameter {
  Argument::Kind kind = Argument::Kind::kRead;
  Size size_bytes;
};

// Every element of a temporary or an output is written once, before anything reads its buffer.
struct Schedule {
  std::vector<Parameter> arguments;  // The first buffers: the graph's inputs, outputs and folded constants.
  Shape temporary_bytes;             // The others.
  std::vector<Task> tasks;
  std::vector<Overwrite> overwrites;
  std::vector<int64_t> node_buffers;  // By node of the graph, if it owns one.
  std::vector<Home> homes;            // By buffer, if it has moved into another.

  int64_t buffer_count() const { return std::ssize(arguments) + std::ssize(temporary_bytes); }
  bool is_temporary(int64_t buffer) const { return buffer >= std::ssize(arguments); }
  Home home_of(int64_t buffer) const {
    const bool has_moved = buffer >= 0 && buffer < std::ssize(homes) && homes[buffer].buffer != isa::kNoBuffer;
    return has_moved ? homes[buffer] : Home{buffer};
  }
  Size size_bytes(int64_t buffer) const {
    return is_temporary(buffer) ? temporary_bytes[buffer - arguments.size()] : arguments[buffer].size_bytes;
  }
};

// Calls `visit(operand, access)` for each operand of the task. A body only counts as writing the buffers that it
// writes, since it reads nothing there but what it wrote.
template <class AnyTask, class Visit>
void for_each_use(AnyTask& task, Visit&& visit) {
  if (task.body.empty()) return isa::for_each_operand(task.instruction, visit);
  std::set<int64_t> written;
  for (auto& inner : task.body) {
    isa::for_each_operand(inner.instruction, [&](const sized::Operand& operand, isa::Access access) {
      if (access == isa::Access::kWrite) written.insert(operand.buffer);
    });
  }
  for (auto& inner : task.body) {
    isa::for_each_operand(inner.instruction, [&](auto& operand, isa::Access access) {
      visit(operand, written.contains(operand.buffer) ? isa::Access::kWrite : access);
    });
  }
}

// Calls `visit(operand)` for each operand of the task that has this access to memory.
template <class AnyTask, class Visit>
void for_each_access(AnyTask& task, isa::Access wanted, Visit&& visit) {
  for_each_use(task, [&](auto& operand, isa::Access access) {
    if (access == wanted && operand.buffer != isa::kNoBuffer) visit(operand);
  });
}

// The vector program of a vector instruction, or the epilogue of a matrix one.
template <bool IsConst>
struct ProgramParts {
  template <class T>
  using Ref = std::conditional_t<IsConst, const T&, T&>;
  Ref<isa::VectorProgram> steps;
  Ref<std::vector<sized::Operand>> inputs;
  Ref<std::vector<sized::Operand>> outputs;
};

template <class AnyInstruction>
auto program_of(AnyInstruction& instruction) {
  using Parts = ProgramParts<std::is_const_v<AnyInstruction>>;
  return std::visit(
      [](auto& kind) -> std::optional<Parts> {
        if constexpr (requires { kind.epilogue; }) return Parts{kind.epilogue, kind.inputs, kind.outputs};
        if constexpr (requires { kind.program; }) return Parts{kind.program, kind.inputs, kind.outputs};
        return std::nullopt;
      },
      instruction);
}

// Whether the two operands are known to give each point the same element offset.
bool is_same_walk(const sized::Operand& a, const sized::Operand& b);

// The instruction, if it is a vector program that only moves one operand to another.
const sized::Vector* as_plain_copy(const sized::Instruction& instruction);

// Appends the instruction's words, with the example of each size. The sizes that are not fixed are added to `sized`.
void encode(const sized::Instruction& instruction, std::vector<uint64_t>& words,
            std::vector<std::pair<int64_t, Size>>& sized);

// Throws InternalError if, at the example sizes, an instruction is invalid, leaves its buffers, or reads what is not
// yet written.
void verify(const Schedule& schedule);
std::string dump(const Schedule& schedule, const OriginSets& origin_sets, const SourceMap& sources);

}  // namespace npu::compiler
