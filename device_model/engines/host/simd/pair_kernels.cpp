#include "device_model/engines/host/simd/pair_kernels.h"

#include <algorithm>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "device_model/engines/host/simd/pair_kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "device_model/engines/host/simd/strip-inl.h"

HWY_BEFORE_NAMESPACE();
namespace npu::simd::HWY_NAMESPACE {
namespace {

using isa::kPanelColumns;
using Words = hn::RebindToUnsigned<D>;
using Bits = hn::Vec<Words>;

HWY_INLINE int least_top_byte(Bits bits) { return static_cast<int>(hn::GetLane(hn::MinOfLanes(Words(), bits)) >> 24); }

// The least magnitude but zero, of the numbers in pairs. Each is held with its sign shifted out, less one, so that zero
// wraps to the greatest.
struct Least {
#if HWY_TARGET == HWY_SCALAR
  uint16_t least = UINT16_MAX;

  HWY_INLINE void note(Bits pairs) {
    for (const int shift : {0, 16}) least = std::min<uint16_t>(least, (hn::GetLane(pairs) >> shift << 1) - 1);
  }
  HWY_INLINE int exponent() const { return least >> 8; }
#else
  using Shorts = hn::Repartition<uint16_t, D>;
  hn::Vec<Shorts> lanes;

  HWY_INLINE Least() : lanes(hn::Set(Shorts(), UINT16_MAX)) {}
  HWY_INLINE void note(Bits pairs) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
    // Beside a tile's sums there is no register for the constant, and GCC would spill `lanes`.
    alignas(64) static constexpr __m512i kMinusOnes{-1, -1, -1, -1, -1, -1, -1, -1};
    __m512i shifted;
    asm volatile("vmovdqa64 %3, %1\n vpaddw %2, %1, %1\n vpaddw %2, %1, %1\n vpminuw %1, %0, %0"
                 : "+v"(lanes.raw), "=&v"(shifted)
                 : "v"(pairs.raw), "m"(kMinusOnes));
#else
    const auto numbers = hn::BitCast(Shorts(), pairs);
    lanes = hn::Min(lanes, hn::Add(hn::Add(numbers, numbers), hn::Set(Shorts(), UINT16_MAX)));
#endif
  }
  HWY_INLINE int exponent() const {
    const Bits both = hn::BitCast(Words(), lanes);
    return least_top_byte(hn::Min(both, hn::ShiftLeft<16>(both)));
  }
#endif
};

// left() spreads two floats that are bfloat16 over every lane. right() joins a panel's row with the one below it.
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
// On AMD Zen 5, a shuffle of registers is free beside the products, while one with an operand in memory costs them up
// to a quarter. So GCC is not told where any operand comes from.
struct Pairing {
  __m512i top_halves;
  __m512i places;

