// Ops that read a tensor's bits as another type.
#include "compiler/ops/axes.h"
#include "compiler/ops/elementwise/float8.h"
#include "compiler/ops/families.h"

namespace npu::compiler {
namespace {

Value view_as_type(const Call& call) {
  const Value self = call.tensor(0);
  const DType dtype = call.dtype_or(1, self.dtype());
  if (dtype == self.dtype()) return self;
  Shape shape = self.shape();
  if (size_bytes(dtype) != size_bytes(self.dtype())) {
    NPU_CHECK(self.rank() > 0 && shape.back() * size_bytes(self.dtype()) % size_bytes(dtype) == 0, "the last axis of ",
              name_of(self.dtype()), to_string(shape), " does not hold a whole number of ", name_of(dtype));
    shape.back() = shape.back() * size_bytes(self.dtype()) / size_bytes(dtype);
  }
  if (self.count() == 0) return zeros(call.graph, dtype, shape);
  const DType stored_as = dtype == DType::kBool ? DType::kU8 : dtype;
  const Value bits = emit(call.graph, op::Reinterpret{}, stored_as, {element_count(shape)}, {flatten(self)});
  return convert(reshape(bits, shape), dtype);
}

const Float8Format& format_in(const Call& call) {
  const Float8Format* format = float8_format(call.text(1));
  NPU_SUPPORTS(format != nullptr, "the NPU cannot convert ", call.text(1));
  return *format;
}

}  // namespace

void add_reinterpreting_ops(OpTable& table) {
  // In eager mode it is a view, which needs no kernel.
  define(table, {"view.dtype"}, OpKind::kCompiledOnly, view_as_type);
  // These take a tensor, and PyTorch's name for the format.
  define(table, {"npu::decode_float8"}, OpKind::kCompiledOnly,
         [](const Call& call) { return decode_float8(call.tensor(0), format_in(call)); });
  define(table, {"npu::encode_float8"}, OpKind::kCompiledOnly,
         [](const Call& call) { return encode_float8(convert(call.tensor(0), DType::kF32), format_in(call)); });
}

}  // namespace npu::compiler
