#pragma once

#include "compiler/ir/shape.h"
#include "device_model/isa/operand.h"

// The ISA's operand and instructions, with a Size wherever the device has an integer size.
namespace npu::compiler::sized {

struct Operand {
  int64_t buffer = isa::kNoBuffer;
  DType dtype = DType::kF32;
  Size offset;
  Shape sizes;
  Shape strides;

  int64_t rank() const { return std::ssize(sizes); }
  Size end_bytes() const { return (offset + span_elements(sizes, strides)) * size_bytes(dtype); }

  template <class Self, class Visit>
  static void fields(Self& self, Visit&& visit) {
    isa::Operand::fields(self, visit);
  }
};

}  // namespace npu::compiler::sized
