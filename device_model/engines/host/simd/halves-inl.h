// Vectors of floats from and to the 16-bit types, as the `convert` op has them. Highway includes this once for each
// target. `Half` is Float16 or BFloat16.
#if defined(NPU_HALVES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef NPU_HALVES_INL_H
#undef NPU_HALVES_INL_H
#else
#define NPU_HALVES_INL_H
#endif

#include "device_model/engines/host/simd/lanes-inl.h"
#include "device_model/isa/dtype.h"

HWY_BEFORE_NAMESPACE();
namespace npu::simd::HWY_NAMESPACE {

using HalfLanes = hn::Rebind<uint16_t, D>;
using Halves = hn::Vec<HalfLanes>;

#if HWY_TARGET == HWY_NEON || (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2)
using Float16Lanes = hn::Rebind<hwy::float16_t, D>;
HWY_INLINE V from_float16(Halves bits) { return hn::PromoteTo(D(), hn::BitCast(Float16Lanes(), bits)); }
HWY_INLINE Halves to_float16(V value) { return hn::BitCast(HalfLanes(), hn::DemoteTo(Float16Lanes(), value)); }
#else
// Where the host cannot convert, Highway truncates and has no infinities.
HWY_NOINLINE inline V from_float16(Halves bits) {
  uint16_t from[kLanes];
  float to[kLanes];
  hn::StoreU(bits, HalfLanes(), from);
  for (int lane = 0; lane < kLanes; ++lane) to[lane] = static_cast<float>(std::bit_cast<Float16>(from[lane]));
  return hn::LoadU(D(), to);
}
HWY_NOINLINE inline Halves to_float16(V value) {
  float from[kLanes];
  uint16_t to[kLanes];
  hn::StoreU(value, D(), from);
  for (int lane = 0; lane < kLanes; ++lane) to[lane] = Float16(from[lane]).bits;
  return hn::LoadU(HalfLanes(), to);
}
#endif

// Rounding a NaN as a number may carry its payload into its sign. The plain NaN has none to carry.
HWY_INLINE V with_plain_nan(V value) {
  return hn::IfThenElse(hn::Eq(value, value), value, hn::BitCast(D(), hn::Set(I(), 0x7FC00000)));
}

// For a number, or the plain NaN. The x86 forms add a half, unless the value is a tie whose last kept bit is even.
HWY_INLINE V number_as_bfloat16(V value) {
  const auto bits = hn::BitCast(I(), value);
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  const __mmask16 rises = _mm512_test_epi32_mask(bits.raw, _mm512_set1_epi32(0x17FFF));
  const hn::Vec<I> sum{_mm512_mask_add_epi32(bits.raw, rises, bits.raw, _mm512_set1_epi32(0x8000))};
#elif HWY_TARGET == HWY_AVX2
  const hn::Vec<I> half{_mm256_sign_epi32(_mm256_set1_epi32(0x8000), hn::And(bits, hn::Set(I(), 0x17FFF)).raw)};
  const auto sum = hn::Add(bits, half);
#else
  const auto sum = hn::Add(hn::Add(bits, hn::Set(I(), 0x7FFF)), hn::And(hn::ShiftRight<16>(bits), hn::Set(I(), 1)));
#endif
  return hn::BitCast(D(), hn::And(sum, hn::Set(I(), -0x10000)));
}

HWY_INLINE V rounded_to_bfloat16(V value) { return number_as_bfloat16(with_plain_nan(value)); }

template <class Half>
HWY_INLINE V widened(Halves bits) {
  if constexpr (std::is_same_v<Half, Float16>) return from_float16(bits);
  return hn::BitCast(D(), hn::ShiftLeft<16>(hn::PromoteTo(I(), bits)));
}

template <class Half>
HWY_INLINE Halves narrowed(V value) {
  if constexpr (std::is_same_v<Half, Float16>) return to_float16(value);
  const auto bits = hn::BitCast(hn::RebindToUnsigned<D>(), rounded_to_bfloat16(value));
  return hn::TruncateTo(HalfLanes(), hn::ShiftRight<16>(bits));
}

// The nearest `Half`, as a float.
template <class Half>
HWY_INLINE V rounded(V value) {
  if constexpr (std::is_same_v<Half, Float16>) return from_float16(to_float16(value));
  return rounded_to_bfloat16(value);
}

template <class Half>
HWY_INLINE V load_widened(const Half* from) {
#if HWY_TARGET == HWY_AVX2
  // One shuffle within each 128 bits does the work of a widening and a shift.
  if constexpr (std::is_same_v<Half, BFloat16>) {
    const auto places = hn::Add(hn::Mul(hn::Iota(I(), 0), hn::Set(I(), 0x02020000)), hn::Set(I(), 0x01008080));
    return hn::BitCast(D(),
                       hn::TableLookupBytesOr0(hn::LoadDup128(I(), reinterpret_cast<const int32_t*>(from)), places));
  } else {
    // AMD Zen 1 converts from a register 8% faster than from memory, and that is what a lone row waits for.
    Halves bits = hn::LoadU(HalfLanes(), reinterpret_cast<const uint16_t*>(from));
    asm("" : "+x"(bits.raw));
    return from_float16(bits);
  }
#endif
  return widened<Half>(hn::LoadU(HalfLanes(), reinterpret_cast<const uint16_t*>(from)));
}

}  // namespace npu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
