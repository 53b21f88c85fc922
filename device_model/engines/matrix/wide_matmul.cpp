// Products of 64-bit elements: a panel of the right matrix at a time, by a band of the left one's rows.
#include <algorithm>

#include "device_model/engines/engine.h"
#include "device_model/engines/host/panels.h"
#include "device_model/engines/host/scratch.h"
#include "device_model/engines/host/simd/kernels.h"
#include "device_model/engines/host/vector_routines.h"

namespace npu {
namespace {

using isa::kPanelColumns;
using simd::kWideRows;

constexpr int64_t kWideBandRows = 128;
constexpr int64_t kElementBytes = 8;

Tile from_element(const EngineContext& context, const isa::Operand& operand, int64_t batch, int64_t row,
                  int64_t column) {
  Tile matrix = matrix_of(operand, context.start(operand), batch);
  matrix.data += (row * matrix.row_stride + column * matrix.column_stride) * kElementBytes;
  return matrix;
}

void multiply(const isa::WideMatmul& matmul, simd::MultiplyWide kernel, const EngineContext& context) {
  const int64_t rows = matmul.out.sizes[matmul.out.rank() - 2];
  const int64_t columns = matmul.out.sizes.back();
  const int64_t depth = matmul.a.sizes.back();
  const int64_t panels = ceil_div(columns, kPanelColumns);
  const int64_t bands = ceil_div(rows, kWideBandRows);
  const int64_t count = element_count(matmul.out.sizes) / (rows * columns) * bands * panels;
  context.pool.run_ranges(count, 4096 / depth / std::min(rows, kWideBandRows), [&](int64_t begin, int64_t end) {
    thread_local Scratch scratch;
    const Tile panel = tile_of(scratch.get<uint64_t>(depth * kPanelColumns), kPanelColumns);
    std::array<uint64_t, kWideRows * kPanelColumns> storage;
    const Tile sums = tile_of(storage.data(), kPanelColumns);
    for (int64_t index = begin; index < end; ++index) {
      const int64_t batch = index / panels / bands;
      const int64_t first_row = index / panels % bands * kWideBandRows;
      const int64_t column = index % panels * kPanelColumns;
      const int64_t width = std::min(kPanelColumns, columns - column);
      if (width < kPanelColumns) std::fill_n(panel.row<uint64_t>(0), depth * kPanelColumns, 0);
      copy_tile(from_element(context, matmul.b, batch, 0, column), panel, depth, width, kElementBytes);
      for (int64_t row = first_row; row < std::min(rows, first_row + kWideBandRows); row += kWideRows) {
        std::array<const std::byte*, kWideRows> left;
        for (int next = 0; next < kWideRows; ++next) {
          left[next] = from_element(context, matmul.a, batch, std::min(row + next, rows - 1), 0).data;
        }
        kernel(left.data(), matmul.a.strides.back(), panel.data, depth, sums.data);
        copy_tile(sums, from_element(context, matmul.out, batch, row, column), std::min<int64_t>(kWideRows, rows - row),
                  width, kElementBytes);
      }
    }
  });
}

}  // namespace

Routine prepare_routine(const isa::WideMatmul& instruction) {
  return std::bind_front(multiply, instruction, simd::multiply_wide(instruction.out.dtype));
}

}  // namespace npu
