#include <algorithm>
#include <cmath>

#include "device_model/engines/engine.h"
#include "device_model/engines/host/scratch.h"
#include "device_model/engines/host/simd/pool_kernels.h"
#include "device_model/engines/host/vector_routines.h"

namespace npu {
namespace {

// Pixels with fewer channels than this would leave most of each vector idle, so a run of them is taken as one row.
constexpr int64_t kFewChannels = 8;
// A larger window is read in the order of memory, a tap at a time.
constexpr int64_t kMostTapsInRegisters = 64;

// The pixels of one output row that one tap of the window reaches.
struct TapRun {
  int64_t first;  // Output column.
  int64_t count;
  Tile pixels;
  int64_t position;  // Of the first pixel, as y * W + x.
};

// The first index i at which `start + i * step` is not negative.
int64_t first_reaching_zero(int64_t start, int64_t step) { return start >= 0 ? 0 : ceil_div(-start, step); }

template <class Visit>
void for_each_tap(const isa::Pool& pool, const float* image, int64_t out_y, const Visit& visit) {
  const auto& [window_y, window_x] = pool.window;
  const Dims& strides = pool.image.strides;
  const int64_t width = pool.image.sizes[2];
  for (int64_t tap_y = 0; tap_y < window_y.size; ++tap_y) {
    const int64_t y = window_y.source(out_y, tap_y);
    if (y < 0 || y >= pool.image.sizes[1]) continue;
    for (int64_t tap_x = 0; tap_x < window_x.size; ++tap_x) {
      const int64_t start = window_x.source(0, tap_x);
      const int64_t first = first_reaching_zero(start, window_x.stride);
      const int64_t end = std::min(pool.out.sizes[2], first_reaching_zero(start - width, window_x.stride));
      if (first >= end) continue;
      const int64_t x = window_x.source(first, tap_x);
      const Tile pixels = tile_of(image + y * strides[1] + x * strides[2], window_x.stride * strides[2]);
      visit(TapRun{first, end - first, pixels, y * width + x});
    }
  }
}

void combine_row(const isa::Pool& pool, TileRoutine combine, const float* image, int64_t y, const Tile& out) {
  const int64_t channels = pool.out.sizes[3];
  const float identity = pool.kind == PoolKind::kSum ? 0.0F : -INFINITY;
  copy_tile(tile_of(&identity, 0, 0), out, pool.out.sizes[2], channels, sizeof(float));
  for_each_tap(pool, image, y, [&](const TapRun& run) {
    std::array<Tile, 2> arguments{tile_of(out.row<float>(run.first), out.row_stride), run.pixels};
    if (channels >= kFewChannels || out.row_stride != channels) {
      return combine(arguments.data(), arguments[0], run.count, channels);
    }
    if (run.pixels.row_stride != channels) {
      thread_local Scratch scratch;
      arguments[1] = tile_of(scratch.get<float>(run.count * channels), channels);
      copy_tile(run.pixels, arguments[1], run.count, channels, sizeof(float));
    }
    combine(arguments.data(), arguments[0], 1, run.count * channels);
  });
}

// The taps of one window that are inside the image, along one axis.
struct InnerTaps {
  int64_t source;  // Of the first.
  int64_t count;
};

InnerTaps inner_taps(const isa::WindowAxis& axis, int64_t index, int64_t size) {
  const int64_t start = axis.source(index, 0);
  const int64_t first = first_reaching_zero(start, axis.dilation);
  const int64_t end = std::min(axis.size, first_reaching_zero(start - size, axis.dilation));
  return first < end ? InnerTaps{axis.source(index, first), end - first} : InnerTaps{0, 0};
}

void pool_row(const isa::Pool& pool, simd::PoolPixels pool_pixels, const float* image, int64_t y, const Tile& out) {
  const auto& [window_y, window_x] = pool.window;
  const Dims& sizes = pool.image.sizes;
  const Dims& strides = pool.image.strides;
  const InnerTaps lines = inner_taps(window_y, y, sizes[1]);
  const int64_t width = pool.out.sizes[2];
  const int64_t whole_end =
      std::min(width, first_reaching_zero(window_x.source(0, window_x.size - 1) - sizes[2], window_x.stride));
  for (int64_t x = 0, pixels = 0; x < width; x += pixels) {
    const InnerTaps taps = inner_taps(window_x, x, sizes[2]);
    pixels = taps.count == window_x.size ? whole_end - x : 1;
    pool_pixels({.image = image + lines.source * strides[1] + taps.source * strides[2],
                 .lines = lines.count,
                 .line_step = window_y.dilation * strides[1],
                 .taps = taps.count,
                 .tap_step = window_x.dilation * strides[2],
                 .pixels = pixels,
                 .pixel_step = window_x.stride * strides[2],
                 .channels = sizes[3],
                 .out = out.row<float>(x),
                 .out_step = out.row_stride});
  }
}

void argmax_row(const isa::Pool& pool, const float* image, int64_t y, const Tile& out) {
  thread_local Scratch value_scratch;
  thread_local Scratch position_scratch;
  const int64_t width = pool.out.sizes[2];
  const int64_t channels = pool.out.sizes[3];
  auto* values = value_scratch.get<float>(width * channels);
  auto* positions = position_scratch.get<int32_t>(width * channels);
  std::fill_n(values, width * channels, -INFINITY);
  std::fill_n(positions, width * channels, -1);
  for_each_tap(pool, image, y, [&](const TapRun& run) {
    for (int64_t pixel = 0; pixel < run.count; ++pixel) {
      const float* __restrict from = run.pixels.row<float>(pixel);
      float* __restrict best = values + (run.first + pixel) * channels;
      int32_t* __restrict where = positions + (run.first + pixel) * channels;
      const auto here = static_cast<int32_t>(run.position + pixel * pool.window.x.stride);
      for (int64_t channel = 0; channel < channels; ++channel) {
        // Masks keep the loop free of branches, so that it vectorises.
        const float value = from[channel];
        const int32_t wins = -(int32_t{value > best[channel]} | int32_t{value != value} | int32_t{where[channel] < 0});
        best[channel] = std::bit_cast<float>((std::bit_cast<int32_t>(value) & wins) |
                                             (std::bit_cast<int32_t>(best[channel]) & ~wins));
        where[channel] = (here & wins) | (where[channel] & ~wins);
      }
    }
  });
  for (int64_t x = 0; x < width; ++x) std::copy_n(positions + x * channels, channels, out.row<int64_t>(x));
}

}  // namespace

Routine prepare_routine(const isa::Pool& instruction) {
  const VectorOp op = instruction.kind == PoolKind::kSum ? VectorOp::kAdd : VectorOp::kMax;
  const bool suits_registers =
      instruction.out.sizes[3] >= kFewChannels && instruction.window.taps() <= kMostTapsInRegisters;
  const simd::PoolPixels pool_pixels = suits_registers ? simd::pool_pixels(op == VectorOp::kAdd) : nullptr;
  return [pool = instruction, pool_pixels, combine = find_routine(op, DType::kF32)](const EngineContext& context) {
    const Dims& sizes = pool.out.sizes;
    const Dims& strides = pool.out.strides;
    const int64_t grain = (32 << 10) / (sizes[2] * sizes[3]) / pool.window.taps();
    context.pool.run_ranges(sizes[0] * sizes[1], grain, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        const int64_t index = row / sizes[1];
        const int64_t y = row % sizes[1];
        const float* image = context.start<float>(pool.image) + index * pool.image.strides[0];
        const int64_t offset_bytes = (index * strides[0] + y * strides[1]) * size_bytes(pool.out.dtype);
        const Tile out{context.start(pool.out) + offset_bytes, strides[2], 1};
        if (pool.kind == PoolKind::kArgmax) {
          argmax_row(pool, image, y, out);
        } else if (pool_pixels != nullptr) {
          pool_row(pool, pool_pixels, image, y, out);
        } else {
          combine_row(pool, combine, image, y, out);
        }
      }
    });
  };
}

}  // namespace npu
