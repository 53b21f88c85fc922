#include "device_model/engines/host/panels.h"

#include <algorithm>
#include <cstring>

#include "device_model/engines/host/vector_routines.h"

namespace npu {
namespace {

using isa::kPanelColumns;

constexpr int64_t kRunRows = 64;
// Dense rows of floats are read a few at a time, so that the host's prefetchers can follow each.
constexpr int64_t kDenseRunRows = 8;

// Calls `fill(from, to, rows, width)` for each run of each panel's rows. Spare columns are zero.
template <class T, class Fill>
void for_each_run(const Tile& source, int64_t source_bytes, int64_t depth, int64_t columns, T* panels,
                  int64_t panel_stride, const Fill& fill) {
  const int64_t run_rows = source.column_stride == 1 && source_bytes == sizeof(float) ? kDenseRunRows : kRunRows;
  for (int64_t k = 0; k < depth; k += run_rows) {
    const int64_t rows = std::min(run_rows, depth - k);
    for (int64_t column = 0; column < columns; column += kPanelColumns) {
      const int64_t width = std::min(kPanelColumns, columns - column);
      T* to = panels + column / kPanelColumns * panel_stride + k * kPanelColumns;
      Tile from = source;
      from.data += (k * source.row_stride + column * source.column_stride) * source_bytes;
      if (width < kPanelColumns) std::fill_n(to, rows * kPanelColumns, T{0});
      fill(from, to, rows, width);
    }
  }
}

template <class T>
void copy_run(const Tile& from, T* to, int64_t rows, int64_t width) {
  if (width < kPanelColumns || from.column_stride != 1) {
    return copy_tile(from, tile_of(to, kPanelColumns), rows, width, sizeof(T));
  }
  for (int64_t row = 0; row < rows; ++row) {
    std::memcpy(to + row * kPanelColumns, from.row<T>(row), kPanelColumns * sizeof(T));
  }
}

}  // namespace

Tile matrix_of(const isa::Operand& operand, std::byte* start, int64_t batch) {
  const size_t batch_rank = operand.sizes.size() - 2;
  const int64_t offset = offset_of(batch, DimsView(operand.sizes).first(batch_rank), operand.strides);
  return {start + offset * size_bytes(operand.dtype), operand.strides[batch_rank], operand.strides.back()};
}

void pack_panels(const Tile& source, DType dtype, int64_t depth, int64_t columns, float* panels, int64_t panel_stride) {
  if (dtype == DType::kF32) return for_each_run(source, 4, depth, columns, panels, panel_stride, copy_run<float>);
  const TileRoutine widen = find_conversion(dtype, DType::kF32);
  std::array<uint16_t, kRunRows * kPanelColumns> halves;
  for_each_run(source, 2, depth, columns, panels, panel_stride, [&](Tile from, float* to, int64_t rows, int64_t width) {
    if (from.column_stride != 1) {
      copy_run(from, halves.data(), rows, width);
      from = tile_of(halves.data(), kPanelColumns);
    }
    const bool is_flat = width == kPanelColumns && from.row_stride == width;
    widen(&from, tile_of(to, kPanelColumns), is_flat ? 1 : rows, is_flat ? rows * width : width);
  });
}

void pack_half_panels(const Tile& source, int64_t depth, int64_t columns, uint16_t* panels, int64_t panel_stride) {
  for_each_run(source, 2, depth, columns, panels, panel_stride, copy_run<uint16_t>);
}

}  // namespace npu
