#pragma once

#include <pybind11/pybind11.h>

#include "device_model/program/guarded_executable.h"

namespace npu::python {

// From (name, op, module_path, file, line).
Source to_source(const pybind11::tuple& parts);
// `given` is a tuple of a region's inputs, or a list of an exported model's dimensions.
Dims facts_of(pybind11::handle given);

using ExecutableClass = pybind11::class_<GuardedExecutable, std::shared_ptr<GuardedExecutable>>;
void bind_identities(ExecutableClass& executable);

// The place, the distance and the trips of each.
std::vector<std::array<int64_t, 3>> jumps_of(const Program& program);

}  // namespace npu::python
