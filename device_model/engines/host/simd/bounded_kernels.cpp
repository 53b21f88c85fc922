#include "device_model/engines/host/simd/bounded_kernels.h"

#include <algorithm>
#include <functional>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "device_model/engines/host/simd/bounded_kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "device_model/engines/host/simd/words-inl.h"

HWY_BEFORE_NAMESPACE();
namespace npu::simd::HWY_NAMESPACE {

#if HWY_TARGET == HWY_AVX2
namespace {

using isa::kPanelColumns;

constexpr int kParts = kPanelColumns / kLanes;
// A sum fits if its weights' squares over 4, times its left bytes' squares over 2, are less than this many times 2^16.
constexpr int16_t kSafeSquares = 2047;

// A stretch of a panel.
struct Weights {
  Words quads[kStretchQuads][kParts];

  // Past the panel's end, where the left bytes are zero, its last quad stands in.
  HWY_INLINE Weights(const int8_t* from, int64_t quads_left) {
    NPU_UNROLLED for (int quad = 0; quad < kStretchQuads; ++quad) {
      const int8_t* const row = from + std::min<int64_t>(quad, quads_left - 1) * kPanelRowBytes;
      NPU_UNROLLED for (int part = 0; part < kParts; ++part) quads[quad][part] = load(row + part * sizeof(Words));
    }
  }

