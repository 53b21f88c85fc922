#pragma once

#include <algorithm>
#include <cstring>

#include "device_model/engines/matrix/integer/integer_windows.h"

namespace npu {

// The rows of the left matrix that a task multiplies.
struct RowBand {
  const EngineContext* context = nullptr;
  const IntegerWindows* windows = nullptr;
  IntegerWindows::Range range{};
  int64_t depth = 0;
  bool is_reused = false;  // Whether more than one block of columns will want them.

  // Where only the last strip may be short.
  int64_t first_row_of(int64_t strip) const { return std::min(range.count, strip * simd::kStripRows); }

  // Each row is followed by `fill` up to a multiple of `Step` bytes. A stride needs the windows' slack too.
  template <int64_t Step>
  void copy(int64_t first_row, int64_t rows, uint8_t* to, int64_t stride_bytes, uint8_t fill) const {
    windows->copy(*context, {range.group, range.first + first_row, rows}, to, stride_bytes);
    const int64_t tail = round_up(depth, Step) - depth;
    for (int64_t row = 0; tail > 0 && row < rows; ++row) std::memset(to + row * stride_bytes + depth, fill, tail);
  }
};

}  // namespace npu