  static HWY_INLINE __m512i opaque(__m512i value) {
    asm volatile("" : "+v"(value));
    return value;
  }
  HWY_INLINE Pairing()
      : top_halves(opaque(_mm512_set1_epi32(0x03020706))),
        places(opaque(hn::Add(hn::Mul(hn::Iota(Words(), 0), hn::Set(Words(), 0x10001)), hn::Set(Words(), 16)).raw)) {}
  HWY_INLINE V left(const float* from) const {
    return {_mm512_castsi512_ps(_mm512_shuffle_epi8(_mm512_broadcastq_epi64(_mm_loadu_si64(from)), top_halves))};
  }
  HWY_INLINE V right(const BFloat16* from) const {
    return {_mm512_castsi512_ps(_mm512_permutexvar_epi16(places, opaque(_mm512_loadu_si512(from))))};
  }
};
#else
struct Pairing {
  static HWY_INLINE V left(const float* from) {
    const uint32_t pair = (std::bit_cast<uint32_t>(from[0]) & 0xFFFF0000) | std::bit_cast<uint32_t>(from[1]) >> 16;
    return hn::BitCast(D(), hn::Set(Words(), pair));
  }
  static HWY_INLINE V right(const BFloat16* from) {
    const Halves later = hn::LoadU(HalfLanes(), reinterpret_cast<const uint16_t*>(from + kPanelColumns));
    return hn::BitCast(D(), hn::Or(hn::BitCast(Words(), load_widened(from)), hn::PromoteTo(Words(), later)));
  }
};
#endif

// It is inlined beside a tile's sums, so it has few registers.
HWY_INLINE int bound_rows(const float* first, int64_t stride, int64_t rows, int64_t columns) {
  if (stride == columns) columns *= std::exchange(rows, 1);
  Least least;
  Bits all = hn::Zero(Words());
  const auto note = [&](V one, V other) NPU_INLINED {
    const Bits low = hn::BitCast(Words(), one);
    const Bits high = hn::BitCast(Words(), other);
    all = hn::Or3(all, low, high);
    least.note(hn::Or(low, hn::ShiftRight<16>(high)));
  };
  NPU_ROLLED for (; rows > 0; --rows, first += stride) {
    int64_t k = 0;
    NPU_ROLLED for (; k + 2 * kLanes <= columns; k += 2 * kLanes) {
      note(hn::LoadU(D(), first + k), hn::LoadU(D(), first + k + kLanes));
    }
    NPU_ROLLED for (; k < columns; k += kLanes) note(load_first(first + k, columns - k), hn::Zero(D()));
  }
  return hn::AllTrue(Words(), hn::Eq(hn::ShiftLeft<16>(all), hn::Zero(Words()))) ? least.exponent() : 0;
}

int bound_left(const float* first, int64_t stride, int64_t rows, int64_t columns) {
  return bound_rows(first, stride, rows, columns);
}

template <class Tile>
HWY_INLINE int bound_sums(Tile& tile) {
  Bits least = hn::Set(Words(), UINT32_MAX);
  tile.each([&](V& sum, int, int) NPU_INLINED {
    const Bits bits = hn::BitCast(Words(), sum);
    least = hn::Min(least, hn::Sub(hn::Add(bits, bits), hn::Set(Words(), 1)));
  });
  return least_top_byte(least);
}

// No sum is subnormal if all that is added is a multiple of 2^-126. A bfloat16 of biased exponent e is a multiple of
// 2^(e - 134), and a float of 2^(e - 150).
constexpr int kLeastProductExponent = 2 * 134 - 126;
constexpr int kLeastSumExponent = 150 - 126;
constexpr int kHighestBound = UINT8_MAX;

HWY_INLINE bool may_pair(int left_bound, int panel_bound) {
  return left_bound > 0 && panel_bound > 0 && left_bound + panel_bound >= kLeastProductExponent;
}

// Both sides are read in place. The host's other units pair them while its multipliers are busy.
template <class Dot, bool BoundsPanels>
struct PairPanels {
  static constexpr bool kRepeats = !BoundsPanels;

  static constexpr int widest(int /*rows*/) { return Dot::kWidth; }

  // A tile is multiplied in hope, and bounded while its rows are in L1: beforehand, that would wait for memory.
  template <int Rows, int Width, bool Ragged>
  static HWY_INLINE void multiply(Sums<Rows, Width, Ragged>& tile, const Strip& strip, int64_t column) {
    int& left_bound = strip.left_bounds[tile.repeat];
    int& panel_bound = *strip.panel_bound;
    if (HWY_LIKELY(may_pair(left_bound == kUnknownBound ? kHighestBound : left_bound, panel_bound) &&
                   (!strip.resume || bound_sums(tile) >= kLeastSumExponent))) {
      take_steps<true>(tile, strip, column);
      if (left_bound == kUnknownBound) {
        left_bound = bound_rows(strip.left[0] + tile.left_offset(strip), strip.left_row_step, Rows, strip.depth);
      }
      if (HWY_LIKELY(may_pair(left_bound, panel_bound))) return;
      tile.start(strip, column);
    }
    take_steps<false>(tile, strip, column);
  }

