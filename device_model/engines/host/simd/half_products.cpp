#include "device_model/engines/host/simd/half_kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "device_model/engines/host/simd/half_products.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "device_model/engines/host/simd/strip-inl.h"

HWY_BEFORE_NAMESPACE();
namespace npu::simd::HWY_NAMESPACE {
namespace {

template <class Half>
struct WidenedPanels : FloatPanels {
  using Element = Half;
  static constexpr bool kRepeats = true;

  // A host with no multiply-add is slow at any width.
  static constexpr int widest(int rows) { return HWY_NATIVE_FMA ? FloatPanels::widest(rows) : 1; }
  static HWY_INLINE V load(const Half* from) { return load_widened(from); }

  template <int Rows, int Width, bool Ragged>
  static HWY_INLINE void multiply(Sums<Rows, Width, Ragged>& tile, const Strip& strip, int64_t column) {
    if constexpr (Rows >= kFewestKeepingRows) {
      if (strip.kept != nullptr) {
        Keeper<Width> keeper(strip, column);
        return tile.template multiply<WidenedPanels>(
            strip, column, [&](const Half*, const V* right) NPU_INLINED { keeper.store(right); });
      }
    }
    tile.template multiply<WidenedPanels>(strip, column);
  }
};

}  // namespace

MultiplyStrip get_half_strip(DType half) {
  return half == DType::kF16 ? compute_strip<WidenedPanels<Float16>> : compute_strip<WidenedPanels<BFloat16>>;
}

}  // namespace npu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace npu::simd {

HWY_EXPORT(get_half_strip);
MultiplyStrip multiply_half_strip(DType half) { return HWY_DYNAMIC_DISPATCH(get_half_strip)(half); }

}  // namespace npu::simd
#endif
