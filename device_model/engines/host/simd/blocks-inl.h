// Reads the codes and scales of a block, a vector of columns at a time. Highway includes this once for each target.
#if defined(NPU_BLOCKS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef NPU_BLOCKS_INL_H
#undef NPU_BLOCKS_INL_H
#else
#define NPU_BLOCKS_INL_H
#endif

#include "device_model/engines/host/simd/dot-inl.h"
#include "device_model/engines/host/simd/halves-inl.h"
#include "device_model/isa/block_formats.h"

HWY_BEFORE_NAMESPACE();
namespace npu::simd::HWY_NAMESPACE {

// Blocks are bytes, and so may start at any address.
template <class Tag>
HWY_INLINE hn::Vec<Tag> load_unaligned(Tag tag, const std::byte* from) {
#if HWY_TARGET == HWY_SCALAR
  hn::TFromD<Tag> lane;
  __builtin_memcpy(&lane, from, sizeof lane);
  return hn::Set(tag, lane);
#else
  return hn::BitCast(tag, hn::LoadU(hn::Repartition<uint8_t, Tag>(), reinterpret_cast<const uint8_t*>(from)));
#endif
}
HWY_INLINE Quads load_quads(const std::byte* from) { return load_unaligned(I(), from); }

// Twice each E2M1 float, plus 12.
HWY_INLINE Quads from_e2m1(Quads codes) {
  alignas(16) static constexpr uint8_t kValues[16] = {12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0};
#if HWY_TARGET == HWY_SCALAR
  uint32_t values = 0;
  for (int shift = 0; shift < 32; shift += 8) values |= uint32_t{kValues[hn::GetLane(codes) >> shift & 15]} << shift;
  return hn::Set(I(), static_cast<int32_t>(values));
#else
  const hn::Repartition<uint8_t, I> bytes;
  return hn::BitCast(I(), hn::TableLookupBytes(hn::LoadDup128(bytes, kValues), hn::BitCast(bytes, codes)));
#endif
}

// The columns from `column` on, of the block at `start`.
template <BlockFormat Format>
struct BlockView {
  static constexpr isa::BlockLayout kLayout = isa::layout_of(Format);
  static constexpr int kGroups = kLayout.depth / kLayout.group;
  static constexpr int kGroupQuads = kLayout.group / 4;
  using Scales = isa::BlockLayout::Scales;

  const std::byte* start;
  int64_t column;

  // One of the eight quads of a run, as it is stored: a code plus the format's zero in each byte.
  HWY_INLINE Quads quad(int64_t run, int index) const {
    constexpr int kLow = kLayout.low_bits();
    const std::byte* const planes = start + kLayout.scales_bytes() + run * kLayout.run_bytes() + column * 4;
    Quads codes = field<kLow>(planes, index, 0);
    if constexpr (kLayout.bits > kLow) {
      codes = hn::Or(codes, field<kLayout.bits - kLow>(planes + kLow * isa::BlockLayout::kQuadBytes, index, kLow));
    }
    if constexpr (kLayout.scales == Scales::kExponents) return from_e2m1(codes);
    return codes;
  }

  HWY_INLINE V scale(int64_t group) const {
    if constexpr (kLayout.scales == Scales::kExponents) {
      // 2^(exponent - 128), of which the least two are subnormal.
      const Quads exponent = load_bytes(reinterpret_cast<const uint8_t*>(start) + column);
      const Quads one = hn::Set(I(), 1);
      return hn::BitCast(D(), hn::IfThenElse(hn::Gt(exponent, one), hn::ShiftLeft<23>(hn::Sub(exponent, one)),
                                             hn::ShiftLeft<21>(hn::Add(exponent, one))));
    } else if constexpr (kLayout.scales == Scales::kHalves) {
      return half(0);
    } else if constexpr (kLayout.scales == Scales::kNibbles) {
      return hn::Mul(half(0), hn::ConvertTo(D(), hn::And(multiplier<uint8_t>(group, 0), hn::Set(I(), 15))));
    } else {
      return hn::Mul(half(0), hn::ConvertTo(D(), multiplier<int8_t>(group, 0)));
    }
  }

  HWY_INLINE V offset(int64_t group) const {
    if constexpr (kLayout.scales == Scales::kHalves) return half(1);
    if constexpr (kLayout.scales == Scales::kNibbles) {
      return hn::Mul(half(1), hn::ConvertTo(D(), hn::ShiftRight<4>(multiplier<uint8_t>(group, 0))));
    }
    return hn::Mul(half(1), hn::ConvertTo(D(), multiplier<int8_t>(group, 1)));
  }

 private:
  // The quad's `Bits` bits of a plane, moved to bit `place` of each byte.
  template <int Bits>
  static HWY_INLINE Quads field(const std::byte* plane, int index, int place) {
    const Quads row = load_quads(plane + index * Bits / 8 * isa::BlockLayout::kQuadBytes);
    if constexpr (Bits == 8) return row;
    const int shift = index * Bits % 8 - place;
    const Quads moved = shift == 0 ? row : shift > 0 ? hn::ShiftRightSame(row, shift) : hn::ShiftLeftSame(row, -shift);
    return hn::And(moved, repeated_byte(static_cast<uint8_t>(((1 << Bits) - 1) << place)));
  }

  HWY_INLINE V half(int64_t which) const {
    return from_float16(load_unaligned(HalfLanes(), start + (which * isa::kPanelColumns + column) * 2));
  }

  template <class Byte>
  HWY_INLINE Quads multiplier(int64_t group, int64_t which) const {
    const std::byte* const row = start + kLayout.halves_bytes() + group * kLayout.group_bytes();
    const Byte* const from = reinterpret_cast<const Byte*>(row) + which * isa::kPanelColumns + column;
    return hn::PromoteTo(I(), hn::LoadU(hn::Rebind<Byte, I>(), from));
  }
};

}  // namespace npu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
