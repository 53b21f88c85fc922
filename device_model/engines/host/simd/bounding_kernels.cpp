// Clips left bytes until each stretch is short enough for the products of bounded_kernels.cpp.
#include <algorithm>
#include <bit>
#include <utility>

#include "device_model/engines/host/simd/bounded_kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "device_model/engines/host/simd/bounding_kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "device_model/engines/host/simd/words-inl.h"

HWY_BEFORE_NAMESPACE();
namespace npu::simd::HWY_NAMESPACE {

#if HWY_TARGET == HWY_AVX2
namespace {

// Gives every quad of a stretch the combination of all four.
HWY_INLINE Words over_stretch(Words words, const auto& combine) {
  words = combine(words, _mm256_shuffle_epi32(words, 0xB1));
  return combine(words, _mm256_shuffle_epi32(words, 0x4E));
}

// Two stretches of a left row, as they are read.
template <bool Signed>
struct LeftBytes {
  Words bytes;
  Words magnitudes = Signed ? _mm256_abs_epi8(bytes) : bytes;
  Words pair_sums =
      Signed ? _mm256_maddubs_epi16(_mm256_set1_epi8(1), bytes) : _mm256_maddubs_epi16(bytes, _mm256_set1_epi8(1));
  // Halved and unsigned. Each is either no less than the truth, or past kMostSquares.
  Words pair_squares = _mm256_maddubs_epi16(magnitudes, _mm256_avg_epu8(magnitudes, _mm256_setzero_si256()));
  Words squares = over_stretch(pair_squares, [](Words a, Words b) NPU_INLINED { return _mm256_adds_epu16(a, b); });

  // These two are zero in the pairs that can stay.
  HWY_INLINE Words too_long(Words most_squares) const { return _mm256_subs_epu16(squares, most_squares); }
  HWY_INLINE Words could_saturate() const {
    return Signed ? _mm256_subs_epu16(_mm256_abs_epi16(pair_sums), repeated_word(128)) : _mm256_setzero_si256();
  }
  HWY_INLINE Words unsafe(Words most_squares) const {
    return _mm256_or_si256(too_long(most_squares), could_saturate());
  }

  // Weights that are made unsigned add 128 times the left bytes to a sum, which wraps.
  HWY_INLINE Words starts() const {
    const Words sums = over_stretch(pair_sums, [](Words a, Words b) NPU_INLINED { return _mm256_add_epi16(a, b); });
    return _mm256_mullo_epi16(sums, repeated_word(-128));
  }

