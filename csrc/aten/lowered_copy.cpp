#include "csrc/aten/lowered_copy.h"

#include "csrc/aten/lowered_program.h"
#include "csrc/backend/tensor_memory.h"

namespace npu::aten {
namespace {

constexpr size_t kCachedCopies = 1024;

DType integer_of(size_t size_bytes) {
  if (size_bytes <= 2) return size_bytes == 1 ? DType::kU8 : DType::kI16;
  return size_bytes == 4 ? DType::kI32 : DType::kI64;
}

std::shared_ptr<const LoweredProgram> compile_copy(const at::Tensor& destination, const at::Tensor& source) {
  Dims sizes = destination.sizes().vec();
  std::array strides{destination.strides().vec(), Dims(sizes.size(), 0)};
  for (int64_t back = 1; back <= source.dim(); ++back) {
    if (source.size(-back) != 1) strides[1][sizes.size() - back] = source.stride(-back);
  }
  // An element that is only moved is one or two integers, whatever it means.
  const bool moves = destination.dtype() == source.dtype();
  const DType from = moves ? integer_of(source.itemsize()) : to_dtype(source.scalar_type());
  const int64_t parts = static_cast<int64_t>(source.itemsize()) / size_bytes(from);
  sizes.push_back(parts);
  for (Dims& dims : strides) {
    for (int64_t& stride : dims) stride *= parts;
    dims.push_back(1);
  }
  coalesce(sizes, strides);
  compiler::Graph graph;
  const compiler::Value input = compiler::add_input(graph, from, sizes, strides[1]);
  add_output(moves ? input : convert(input, to_dtype(destination.scalar_type())), strides[0]);
  return std::make_shared<const LoweredProgram>(std::move(graph), compiler::OriginNames{"aten::copy_"},
                                                compiler::Options{{"fold_constants"}});
}

}  // namespace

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
