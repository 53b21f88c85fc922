#include <cstring>

#include "device_model/engines/host/simd/half_kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "device_model/engines/host/simd/half_conversions.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "device_model/engines/host/simd/halves-inl.h"

HWY_BEFORE_NAMESPACE();
namespace npu::simd::HWY_NAMESPACE {
namespace {

// Each touches only `count` elements.
template <class Lanes>
HWY_INLINE hn::Vec<Lanes> load_part(const hn::TFromD<Lanes>* from, int64_t count) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  return hn::MaskedLoad(hn::FirstN(Lanes(), count), Lanes(), from);
#else
  hn::TFromD<Lanes> lanes[kLanes] = {};
  std::memcpy(lanes, from, count * sizeof(*from));
  return hn::LoadU(Lanes(), lanes);
#endif
}

template <class Lanes>
HWY_INLINE void store_part(hn::Vec<Lanes> value, hn::TFromD<Lanes>* to, int64_t count) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  hn::BlendedStore(value, hn::FirstN(Lanes(), count), Lanes(), to);
#else
  hn::TFromD<Lanes> lanes[kLanes];
  hn::StoreU(value, Lanes(), lanes);
  std::memcpy(to, lanes, count * sizeof(*to));
#endif
}

template <class From, class To, hn::Vec<To> (*Convert)(hn::Vec<From>)>
void convert_lanes(const Tile* arguments, const Tile& out, int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; ++row) {
    const auto* const from = arguments->row<hn::TFromD<From>>(row);
    auto* const to = out.row<hn::TFromD<To>>(row);
    int64_t column = 0;
    _Pragma("GCC unroll 4") for (; column + kLanes <= columns; column += kLanes) {
      hn::StoreU(Convert(hn::LoadU(From(), from + column)), To(), to + column);
    }
    if (const int64_t rest = columns - column; kLanes > 1 && rest > 0) {
      store_part<To>(Convert(load_part<From>(from + column, rest)), to + column, rest);
    }
  }
}

template <class Half>
TileRoutine conversion_of(DType from, DType to) {
  if (is_half(from)) return convert_lanes<HalfLanes, D, widened<Half>>;
  return is_half(to) ? convert_lanes<D, HalfLanes, narrowed<Half>> : convert_lanes<D, D, rounded<Half>>;
}

}  // namespace

TileRoutine get_half_conversion(DType half, DType from, DType to) {
  return half == DType::kF16 ? conversion_of<Float16>(from, to) : conversion_of<BFloat16>(from, to);
}

}  // namespace npu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace npu::simd {

HWY_EXPORT(get_half_conversion);

TileRoutine half_conversion(DType from, DType to) {
  const DType half = from == DType::kF32 ? to : from;
  if (!is_half(half) || (from != DType::kF32 && to != DType::kF32)) return nullptr;
  return HWY_DYNAMIC_DISPATCH(get_half_conversion)(half, from, to);
}
TileRoutine rounding_through(DType half) {
  return HWY_DYNAMIC_DISPATCH(get_half_conversion)(half, DType::kF32, DType::kF32);
}

}  // namespace npu::simd
#endif
