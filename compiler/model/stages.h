// Cuts a module at each size that it reads from the device, since a program's sizes are fixed when it is launched.
#pragma once

#include "compiler/model/module.h"

namespace npu::model {

struct Stage {
  // It has all the variables, but those that it does not depend on are 0. It repeats the earlier calls that give the
  // shapes of what it is carried. Nothing reads their results, so they compile to nothing.
  Module module;
  // What each of its inputs and outputs is to the whole. The bound of the size that it gives is unused, as are updates.
  std::vector<Binding> inputs;
  std::vector<Binding> outputs;
};

// An output is given by the stage that computes it, and the updates by the last.
std::vector<Stage> split_into_stages(const Module& module);

}  // namespace npu::model
