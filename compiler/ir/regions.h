// Builds loops and branches. What depends on a region's variables, or on a value that has entered it, runs inside it.
#pragma once

#include <functional>

#include "compiler/ir/builder.h"

namespace npu::compiler {

class RegionBuilder {
 public:
  // The region is passed over unless `condition`, which is one bool, is true.
  explicit RegionBuilder(Value condition);

  // What a pass of the region starts with: `first`, and then what the pass before gave it.
  Value variable(Value first);
  // The same value, but what is computed from it is computed only when the region runs.
  Value enter(Value outer) const;

  // These give each variable's last value, and `next` has the value of each after a pass, with its type and shape.
  // There is another pass while `again` is true. `trips` is their number, or 0 if the data decides.
  std::vector<Value> close_loop(Value again, const std::vector<Value>& next, Size trips = 0) const;
  // There is one pass at most.
  std::vector<Value> close_branch(const std::vector<Value>& next) const;

 private:
  std::vector<Value> close(op::Close settings, Value again, const std::vector<Value>& next) const;

  Value open_;
  std::vector<Value> variables_;
  int stored_count_ = 0;  // Of the variables that have elements.
};

// `rows` with `row` at the i64 `place` along its first axis.
Value with_row(Value rows, Value place, Value row);

// A fixed number of steps is unrolled up to this, which lets neighbouring steps fuse.
inline constexpr int64_t kMaxUnrolledSteps = 4096;

// Gives the next states and one output, from the states and each sequence's element.
using StepFunction = std::function<Value(std::vector<Value>& states, const std::vector<Value>& elements)>;
// Walks along axis 0 of `sequences`, which is not empty, and stacks the outputs. `states` become the last ones.
Value walk_steps(const std::vector<Value>& sequences, bool is_reversed, std::vector<Value>& states,
                 const StepFunction& step);

}  // namespace npu::compiler
