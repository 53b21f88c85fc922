#include "device_model/engines/host/simd/pair_kernels.h"

#include <algorithm>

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
    const auto numbers = hn::BitCast(Shorts(), pairs);
    lanes = hn::Min(lanes, hn::Add(hn::Add(numbers, numbers), hn::Set(Shorts(), UINT16_MAX)));
  }
  HWY_INLINE int exponent() const {
    const Bits both = hn::BitCast(Words(), lanes);
    return least_top_byte(hn::Min(both, hn::ShiftLeft<16>(both)));
  }
#endif
};

HWY_INLINE Bits load_bits(const float* from, int64_t count) {
  return hn::BitCast(Words(), count >= kLanes ? hn::LoadU(D(), from) : load_first(from, std::max<int64_t>(count, 0)));
}

// Of floats that are bfloat16: each with its neighbour.
HWY_INLINE Bits pairs_of(Bits low, Bits high) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  const Bits places = hn::Add(hn::Mul(hn::Iota(Words(), 0), hn::Set(Words(), 0x40004)), hn::Set(Words(), 0x10003));
  return {_mm512_permutex2var_epi16(low.raw, places.raw, high.raw)};
#elif HWY_TARGET == HWY_SCALAR
  return hn::Or(low, hn::ShiftRight<16>(high));
#else
  return hn::Or(hn::ConcatEven(Words(), high, low), hn::ShiftRight<16>(hn::ConcatOdd(Words(), high, low)));
#endif
}

// Of a panel: each element of a row with the one below it.
HWY_INLINE Bits load_pairs(const BFloat16* from) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  const Bits places = hn::Add(hn::Mul(hn::Iota(Words(), 0), hn::Set(Words(), 0x10001)), hn::Set(Words(), 16));
  return {_mm512_permutexvar_epi16(places.raw, _mm512_loadu_si512(from))};
#else
  const Halves later = hn::LoadU(HalfLanes(), reinterpret_cast<const uint16_t*>(from + kPanelColumns));
  return hn::Or(hn::BitCast(Words(), load_widened(from)), hn::PromoteTo(Words(), later));
#endif
}

int pair_rows(const Strip& strip, float* pairs, int64_t stride) {
  const int64_t depth = strip.depth;
  const int64_t segments = strip.segments;
  Least least;
  Bits all = hn::Zero(Words());
  const auto pair = [&](const float* from, int64_t count, float* to) NPU_INLINED {
    const Bits low = load_bits(from, count);
    const Bits high = load_bits(from + kLanes, count - kLanes);
    const Bits both = pairs_of(low, high);
    all = hn::Or3(all, low, high);
    least.note(both);
    hn::StoreU(hn::BitCast(D(), both), D(), to);
  };
  for (int64_t repeat = 0; repeat < strip.repeats; ++repeat) {
    const int64_t offset = strip.left_offset + repeat * strip.rows * strip.left_row_step;
    for (int row = 0; row < strip.rows; ++row, pairs += stride) {
      for (int64_t segment = 0; segment < segments; ++segment) {
        const float* const from = strip.left[segment * kStripRows + row] + offset;
        float* const to = pairs + segment * depth / 2;
        int64_t k = 0;
        for (; k + 2 * kLanes <= depth; k += 2 * kLanes) pair(from + k, 2 * kLanes, to + k / 2);
        if (k < depth) pair(from + k, depth - k, to + k / 2);
      }
    }
  }
  return hn::AllTrue(Words(), hn::Eq(hn::ShiftLeft<16>(all), hn::Zero(Words()))) ? least.exponent() : 0;
}

void join_segments(const Strip& strip, float* rows, int64_t stride) {
  const int64_t depth = strip.depth;
  for (int64_t repeat = 0; repeat < strip.repeats; ++repeat) {
    const int64_t offset = strip.left_offset + repeat * strip.rows * strip.left_row_step;
    for (int row = 0; row < strip.rows; ++row, rows += stride) {
      for (int64_t segment = 0; segment < strip.segments; ++segment) {
        const float* const from = strip.left[segment * kStripRows + row] + offset;
        for (int64_t k = 0; k < depth; k += kLanes) {
          hn::StoreU(hn::BitCast(D(), load_bits(from + k, depth - k)), D(), rows + segment * depth + k);
        }
      }
    }
  }
}

int bound_partial(const Strip& strip) {
  Bits least = hn::Set(Words(), UINT32_MAX);
  for (int64_t row = 0; row < strip.all_rows(); ++row) {
    for (int64_t column = 0; column < strip.columns; column += kLanes) {
      const Bits bits = load_bits(strip.partial + row * strip.partial_stride + column, strip.columns - column);
      least = hn::Min(least, hn::Sub(hn::Add(bits, bits), hn::Set(Words(), 1)));
    }
  }
  return least_top_byte(least);
}

template <class Dot>
struct PairPanels : FloatPanels {
  static constexpr bool kRepeats = true;

  static constexpr int widest(int /*rows*/) { return Dot::kWidth; }
  static HWY_INLINE void add(V& sum, V left, V right) { Dot::add(sum, left, right); }
  static HWY_INLINE void multiply(auto& tile, const Strip& strip, int64_t column) {
    tile.template multiply<PairPanels>(strip, column);
  }
};

// The host's other units do the pairing while its multipliers are busy.
template <class Dot>
struct PairingPanels : PairPanels<Dot> {
  using Element = BFloat16;
  static constexpr bool kRepeats = false;
  static constexpr int kStepRows = 2;

  static HWY_INLINE V load(const BFloat16* from) { return hn::BitCast(D(), load_pairs(from)); }

  template <int Rows, int Width, bool Ragged>
  static HWY_INLINE void multiply(Sums<Rows, Width, Ragged>& tile, const Strip& strip, int64_t column) {
    Least least;
    Keeper<Width> keeper(strip, column);
    tile.template multiply<PairingPanels>(strip, column, [&](const BFloat16*, const V* right) NPU_INLINED {
      NPU_UNROLLED for (int part = 0; part < Width; ++part) least.note(hn::BitCast(Words(), right[part]));
      keeper.store(right);
    });
    *strip.kept_exponent = std::min(*strip.kept_exponent, least.exponent());
  }
};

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
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(left.raw), "v"(right.raw));
  }
};
#endif

template <class Dot>
constexpr PairKernels kernels_over(const char* name, HostFeature needs) {
  return {name,
          needs,
          pair_rows,
          join_segments,
          bound_partial,
          compute_strip<PairPanels<Dot>>,
          compute_strip<PairingPanels<Dot>>};
}

constexpr PairKernels kPairKernels[] = {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
    kernels_over<Avx512Pairs>("AVX512-BF16", HostFeature::kAvx512Bf16),
#endif
    kernels_over<EmulatedPairs>("emulated", HostFeature::kEmulatedPairs),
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
