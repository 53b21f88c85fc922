#pragma once

#include <pybind11/pybind11.h>

namespace npu::python {

// Adds torch_npu._C.simulation.
void bind_simulation(pybind11::module_& extension);

}  // namespace npu::python
