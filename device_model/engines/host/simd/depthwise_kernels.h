// Depthwise convolution of floats by small windows. Each pixel is loaded once for a whole tile of the result.
#pragma once

#include "device_model/engines/host/simd/kernels.h"

namespace npu::simd {

struct DepthwiseShape {
  int size = 0;  // Of the window along a line, as the next is. A tile of two lines needs the same across them.
  int stride = 0;
  int lines = 0;  // Of the tile's results, as the next is.
  int width = 0;

  constexpr int width_read() const { return (width - 1) * stride + size; }
};
inline constexpr DepthwiseShape kLargestDepthwise{7, 2, 2, 8};

struct DepthwiseTile {
  // Those that it reads, line by line. The first channel of each is `offset` floats on.
  const float* const* pixels = nullptr;
  int64_t offset = 0;
  int64_t channels = 0;
  int64_t window_lines = 0;
  const float* panels = nullptr;
  int64_t panel_stride = 0;
  std::span<const OutputStep> steps;  // Their data is the same for every pixel.
  int64_t stored_width = 0;
  float* out = nullptr;
  int64_t pixel_stride = 0;
  int64_t line_stride = 0;
};

// Null if the target has none for this shape. The widths are 7 and 8.
using Depthwise = void (*)(const DepthwiseTile& tile);
Depthwise depthwise_tile(DepthwiseShape shape);

}  // namespace npu::simd
