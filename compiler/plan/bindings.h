#pragma once

#include "compiler/plan/memory_plan.h"

namespace npu::compiler {

// Where the buffers of a schedule are in the memory that a launch binds: the program's arguments, and then its arena.
struct Bindings {
  struct Place {
    int64_t binding = 0;
    Size offset_bytes;
  };
  std::vector<Parameter> arguments;
  std::vector<Place> places;   // By buffer.
  int64_t constant_count = 0;  // Of the last arguments.

  int64_t arena() const { return std::ssize(arguments); }
};

// The schedule's last arguments are the pieces of derived constants, and `piece_counts` says how many each has. The
// pieces of a constant lie end to end in one argument.
Bindings bind_buffers(const Schedule& schedule, const MemoryPlan& plan, std::span<const size_t> piece_counts);

// Has the task's operands name bindings in place of buffers.
void bind_operands(Task& task, const Bindings& bindings);

}  // namespace npu::compiler