  template <bool Pairs, int Rows, int Width, bool Ragged>
  static HWY_INLINE void take_steps(Sums<Rows, Width, Ragged>& tile, const Strip& strip, int64_t column) {
    const int64_t depth = strip.depth;
    const int64_t stride = strip.panel_stride;
    const auto* panel = static_cast<const BFloat16*>(strip.panels) + panel_offset(column, stride);
    const auto* ahead = static_cast<const BFloat16*>(strip.ahead != nullptr ? strip.ahead : strip.panels) +
                        panel_offset(column, stride) + tile.repeat * strip.prefetched_bytes() / 2;
    // For eight rows. The strip's step is for four, and an element has two bytes.
    const auto fetch_ahead = [&]() NPU_INLINED {
      NPU_UNROLLED for (int index = 0; index < tile.kPanels; ++index) __builtin_prefetch(ahead + index * stride, 0, 2);
      ahead += strip.ahead_step_bytes;
    };
    const int64_t offset = tile.left_offset(strip);
    const Pairing pairing;
    Least least;
    for (int64_t segment = 0; segment < strip.segments; ++segment) {
      const float* left[Rows];
      NPU_UNROLLED for (int row = 0; row < Rows; ++row) left[row] = strip.left[segment * kStripRows + row] + offset;
      const auto take = [&]<int Steps>(int64_t k) NPU_INLINED {
        V right[Width];
        NPU_UNROLLED for (int part = 0; part < Width; ++part) {
          const BFloat16* const from = panel + panel_offset(part * kLanes, stride);
          right[part] = Steps == 2 ? pairing.right(from) : load_widened(from);
          if constexpr (BoundsPanels) least.note(hn::BitCast(Words(), right[part]));
        }
        NPU_UNROLLED for (int row = 0; row < Rows; ++row) {
          const V factor = Steps == 2 ? pairing.left(left[row] + k) : splat(left[row][k]);
          NPU_UNROLLED for (int part = 0; part < Width; ++part) {
            Steps == 2 ? Dot::add(tile.sums[row][part], factor, right[part])
                       : accumulate(tile.sums[row][part], factor, right[part]);
          }
        }
        panel += Steps * kPanelColumns;
      };
      int64_t k = 0;
      if constexpr (Pairs) {
        for (; k + 8 <= depth; k += 8) {
          fetch_ahead();
          NPU_UNROLLED for (int next = 0; next < 8; next += 2) take.template operator()<2>(k + next);
        }
        NPU_ROLLED for (; k + 2 <= depth; k += 2) take.template operator()<2>(k);
        if (k < depth) take.template operator()<1>(k);
      } else {
        NPU_ROLLED for (; k < depth; ++k) {
          if (k % 8 == 0) fetch_ahead();
          take.template operator()<1>(k);
        }
      }
    }
    if constexpr (BoundsPanels) *strip.panel_bound = std::min(*strip.panel_bound, least.exponent());
  }
};

template <class Dot>
void multiply_pairs(const Strip& strip) {
  if (*strip.panel_bound != kUnknownBound) return compute_strip<PairPanels<Dot, false>>(strip);
  *strip.panel_bound = kHighestBound;
  compute_strip<PairPanels<Dot, true>>(strip);
}

// What the instruction does, on any host.
struct EmulatedPairs {
  static constexpr int kWidth = 1;

  static HWY_INLINE V flushed(V value) {
    return hn::IfThenElse(hn::Lt(hn::Abs(value), splat(0x1p-126F)), hn::CopySign(hn::Zero(D()), value), value);
  }
  static HWY_NOINLINE V plus_products(V sum, V left, V right) {
    for (const int shift : {0, 16}) {
      const auto half = [&](V pairs) NPU_INLINED {
        const Bits bits = hn::ShiftLeftSame(hn::BitCast(Words(), pairs), shift);
        return flushed(hn::BitCast(D(), hn::And(bits, hn::Set(Words(), 0xFFFF0000))));
      };
      sum = flushed(fused(half(left), half(right), flushed(sum)));
    }
    return sum;
  }
  static HWY_INLINE void add(V& sum, V left, V right) { sum = plus_products(sum, left, right); }
};

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
struct Avx512Pairs {
  static constexpr int kWidth = 4;
  static HWY_INLINE void add(V& sum, V left, V right) {
    asm volatile("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(left.raw), "v"(right.raw));
  }
};
#endif

constexpr PairKernels kPairKernels[] = {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
    {"AVX512-BF16", HostFeature::kAvx512Bf16, bound_left, multiply_pairs<Avx512Pairs>},
#endif
    {"emulated", HostFeature::kEmulatedPairs, bound_left, multiply_pairs<EmulatedPairs>},
};

}  // namespace

std::span<const PairKernels> get_pair_kernel_table() { return kPairKernels; }

}  // namespace npu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace npu::simd {

HWY_EXPORT(get_pair_kernel_table);

const PairKernels* pair_kernels() {
  const std::span<const PairKernels> table = HWY_DYNAMIC_DISPATCH(get_pair_kernel_table)();
  const auto found = std::ranges::find_if(table, host_has, &PairKernels::needs);
  return found != table.end() ? &*found : nullptr;
}

}  // namespace npu::simd
#endif