  // No less than a quarter of the squares of each sum's weights. A weight of -128 wraps to more than its square.
  HWY_INLINE Words squares() const {
    const auto of = [&](int quad, int part) NPU_INLINED {
      const Words magnitudes = _mm256_abs_epi8(quads[quad][part]);
      return _mm256_maddubs_epi16(magnitudes, magnitudes);
    };
    const auto mean = [&](int part) NPU_INLINED {
      return _mm256_avg_epu16(_mm256_avg_epu16(of(0, part), of(1, part)), _mm256_avg_epu16(of(2, part), of(3, part)));
    };
    return _mm256_max_epu16(mean(0), mean(1));
  }
};

int32_t most_squares(const int8_t* panels, int64_t quads) {
  constexpr int64_t kSamples = 64;
  constexpr int64_t kSlowSamples = 3;
  std::array<int32_t, kSamples> squares{};
  for (int64_t index = 0; index < kSamples; ++index) {
    const int64_t quad = quads * index / kSamples;
    HWY_ALIGN uint16_t words[2 * kLanes];
    store(Weights(panels + quad * kPanelRowBytes, quads - quad).squares(), words);
    squares[index] = std::ranges::max(words);
  }
  std::ranges::nth_element(squares, squares.begin() + kSlowSamples, std::greater());
  return std::min(kMostSquares, (kSafeSquares << 16) / (squares[kSlowSamples] + 1));
}

// These are volatile, since GCC would otherwise start all of a row's products first, and spill weights.
template <bool Signed>
HWY_INLINE Words pair_products(Words left, Words right) {
  if constexpr (Signed) std::swap(left, right);
  Words pairs;
  asm volatile("vpmaddubsw %2, %1, %0" : "=x"(pairs) : "x"(left), "x"(right));
  return pairs;
}
HWY_INLINE void add_words(Words& sum, Words words) {
  Words total;
  asm volatile("vpaddw %2, %1, %0" : "=x"(total) : "x"(sum), "x"(words));
  sum = total;
}
HWY_INLINE void widen(Words& words) {
  Words sums;
  asm volatile("vpmaddwd %2, %1, %0" : "=x"(sums) : "x"(words), "x"(repeated_word(1)));
  words = sums;
}

// Adds one row's products to its sums, for any weights.
template <bool Signed>
HWY_INLINE void add_singly(const Weights& weights, const int32_t* left, int32_t* sums) {
  Words totals[kParts];
  NPU_UNROLLED for (int part = 0; part < kParts; ++part) totals[part] = load(sums + part * kLanes);
  NPU_UNROLLED for (int quad = 0; quad < kStretchQuads; ++quad) {
    const Words bytes = repeated_lane(left + quad).raw;
    const Words surplus = Signed ? _mm256_maddubs_epi16(_mm256_set1_epi8(-128), bytes) : _mm256_setzero_si256();
    NPU_UNROLLED for (int part = 0; part < kParts; ++part) {
      const Words pairs = _mm256_sub_epi16(pair_products<Signed>(bytes, weights.quads[quad][part]), surplus);
      totals[part] = _mm256_add_epi32(totals[part], widened_sums(pairs));
    }
  }
  NPU_UNROLLED for (int part = 0; part < kParts; ++part) store(totals[part], sums + part * kLanes);
}

// The same for all the rows, where 16 bits are known to be enough. Each row ends among the next one's products, so that
// few instructions wait for their operands. The first ends a row of zeros, before `sums`.
template <bool Signed>
HWY_INLINE void add_together(const Weights& weights, const int32_t* left, int64_t stride, const int32_t* starts,
                             int32_t* sums, int64_t rows) {
  const auto each_part = [](const auto& use)
                             NPU_INLINED { NPU_UNROLLED for (int part = 0; part < kParts; ++part) use(part); };
  Words last[kParts] = {};
  Words pairs[kParts] = {};
  const auto multiply = [&](int quad, Words(&out)[kParts]) NPU_INLINED {
    const Words bytes = repeated_lane(left + quad).raw;
    each_part([&](int part) NPU_INLINED { out[part] = pair_products<Signed>(bytes, weights.quads[quad][part]); });
  };
  const auto add_pairs = [&](Words(&to)[kParts]) NPU_INLINED {
    each_part([&](int part) NPU_INLINED { add_words(to[part], pairs[part]); });
  };
  const auto widen_last = [&]() NPU_INLINED { each_part([&](int part) NPU_INLINED { widen(last[part]); }); };
  const auto store_last = [&]() NPU_INLINED {
    each_part([&](int part) NPU_INLINED {
      int32_t* const to = sums - kPanelColumns + part * kLanes;
      store(_mm256_add_epi32(last[part], load(to)), to);
    });
  };
  const int32_t* const end = sums + rows * kPanelColumns;
  _Pragma("GCC unroll 2") for (; sums != end; sums += kPanelColumns, left += stride, starts += 2) {
    Words words[kParts];
    multiply(0, words);
    add_pairs(last);
    multiply(1, pairs);
    widen_last();
    add_pairs(words);
    multiply(2, pairs);
    if constexpr (Signed) {
      const Words start = repeated_lane(starts).raw;
      each_part([&](int part) NPU_INLINED { add_words(words[part], start); });
    }
    store_last();
    add_pairs(words);
    multiply(3, pairs);
    each_part([&](int part) NPU_INLINED { last[part] = words[part]; });
  }
  add_pairs(last);
  widen_last();
  store_last();
}

// The weights of a stretch stay in registers while all the rows pass.
template <bool Signed>
HWY_NOINLINE void add_panel(const BoundedBand& band, int64_t row, int64_t rows, const int8_t* panel, int32_t* sums) {
  constexpr int64_t kAheadBytes = 2048;
  const int64_t quads = ceil_div(band.depth, 4);
  const int64_t stride = band.stride;
  const int32_t* const top = band.left + row * stride;
  const int32_t* const end = sums + rows * kPanelColumns;
  for (int64_t stretch = 0, place = 0; place < quads; ++stretch, place += kStretchQuads) {
    const int8_t* const from = panel + place * kPanelRowBytes;
    NPU_UNROLLED for (int quad = 0; quad < kStretchQuads; ++quad) {
      __builtin_prefetch(from + kAheadBytes + quad * kPanelRowBytes);
    }
    Weights weights(from, quads - place);
    const Words bounds = _mm256_mulhi_epu16(weights.squares(), repeated_lane(band.squares + stretch).raw);
    if constexpr (Signed) {
      NPU_UNROLLED for (auto& quad : weights.quads) {
        NPU_UNROLLED for (Words& part : quad) part = _mm256_xor_si256(part, _mm256_set1_epi8(-128));
      }
    }
    const int32_t* left = top + place;
    if (HWY_LIKELY(is_zero(_mm256_subs_epu16(bounds, repeated_word(kSafeSquares - 1))))) {
      add_together<Signed>(weights, left, stride, band.start(row, stretch), sums, rows);
    } else {
      NPU_ROLLED for (int32_t* to = sums; to != end; to += kPanelColumns, left += stride) {
        add_singly<Signed>(weights, left, to);
      }
    }
  }
}

HWY_NOINLINE void add_clippings(const BoundedBand& band, int64_t row, int64_t rows, const int8_t* panel,
                                const int32_t* sums, int32_t* out, int64_t out_stride) {
  const SignedClipping* const clippings = band.clippings;
  const int32_t* const before = band.clippings_before + row;
  const SignedClipping* clipping = clippings + before[0];
  for (int64_t index = 0; index < rows; ++index, sums += kPanelColumns, out += out_stride) {
    Words totals[kParts];
    NPU_UNROLLED for (int part = 0; part < kParts; ++part) totals[part] = load(sums + part * kLanes);
    NPU_ROLLED for (const SignedClipping* const end = clippings + before[index + 1]; clipping != end; ++clipping) {
      const Words magnitudes = repeated_lane(&clipping->magnitudes).raw;
      const Words signs = repeated_lane(&clipping->signs).raw;
      NPU_UNROLLED for (int part = 0; part < kParts; ++part) {
        const Words weights = load(panel + clipping->offset_bytes + part * sizeof(Words));
        totals[part] =
            _mm256_add_epi32(totals[part], _mm256_madd_epi16(_mm256_maddubs_epi16(magnitudes, weights), signs));
      }
    }
    NPU_UNROLLED for (int part = 0; part < kParts; ++part) store(totals[part], out + part * kLanes);
  }
}

void multiply(const BoundedBand& band, int64_t row, int64_t rows, const ByteColumns& right, int32_t* scratch) {
  int32_t* const sums = scratch + kPanelColumns;
  const Quads offset = hn::Set(I(), (band.is_signed ? 128 : 0) - right.left_zero);
  for (int64_t column = 0; column < right.count; column += kPanelColumns) {
    Quads first[kParts];
    NPU_UNROLLED for (int part = 0; part < kParts; ++part) {
      first[part] = hn::Mul(hn::LoadU(I(), right.totals + column + part * kLanes), offset);
    }
    for (int32_t* to = sums; to != sums + rows * kPanelColumns; to += kPanelColumns) {
      NPU_UNROLLED for (int part = 0; part < kParts; ++part) store(first[part].raw, to + part * kLanes);
    }
    const int8_t* const panel = right.panels + column * round_up(band.depth, 4);
    (band.is_signed ? add_panel<true> : add_panel<false>)(band, row, rows, panel, sums);
    add_clippings(band, row, rows, panel, sums, right.out + column, right.count);
  }
}

}  // namespace

BoundedProduct get_bounded_product() { return {most_squares, multiply}; }
#else
BoundedProduct get_bounded_product() { return {}; }
#endif

}  // namespace npu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace npu::simd {

HWY_EXPORT(get_bounded_product);
BoundedProduct bounded_product() { return HWY_DYNAMIC_DISPATCH(get_bounded_product)(); }

}  // namespace npu::simd
#endif
