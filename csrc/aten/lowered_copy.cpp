#include "csrc/aten/lowered_copy.h"

#include "compiler/ops/elementwise/float8.h"
#include "csrc/aten/lowered_program.h"
#include "csrc/backend/tensor_memory.h"

namespace npu::aten {
namespace {

constexpr size_t kCachedCopies = 1024;

DType integer_of(size_t size_bytes) {
  if (size_bytes <= 2) return size_bytes == 1 ? DType::kU8 : DType::kI16;
  return size_bytes == 4 ? DType::kI32 : DType::kI64;
}

const compiler::Float8Format* float8_format(at::ScalarType type) {
  return c10::isFloat8Type(type) ? compiler::float8_format(c10::toString(type)) : nullptr;
}

compiler::Value cast(compiler::Value value, at::ScalarType from, at::ScalarType to) {
  if (const auto* format = float8_format(from)) value = decode_float8(value, *format);
  const auto* format = float8_format(to);
  return format != nullptr ? encode_float8(convert(value, DType::kF32), *format) : convert(value, to_dtype(to));
}

std::shared_ptr<const LoweredProgram> compile_copy(const at::Tensor& destination, const at::Tensor& source) {
  Dims sizes = destination.sizes().vec();
  std::array strides{destination.strides().vec(), Dims(sizes.size(), 0)};
  for (int64_t back = 1; back <= source.dim(); ++back) {
    if (source.size(-back) != 1) strides[1][sizes.size() - back] = source.stride(-back);
  }
  // An element that is only moved is one or two integers, whatever it means.
  const bool moves = destination.dtype() == source.dtype();
  const DType from = moves || float8_format(source.scalar_type()) != nullptr ? integer_of(source.itemsize())
                                                                             : to_dtype(source.scalar_type());
  const int64_t parts = static_cast<int64_t>(source.itemsize()) / size_bytes(from);
  sizes.push_back(parts);
  for (Dims& dims : strides) {
    for (int64_t& stride : dims) stride *= parts;
    dims.push_back(1);
  }
  coalesce(sizes, strides);
  compiler::Graph graph;
  const compiler::Value input =
      compiler::add_input(graph, from, compiler::shape_of(sizes), compiler::shape_of(strides[1]));
  add_output(moves ? input : cast(input, source.scalar_type(), destination.scalar_type()),
             compiler::shape_of(strides[0]));
  return std::make_shared<const LoweredProgram>(std::move(graph), "aten::copy_", compiler::Options{{"fold_constants"}});
}

}  // namespace

bool device_converts(at::ScalarType type) {
  return float8_format(type) != nullptr || type == at::kBool ||
         (c10::isFloatingType(type) && !c10::isFloat8Type(type) && type != at::kFloat4_e2m1fn_x2) ||
         (c10::isIntegralType(type, /*includeBool=*/false) && !c10::isBarebonesUnsignedType(type));
}

void copy_on_device(const at::Tensor& destination, const at::Tensor& source) {
  // Never destroyed, as other threads may still copy at exit.
  static auto& programs = *new ProgramCache<LoweredProgram>(kCachedCopies);
  if (destination.numel() == 0) return;
  Words key;
  describe(destination, key);
  describe(source, key);
  programs.find_or_make(key, [&] { return compile_copy(destination, source); })
      ->launch(std::array{backend::read_address(source), backend::write_address(destination)},
               destination.device().index());
}

}  // namespace npu::aten
