// Finds the left bytes that are too large for the products of clipped_kernels.cpp, and takes them out of their band.
#include <algorithm>
#include <bit>
#include <utility>

#include "device_model/engines/host/simd/byte_kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "device_model/engines/host/simd/clipping_kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "device_model/engines/host/simd/dot-inl.h"
#include "device_model/engines/host/simd/masks-inl.h"

HWY_BEFORE_NAMESPACE();
namespace npu::simd::HWY_NAMESPACE {

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
namespace {

using enum Reading;

constexpr int32_t kEvenBytes = 0x00FF00FF;

template <Reading How>
HWY_INLINE hn::Vec<Pairs> pair_sums(Quads left) {
  const Quads ones = repeated_byte(1);
  hn::Vec<Pairs> sums;
  asm("vpmaddubsw %2, %1, %0"
      : "=v"(sums.raw)
      : "v"((How == kSigned ? ones : left).raw), "v"((How == kSigned ? left : ones).raw));
  return sums;
}

// A bit for each quad that could overflow 16 bits. Both quads of a couple have the same.
template <Reading How>
HWY_INLINE uint64_t large_quads(hn::Vec<Pairs> sums) {
  if constexpr (How == kCouples) sums = hn::Add(sums, hn::BitCast(Pairs(), hn::Shuffle2301(hn::BitCast(I(), sums))));
  const auto is_large =
      How == kSigned ? hn::Gt(hn::Abs(sums), hn::Set(Pairs(), 128)) : hn::Gt(sums, hn::Set(Pairs(), 256));
  return lane_bits(I(), hn::Ne(hn::BitCast(I(), hn::VecFromMask(Pairs(), is_large)), hn::Zero(I())));
}

HWY_INLINE bool could_saturate(uint32_t quad) {
  return (((quad & kEvenBytes) + (quad >> 8 & kEvenBytes)) & 0x01000100) != 0;
}

int64_t choose_reading(ClippedBand& band, uint8_t flipped_bits) {
  constexpr int64_t kSampleQuads = 512;
  constexpr int64_t kClippingTime = 150;
  constexpr int64_t kCoupledTime = 84;
  constexpr int64_t kSignedTime = 104;
  const int64_t rows = std::min(band.rows, ceil_div(kSampleQuads, band.stride) + 1);
  const int64_t quads = std::min(band.depth / 8 * 2, kSampleQuads / 2);  // Whole couples, with nothing past the depth.
  std::array<int64_t, 3> times{rows * quads * kCoupledTime, rows * quads * 100, rows * quads * kSignedTime};
  for (int64_t row = 0; row < rows; ++row) {
    const int32_t* const middle = band.left + quotient(band.rows * (2 * row + 1), 2 * rows) * band.stride +
                                  (band.depth / 4 - quads) / (2 * kLanes) * kLanes;
    for (int64_t quad = 0; quad < quads; quad += kLanes) {
      const Quads left = hn::Xor(hn::LoadU(I(), middle + quad), repeated_byte(flipped_bits));
      const auto time_of = [&](uint64_t large) NPU_INLINED {
        return kClippingTime * std::popcount(large & ((uint64_t{1} << std::min(kLanes, quads - quad)) - 1));
      };
      const int64_t singles = time_of(large_quads<kUnsigned>(pair_sums<kUnsigned>(left)));
      times[0] += time_of(large_quads<kCouples>(pair_sums<kCouples>(left))) / 2 + singles;
      times[1] += singles;
      times[2] += time_of(large_quads<kSigned>(pair_sums<kSigned>(hn::Xor(left, repeated_byte(128)))));
    }
  }
  band.reading = static_cast<Reading>(std::ranges::min_element(times) - times.begin());
  return quotient(std::ranges::min(times), std::max<int64_t>(rows * quads, 1));
}

// Takes enough from the quad at `at`, or from its couple, that the rest is safe.
template <Reading How>
HWY_INLINE Clipping* clip_quad(int32_t* quads, int32_t at, Clipping* clipping) {
  const auto halve = [&](int32_t& bytes, int32_t place) NPU_INLINED {
    *clipping++ = {place, bytes & ~kEvenBytes};
    bytes &= kEvenBytes;
  };
  if (How != kCouples || could_saturate(quads[at])) halve(quads[at], at);
  if constexpr (How == kCouples) {
    int32_t later = std::exchange(quads[at + 1], 0);
    if (could_saturate(later)) halve(later, at + 1);
    if (later != 0) *clipping++ = {at + 1, later};
  }
  return clipping;
}

template <Reading How>
void clip_rows(const ClippedBand& given, uint8_t flipped_bits) {
  const ClippedBand band = given;  // Stores cannot change a copy, so it stays in registers.
  const Quads flip = repeated_byte(flipped_bits ^ (How == kSigned ? 128 : 0));
  const int64_t last = (band.quads - 1) / kLanes * kLanes;
  const hn::Repartition<uint8_t, I> bytes;
  const Quads ending = hn::BitCast(I(), hn::VecFromMask(bytes, hn::FirstN(bytes, band.depth - 4 * last)));
  Clipping* clipping = band.clippings;
  for (int32_t row = 0; row < band.rows; ++row) {
    int32_t* const quads = band.left + row * band.stride;
    band.clippings_before[row] = static_cast<int32_t>(clipping - band.clippings);
    Quads total = hn::Zero(I());
    for (int32_t first = 0; first <= last; first += 64) {
      uint64_t large = 0;
      for (int64_t at = first; at <= std::min<int64_t>(last, first + 63); at += kLanes) {
        Quads left = hn::Xor(hn::LoadU(I(), quads + at), flip);
        if (at == last) left = hn::And(left, ending);
        hn::StoreU(left, I(), quads + at);
        const auto sums = pair_sums<How>(left);
        PairsDot::add_words(total, hn::Set(I(), 0x00010001), sums);
        large |= large_quads<How>(sums) << (at - first);
      }
      if constexpr (How == kCouples) large &= 0x5555555555555555;
      for (; large != 0; large &= large - 1)
        clipping = clip_quad<How>(quads, first + std::countr_zero(large), clipping);
    }
    band.totals[row] = hn::GetLane(hn::SumOfLanes(I(), total));
  }
  band.clippings_before[band.rows] = static_cast<int32_t>(clipping - band.clippings);
}

void clip(const ClippedBand& band, uint8_t flipped_bits) {
  static constexpr std::array kByReading{clip_rows<kCouples>, clip_rows<kUnsigned>, clip_rows<kSigned>};
  kByReading[static_cast<int>(band.reading)](band, flipped_bits);
}

}  // namespace

Clipper get_clipper() { return {choose_reading, clip}; }
#else
// The table offers it on no other target.
Clipper get_clipper() { return {}; }
#endif

}  // namespace npu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace npu::simd {

HWY_EXPORT(get_clipper);
Clipper clipper() { return HWY_DYNAMIC_DISPATCH(get_clipper)(); }

}  // namespace npu::simd
#endif
