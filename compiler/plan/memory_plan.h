#pragma once

#include "compiler/ir/schedule.h"

namespace npu::compiler {

// Where each temporary lies in the one arena of a launch.
struct MemoryPlan {
  std::vector<int64_t> offset_bytes;  // By temporary.
  int64_t arena_bytes = 0;
  // The most bytes that hold values at any one instruction, counting a value and what overwrites it in place as one.
  // No plan can be smaller.
  int64_t peak_live_bytes = 0;
};

// Without `reuse`, every temporary has memory of its own.
MemoryPlan plan_memory(const Schedule& schedule, bool reuse = true);

// Replays the schedule on the plan, sharing no reasoning with the planner. Throws InternalError if a value could be
// overwritten before its last read.
void verify(const Schedule& schedule, const MemoryPlan& plan);

}  // namespace npu::compiler