  // A mask of the larger byte of each pair, in the quads that are most to blame.
  HWY_INLINE Words worst(Words most_squares) const {
    const Words zero = _mm256_setzero_si256();
    const Words top = over_stretch(pair_squares, [](Words a, Words b) NPU_INLINED { return _mm256_max_epu16(a, b); });
    const Words longest = _mm256_and_si256(too_long(most_squares), _mm256_cmpeq_epi16(pair_squares, top));
    const Words stays = _mm256_cmpeq_epi32(_mm256_or_si256(longest, could_saturate()), zero);
    const Words earlier = repeated_word(0x00FF);
    const Words is_later = _mm256_cmpgt_epi16(_mm256_srli_epi16(magnitudes, 8), _mm256_and_si256(magnitudes, earlier));
    return _mm256_andnot_si256(stays, _mm256_xor_si256(is_later, earlier));
  }
};

// A bit for each quad that is not zero.
HWY_INLINE uint32_t set_quads(Words words) {
  return 255 ^ _mm256_movemask_ps(_mm256_castsi256_ps(_mm256_cmpeq_epi32(words, _mm256_setzero_si256())));
}

template <bool Signed>
int64_t sample_as(const BoundedBand& band, uint8_t flipped_bits) {
  constexpr int64_t kSamples = 16;
  const int64_t across = band.depth / (4 * kLanes);
  const Words most_squares = repeated_word(band.most_squares);
  int64_t clippings = 0;
  for (int64_t index = 0; index < kSamples && across > 0; ++index) {
    const int32_t* const from = band.left + band.rows * (2 * index + 1) / (2 * kSamples) * band.stride +
                                across * (7 * index % kSamples) / kSamples * kLanes;
    LeftBytes<Signed> left{_mm256_xor_si256(load(from), repeated_byte(flipped_bits ^ (Signed ? 128 : 0)).raw)};
    while (!is_zero(left.unsafe(most_squares))) {
      const Words worst = left.worst(most_squares);
      clippings += std::popcount(set_quads(worst));
      left = {_mm256_andnot_si256(worst, left.bytes)};
    }
  }
  return 100 * clippings / (kSamples * kLanes);
}

// Clips the worst bytes from a stretch, and says whether that was enough.
template <bool Signed>
HWY_INLINE bool clip_stretch(const BoundedBand& band, int64_t row, int64_t stretch, SignedClipping*& clipping) {
  const Words most_squares = repeated_word(band.most_squares);
  auto* const quads = reinterpret_cast<__m128i*>(band.left + row * band.stride + stretch * kStretchQuads);
  const LeftBytes<Signed> whole{_mm256_zextsi128_si256(_mm_loadu_si128(quads))};
  const Words worst = whole.worst(most_squares);
  const LeftBytes<Signed> taken{_mm256_and_si256(worst, whole.bytes)};
  const LeftBytes<Signed> rest{_mm256_andnot_si256(worst, whole.bytes)};
  _mm_storeu_si128(quads, _mm256_castsi256_si128(rest.bytes));
  if constexpr (Signed) *band.start(row, stretch) = _mm256_cvtsi256_si32(rest.starts());

  HWY_ALIGN int32_t magnitudes[kLanes];
  HWY_ALIGN int32_t signs[kLanes];
  store(taken.magnitudes, magnitudes);
  store(_mm256_sign_epi16(repeated_word(1), taken.pair_sums), signs);
  NPU_UNROLLED for (int64_t quad = 0; quad < kStretchQuads; ++quad) {
    *clipping = {static_cast<int32_t>((stretch * kStretchQuads + quad) * kPanelRowBytes), magnitudes[quad],
                 signs[quad]};
    clipping += magnitudes[quad] != 0 ? 1 : 0;
  }
  return is_zero(rest.unsafe(most_squares));
}

template <bool Signed>
void clip_as(const BoundedBand& given, uint8_t flipped_bits) {
  const BoundedBand band = given;  // Stores cannot change a copy, so it stays in registers.
  const Words flip = repeated_byte(flipped_bits ^ (Signed ? 128 : 0)).raw;
  const Words most_squares = repeated_word(band.most_squares);
  const int64_t stretches = band.stretches();
  const hn::Repartition<uint8_t, I> bytes;
  const Words ending = hn::VecFromMask(bytes, hn::FirstN(bytes, band.depth - 4 * (band.padded_quads() - kLanes))).raw;
  const auto of_each_stretch = [](Words words) NPU_INLINED {
    return _mm256_castsi256_si128(_mm256_permutevar8x32_epi32(words, _mm256_set1_epi64x(int64_t{4} << 32)));
  };
  std::fill_n(band.squares, stretches, 0);
  SignedClipping* clipping = band.clippings;
  for (int64_t index = 0; index < band.rows; ++index) {
    int32_t* const row = band.left + index * band.stride;
    band.clippings_before[index] = static_cast<int32_t>(clipping - band.clippings);
    Words total = _mm256_setzero_si256();
    for (int32_t first = 0; first < stretches; first += 64) {
      uint64_t unsafe = 0;
      for (int64_t at = first; at < std::min<int64_t>(stretches, first + 64); at += 2) {
        Words quads = _mm256_xor_si256(load(row + at * kStretchQuads), flip);
        if (at + 2 == stretches) quads = _mm256_and_si256(quads, ending);
        store(quads, row + at * kStretchQuads);
        const LeftBytes<Signed> left{quads};
        total = _mm256_add_epi32(total, widened_sums(left.pair_sums));
        if constexpr (Signed) _mm_storeu_si64(band.start(index, at), of_each_stretch(left.starts()));
        const __m128i squares = of_each_stretch(_mm256_min_epu16(left.squares, most_squares));
        _mm_storeu_si64(band.squares + at, _mm_max_epu16(_mm_loadu_si64(band.squares + at), squares));
        const uint32_t bits = set_quads(left.unsafe(most_squares));
        unsafe |= uint64_t{((bits & 15) + 15) >> 4 | ((bits >> 4) + 15) >> 4 << 1} << (at - first);
      }
      while (unsafe != 0) {
        for (uint64_t bits = std::exchange(unsafe, 0); bits != 0; bits &= bits - 1) {
          const int bit = std::countr_zero(bits);
          unsafe |= static_cast<uint64_t>(!clip_stretch<Signed>(band, index, first + bit, clipping)) << bit;
        }
      }
    }
    band.totals[index] = hn::GetLane(hn::SumOfLanes(I(), Quads{total}));
  }
  band.clippings_before[band.rows] = static_cast<int32_t>(clipping - band.clippings);
}

int64_t sample(const BoundedBand& band, uint8_t flipped_bits) {
  return (band.is_signed ? sample_as<true> : sample_as<false>)(band, flipped_bits);
}

void clip(const BoundedBand& band, uint8_t flipped_bits) {
  (band.is_signed ? clip_as<true> : clip_as<false>)(band, flipped_bits);
}

}  // namespace

Bounder get_bounder() { return {sample, clip}; }
#else
Bounder get_bounder() { return {}; }
#endif

}  // namespace npu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace npu::simd {

HWY_EXPORT(get_bounder);
Bounder bounder() { return HWY_DYNAMIC_DISPATCH(get_bounder)(); }

}  // namespace npu::simd
#endif
