// A mask as an integer. Highway includes this once for each target.
#if defined(NPU_MASKS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef NPU_MASKS_INL_H
#undef NPU_MASKS_INL_H
#else
#define NPU_MASKS_INL_H
#endif

#include "device_model/engines/host/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace npu::simd::HWY_NAMESPACE {

// A bit for each lane, from the lowest.
template <class Tag>
HWY_INLINE uint64_t lane_bits(Tag d, hn::Mask<Tag> mask) {
  static_assert(hn::MaxLanes(Tag()) <= 16);
  uint64_t stored = 0;
  hn::StoreMaskBits(d, mask, reinterpret_cast<uint8_t*>(&stored));
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  // GCC 12 folds the widening into the comparison. If it then spills the result, it stores 16 bits and loads 64.
  auto bits = static_cast<uint16_t>(stored);
  asm("" : "+r"(bits));
  return bits;
#else
  return stored;
#endif
}

}  // namespace npu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
