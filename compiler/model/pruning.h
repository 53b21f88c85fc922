// Finds and drops the statements of a module that nothing needs.
#pragma once

#include "compiler/model/module.h"

namespace npu::model {

// For each statement, whether it is an input, an assertion, a read of a size or the edge of a loop or a branch, or one
// of those or of `roots` depends on it.
std::vector<bool> find_live_statements(const Module& module, const std::vector<Ref>& roots);

// With the same variables, sources, inputs and outputs. The module has no updates, and no facts of its own.
Module without_dead_statements(const Module& module);

}  // namespace npu::model
