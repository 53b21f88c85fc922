#include "device_model/engines/host/simd/depthwise_kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "device_model/engines/host/simd/depthwise_kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "device_model/engines/host/simd/strip-inl.h"

HWY_BEFORE_NAMESPACE();
namespace npu::simd::HWY_NAMESPACE {
#if HWY_NATIVE_FMA && HWY_TARGET != HWY_SCALAR
namespace {

using isa::kPanelColumns;

// Only there does a part of a vector cost no more than a whole one.
constexpr bool kHasMasks = HWY_ARCH_X86 && kLanes == 16;
constexpr int kMostLines = HWY_TARGET == HWY_AVX2 ? 1 : 2;

// Adds one line of the image to the lines [First, End) of the tile. `taps` is the window's line for the tile's first.
template <int Size, int Stride, int Width, int First, int End, class Tile>
HWY_INLINE void add_line(Tile& tile, const float* const* pixels, int64_t offset, const float* taps) {
  V weights[End][Size];
  NPU_UNROLLED for (int line = First; line < End; ++line) {
    NPU_UNROLLED for (int x = 0; x < Size; ++x) {
      weights[line][x] = hn::LoadU(D(), taps + (x - line * Stride * Size) * kPanelColumns);
    }
  }
  NPU_UNROLLED for (int pixel = 0; pixel < (Width - 1) * Stride + Size; ++pixel) {
    const V value = tile.load(pixels[pixel] + offset, 0);
    NPU_UNROLLED for (int column = 0; column < Width; ++column) {
      const int x = pixel - column * Stride;
      if (x < 0 || x >= Size) continue;
      NPU_UNROLLED for (int line = First; line < End; ++line) {
        accumulate(tile.sums[line * Width + column][0], value, weights[line][x]);
      }
    }
  }
}

template <int Size, int Stride, int Lines, int Width, bool Ragged>
HWY_INLINE void convolve_vector(const DepthwiseTile& given, int64_t channel) {
  constexpr int kWidthRead = DepthwiseShape{Size, Stride, Lines, Width}.width_read();
  free_vector_registers();
  Sums<Lines * Width, 1, Ragged> tile;
  tile.lanes = std::min(kLanes, given.channels - channel);
  tile.each([](V& sum, int, int) NPU_INLINED { sum = hn::Zero(D()); });
  const float* const* pixels = given.pixels;
  const float* taps = given.panels + panel_offset(channel, given.panel_stride);
  const int64_t offset = given.offset + channel;
  const auto add_lines = [&]<int First, int End>(int64_t count) NPU_INLINED {
    NPU_ROLLED for (; count > 0; --count, pixels += kWidthRead, taps += Size * kPanelColumns) {
      add_line<Size, Stride, Width, First, End>(tile, pixels, offset, taps);
    }
  };
  add_lines.template operator()<0, 1>(Lines == 1 ? given.window_lines : Stride);
  if constexpr (Lines == 2) {
    add_lines.template operator()<0, 2>(Size - Stride);
    add_lines.template operator()<1, 2>(Stride);
  }
  for (const OutputStep& step : given.steps) tile.apply({step.op, step.data, 0, step.bound, step.through}, channel);
  float* out = given.out + channel;
  const int64_t stored_width = given.stored_width;
  const int64_t pixel_stride = given.pixel_stride;
  const int64_t line_stride = given.line_stride;
  NPU_UNROLLED for (int column = 0; column < Width; ++column, out += pixel_stride) {
    if (column == stored_width) break;
    NPU_UNROLLED for (int line = 0; line < Lines; ++line) {
      const V sum = tile.sums[line * Width + column][0];
      Ragged ? store_first(sum, out + line * line_stride, tile.lanes) : hn::StoreU(sum, D(), out + line * line_stride);
    }
  }
}

template <int Size, int Stride, int Lines, int Width>
void convolve(const DepthwiseTile& given) {
  int64_t channel = 0;
  for (; channel + (kHasMasks ? 1 : kLanes) <= given.channels; channel += kLanes) {
    convolve_vector<Size, Stride, Lines, Width, kHasMasks>(given, channel);
  }
  if constexpr (!kHasMasks) {
    if (channel < given.channels) convolve_vector<Size, Stride, Lines, Width, true>(given, channel);
  }
}

template <int Size, int Stride>
Depthwise with_one_line(DepthwiseShape shape) {
  return shape.width == 7 ? convolve<Size, Stride, 1, 7> : convolve<Size, Stride, 1, 8>;
}

template <int Size, int Stride>
Depthwise with_window(DepthwiseShape shape) {
  if (shape.lines == 1) return with_one_line<Size, Stride>(shape);
  if (shape.lines > kMostLines) return nullptr;
  return shape.width == 7 ? convolve<Size, Stride, kMostLines, 7> : convolve<Size, Stride, kMostLines, 8>;
}

template <int Size>
Depthwise with_size(DepthwiseShape shape) {
  return shape.stride == 1 ? with_window<Size, 1>(shape) : with_window<Size, 2>(shape);
}

}  // namespace

Depthwise get_depthwise_tile(DepthwiseShape shape) {
  if (shape.stride > 2) return nullptr;
  if (shape.size == 1) return shape.lines == 1 && shape.stride == 1 ? with_one_line<1, 1>(shape) : nullptr;
  if (shape.size == 3) return with_size<3>(shape);
  if (shape.size == 5) return with_size<5>(shape);
  return shape.size == 7 ? with_size<7>(shape) : nullptr;
}
#else
Depthwise get_depthwise_tile(DepthwiseShape /*shape*/) { return nullptr; }
#endif

}  // namespace npu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace npu::simd {

HWY_EXPORT(get_depthwise_tile);
Depthwise depthwise_tile(DepthwiseShape shape) { return HWY_DYNAMIC_DISPATCH(get_depthwise_tile)(shape); }

}  // namespace npu::simd
#endif
