// The Python arguments of a compiled region, as its executables see them.
#pragma once

#include <torch/csrc/autograd/python_variable.h>
#include <torch/csrc/utils/pybind.h>

#include "csrc/aten/lowered_program.h"

namespace npu::python {

// Adds a header and then a tensor's sizes and strides in turns, or a number's bits. Returns the tensor, if it is one.
inline const at::Tensor* add_facts(pybind11::handle input, aten::Words& facts) {
  if (THPVariable_Check(input.ptr())) {
    aten::describe(THPVariable_Unpack(input.ptr()), facts);
    return &THPVariable_Unpack(input.ptr());
  }
  if (PyFloat_Check(input.ptr())) {
    facts.append({~uint64_t{0}, std::bit_cast<uint64_t>(input.cast<double>())});
  } else {
    facts.append({~uint64_t{PyBool_Check(input.ptr()) ? 1U : 2U}, static_cast<uint64_t>(input.cast<int64_t>())});
  }
  return nullptr;
}

}  // namespace npu::python
