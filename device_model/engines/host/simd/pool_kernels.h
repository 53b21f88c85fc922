// Pooling of floats, with each window's result kept in registers.
#pragma once

#include <cstdint>

namespace npu::simd {

// Neighbouring pixels of a result, whose windows have as many taps inside the image. Steps are in floats.
struct PoolRun {
  const float* image;  // At the first pixel's first tap.
  int64_t lines;
  int64_t line_step;
  int64_t taps;  // In each line.
  int64_t tap_step;
  int64_t pixels;
  int64_t pixel_step;
  int64_t channels;
  float* out;
  int64_t out_step;
};

// Takes the taps line by line, starting from zero or from minus infinity.
using PoolPixels = void (*)(const PoolRun& run);
PoolPixels pool_pixels(bool sums);

}  // namespace npu::simd
