#include "device_model/engines/host/lookahead.h"

#include <utility>

namespace npu {

void Lookahead::clear() {
  parts_.clear();
  part_ = 0;
  at_ = lines_ = 0;
}

void Lookahead::add(Tile tile, int64_t rows, int64_t columns, int64_t element_bytes, Use use) {
  if (rows > 1 && tile.row_stride < tile.column_stride && tile.row_stride > 0) {
    std::swap(rows, columns);
    std::swap(tile.row_stride, tile.column_stride);
  }
  if (tile.column_stride * element_bytes >= kCacheLineBytes) return;
  int64_t row_bytes = ((columns - 1) * tile.column_stride + 1) * element_bytes;
  const int64_t stride_bytes = tile.row_stride * element_bytes;
  if (stride_bytes < row_bytes + kCacheLineBytes) row_bytes += (std::exchange(rows, 1) - 1) * stride_bytes;
  parts_.push_back({tile.data, stride_bytes, row_bytes, rows, use});
  // Rows that start at different places in their lines may each touch one more.
  const int64_t start =
      rows > 1 && stride_bytes % kCacheLineBytes != 0 ? kCacheLineBytes - 1 : place_in_line(tile.data);
  lines_ += rows * ((start + row_bytes + kCacheLineBytes - 1) / kCacheLineBytes);
}

}  // namespace npu
