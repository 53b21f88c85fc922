#include "device_model/engines/host/simd/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "device_model/engines/host/simd/matrix_kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "device_model/engines/host/simd/strip-inl.h"

HWY_BEFORE_NAMESPACE();
namespace npu::simd::HWY_NAMESPACE {
namespace {

using isa::kPanelColumns;

struct DensePanels : FloatPanels {
  static constexpr bool kRepeats = true;

  template <int Rows, int Width, bool Ragged>
  static HWY_INLINE void multiply(Sums<Rows, Width, Ragged>& tile, const Strip& strip, int64_t column) {
    // The widest tiles read L2 faster than the hardware fetches ahead.
    if (kLanes == 16 && Rows > 4 && Width == 4 && strip.segments * strip.depth > 160) {
      const int64_t stride = strip.panel_stride;
      tile.template multiply<DensePanels>(strip, column, [&](const float* row, const V*) NPU_INLINED {
        NPU_UNROLLED for (int part = 0; part < Width; ++part) {
          __builtin_prefetch(row + part * stride + 6 * kPanelColumns, 0, 3);
        }
      });
    } else {
      tile.template multiply<DensePanels>(strip, column);
    }
  }
};

struct DepthwisePanels : FloatPanels {
  static constexpr int widest(int /*rows*/) { return FloatPanels::widest(kStripRows); }

  template <int Rows, int Width, bool Ragged>
  static HWY_INLINE void multiply(Sums<Rows, Width, Ragged>& tile, const Strip& strip, int64_t column) {
    const float* panel = static_cast<const float*>(strip.panels) + panel_offset(column, strip.panel_stride);
    const float* const* left = strip.left;
    column += strip.left_offset;
    for (int64_t tap = 0; tap < strip.segments; ++tap, panel += kPanelColumns, left += kStripRows) {
      V weights[Width];
      NPU_UNROLLED for (int part = 0; part < Width; ++part) {
        weights[part] = load(panel + panel_offset(part * kLanes, strip.panel_stride));
      }
      tile.each([&](V& sum, int row, int part)
                    NPU_INLINED { sum = fused(tile.load(left[row] + column, part), weights[part], sum); });
    }
  }
};

}  // namespace

MultiplyStrip get_strip(bool depthwise) {
  return depthwise ? compute_strip<DepthwisePanels> : compute_strip<DensePanels>;
}

}  // namespace npu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace npu::simd {

HWY_EXPORT(get_strip);
MultiplyStrip multiply_strip() { return HWY_DYNAMIC_DISPATCH(get_strip)(false); }
MultiplyStrip depthwise_strip() { return HWY_DYNAMIC_DISPATCH(get_strip)(true); }

}  // namespace npu::simd
#endif
