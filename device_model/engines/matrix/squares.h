#pragma once

#include "device_model/isa/operand.h"

namespace npu {

// Points at each pixel of a square of the image that starts at `start`, line by line, or at `padding` outside it.
template <int Side, class T>
void point_at_square(const isa::Operand& image, const T* start, int64_t top, int64_t left, const T* padding,
                     const T** pixels) {
  const int64_t height = image.sizes[1];
  const int64_t width = image.sizes[2];
  const int64_t line_stride = image.strides[1];
  const int64_t pixel_stride = image.strides[2];
  const auto point = [&](const auto& is_inside) {
    for (int64_t y = top; y < top + Side; ++y) {
      for (int64_t x = left; x < left + Side; ++x) {
        *pixels++ = is_inside(y, x) ? start + y * line_stride + x * pixel_stride : padding;
      }
    }
  };
  if (top >= 0 && top + Side <= height && left >= 0 && left + Side <= width) {
    point([](int64_t, int64_t) { return true; });
  } else {
    point([&](int64_t y, int64_t x) { return y >= 0 && y < height && x >= 0 && x < width; });
  }
}

}  // namespace npu
