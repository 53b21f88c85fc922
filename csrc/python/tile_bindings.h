#pragma once

#include <pybind11/pybind11.h>

namespace npu::python {

// Adds the submodule `tiles` to torch_npu._C.
void bind_tiles(pybind11::module_& extension);

}  // namespace npu::python
