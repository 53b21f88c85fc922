// A matrix in compressed rows times a dense one.
#include <algorithm>

#include "device_model/engines/engine.h"
#include "device_model/engines/host/simd/numeric_kernels.h"
#include "device_model/isa/fault.h"

namespace npu {
namespace {

constexpr int64_t kProductsPerTask = 1 << 14;

void require_below(int64_t index, int64_t least, int64_t end, const char* what) {
  if (index >= least && index < end) return;
  throw Fault(FaultKind::kIndexOutOfRange, std::string("index out of range: a sparse matrix has the ") + what + ' ' +
                                               std::to_string(index) + ", which is not from " + std::to_string(least) +
                                               " to " + std::to_string(end - 1));
}

template <class T>
void multiply_sparse(const isa::SparseMatmul& product, simd::NumericKernels<T> kernels, const EngineContext& context) {
  const auto* starts = context.start<int64_t>(product.starts);
  const auto* columns = context.start<int64_t>(product.columns);
  const int64_t count = product.values.sizes[0];
  const int64_t rows = product.out.sizes[0];
  const int64_t width = product.out.sizes[1];
  // Before any thread starts, so that the fault is the same on every host.
  for (int64_t row = 0; row <= rows; ++row)
    require_below(starts[row], row > 0 ? starts[row - 1] : 0, count + 1, "start");
  for (int64_t at = starts[0]; at < starts[rows]; ++at) require_below(columns[at], 0, product.dense.sizes[0], "column");
  context.pool.run_ranges(rows, kProductsPerTask / width / (count / rows + 1), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      // A program may give `out` the memory of the indices, so they are not trusted a second time.
      const int64_t first = std::clamp<int64_t>(starts[row], 0, count);
      const simd::SparseRow<T> factors{columns + first, context.start<T>(product.values) + first,
                                       std::clamp(starts[row + 1], first, count) - first,
                                       static_cast<uint64_t>(product.dense.sizes[0] - 1)};
      kernels.combine_rows(context.start<T>(product.out) + row * product.out.strides[0], width,
                           context.start<T>(product.dense), product.dense.strides[0], factors);
    }
  });
}

}  // namespace

Routine prepare_routine(const isa::SparseMatmul& instruction) {
  if (instruction.out.dtype == DType::kF32) {
    return std::bind_front(multiply_sparse<float>, instruction, simd::numeric_kernels<float>());
  }
  return std::bind_front(multiply_sparse<double>, instruction, simd::numeric_kernels<double>());
}

}  // namespace npu
