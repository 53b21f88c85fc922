#include "device_model/engines/host/simd/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "device_model/engines/host/simd/grouped_kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "device_model/engines/host/simd/strip-inl.h"

HWY_BEFORE_NAMESPACE();
namespace npu::simd::HWY_NAMESPACE {
namespace {

using isa::kPanelColumns;

struct GroupedPanels : FloatPanels {
  // A host with no multiply-add is slow at any width.
  static constexpr int widest(int /*rows*/) { return HWY_NATIVE_FMA ? FloatPanels::widest(kStripRows) : 1; }

  // `factor(pixel, part, channel)` gives each lane that channel of its group.
  template <int Rows, int Width, bool Ragged, class Factor>
  static HWY_INLINE void add_taps(Sums<Rows, Width, Ragged>& tile, const Strip& strip, int64_t column,
                                  const Factor& factor) {
    const int64_t stride = strip.panel_stride;
    const int64_t size = strip.depth;
    const float* panel = static_cast<const float*>(strip.panels) + panel_offset(column, stride);
    const float* const* const end = strip.left + strip.segments * kStripRows;
    for (const float* const* left = strip.left; left != end; left += kStripRows) {
      const float* pixels[Rows];
      NPU_UNROLLED for (int row = 0; row < Rows; ++row) pixels[row] = left[row] + (column & -size);
      NPU_ROLLED for (int64_t channel = 0; channel < size; ++channel, panel += kPanelColumns) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
        // Or GCC loads a tile's pixels before this loop, only to copy them to the stack.
        asm volatile("" ::: "memory");
#endif
        V weights[Width];
        NPU_UNROLLED for (int part = 0; part < Width; ++part) weights[part] =
            load(panel + panel_offset(part * kLanes, stride));
        tile.each([&](V& sum, int row, int part)
                      NPU_INLINED { add(sum, factor(pixels[row], part, channel), weights[part]); });
      }
    }
  }

  template <int Rows, int Width, bool Ragged>
  static HWY_INLINE void multiply(Sums<Rows, Width, Ragged>& tile, const Strip& strip, int64_t column) {
    const int64_t size = strip.depth;
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
    const auto groups = hn::And(hn::Iota(I(), 0), hn::Set(I(), -size));
    add_taps(tile, strip, column, [&](const float* pixel, int part, int64_t channel) NPU_INLINED {
      return V{_mm512_permutexvar_ps(hn::Add(groups, hn::Set(I(), channel)).raw, load(pixel + part * kLanes).raw)};
    });
#else
#if HWY_TARGET == HWY_AVX2
    if (size == 4) {
      return add_taps(tile, strip, column, [](const float* pixel, int part, int64_t channel) NPU_INLINED {
        return V{_mm256_permutevar_ps(load(pixel + part * kLanes).raw, hn::Set(I(), channel).raw)};
      });
    }
#endif
    // A vector lies within one group.
    add_taps(tile, strip, column, [&](const float* pixel, int part, int64_t channel) NPU_INLINED {
      return splat(pixel[(kLanes == 8 ? part * kLanes : part * kLanes & -size) + channel]);
    });
#endif
  }
};

}  // namespace

MultiplyStrip get_grouped_strip() { return compute_strip<GroupedPanels>; }

}  // namespace npu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace npu::simd {

HWY_EXPORT(get_grouped_strip);
MultiplyStrip grouped_strip() { return HWY_DYNAMIC_DISPATCH(get_grouped_strip)(); }

}  // namespace npu::simd
#endif
