#pragma once

#include "device_model/isa/dims.h"
#include "device_model/isa/dtype.h"

namespace npu::isa {

inline constexpr int64_t kMaxRank = 64;
inline constexpr int64_t kMaxElements = int64_t{1} << 48;
inline constexpr int64_t kMaxWindowValue = int64_t{1} << 20;
inline constexpr int64_t kPanelColumns = 16;
// The rows to give each panel of a matrix of `depth`. Spare ones keep long panels from sharing the host's cache sets.
constexpr int64_t panel_rows(int64_t depth) { return depth >= 256 && depth % 32 == 0 ? depth + 12 : depth; }
// The most products of two 9-bit differences that an i32 can always sum.
inline constexpr int64_t kMaxIntegerDepth = 32768;
// The buffer of an operand that only the `offset` op uses.
inline constexpr int64_t kNoBuffer = -1;

enum class Access { kRead, kWrite };

// A strided view of one of the program's buffers. The offset and the strides count elements.
struct Operand {
  int64_t buffer = kNoBuffer;
  DType dtype = DType::kF32;
  int64_t offset = 0;
  Dims sizes;
  Dims strides;

  int64_t rank() const { return static_cast<int64_t>(sizes.size()); }
  int64_t end_bytes() const { return (offset + span_elements(sizes, strides)) * size_bytes(dtype); }
  bool is_contiguous() const { return npu::is_contiguous(sizes, strides); }
  bool is_contiguous(size_t last_axes) const {
    return npu::is_contiguous(DimsView(sizes).last(last_axes), DimsView(strides).last(last_axes));
  }
  bool operator==(const Operand&) const = default;

  template <class Self, class Visit>
  static void fields(Self& self, Visit&& visit) {
    visit("buffer", self.buffer, Access::kRead);
    visit("dtype", self.dtype, Access::kRead);
    visit("offset", self.offset, Access::kRead);
    visit("sizes", self.sizes, Access::kRead);
    visit("strides", self.strides, Access::kRead);
  }
};

// One axis of a sliding window. Tap `t` of position `p` reads `p * stride - padding + t * dilation`.
struct WindowAxis {
  int64_t size = 1;
  int64_t stride = 1;
  int64_t padding = 0;
  int64_t dilation = 1;

  int64_t source(int64_t position, int64_t tap) const { return position * stride - padding + tap * dilation; }
  bool operator==(const WindowAxis&) const = default;

  template <class Self, class Visit>
  static void fields(Self& self, Visit&& visit) {
    visit("size", self.size, Access::kRead);
    visit("stride", self.stride, Access::kRead);
    visit("padding", self.padding, Access::kRead);
    visit("dilation", self.dilation, Access::kRead);
  }
};

struct Window {
  WindowAxis y;
  WindowAxis x;

  int64_t taps() const { return y.size * x.size; }
  bool is_dense_3x3() const { return y == WindowAxis{3, 1, y.padding, 1} && x == WindowAxis{3, 1, x.padding, 1}; }
  bool operator==(const Window&) const = default;

  template <class Self, class Visit>
  static void fields(Self& self, Visit&& visit) {
    visit("y", self.y, Access::kRead);
    visit("x", self.x, Access::kRead);
  }
};

}  // namespace npu::isa
