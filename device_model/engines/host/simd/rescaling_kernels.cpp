// Between floats and the integers of quantised layers.
#include <algorithm>

#include "device_model/engines/host/simd/quantized_kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "device_model/engines/host/simd/rescaling_kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "device_model/engines/host/simd/dot-inl.h"

HWY_BEFORE_NAMESPACE();
namespace npu::simd::HWY_NAMESPACE {

// From 2^31 on, and for NaN, the low byte of what `convert` gives is 0.
void narrow_to_bytes(const Tile* arguments, const Tile& out, int64_t rows, int64_t columns) {
  const hn::Rebind<uint8_t, I> bytes;
  for (int64_t row = 0; row < rows; ++row) {
    const float* from = arguments->row<float>(row);
    auto* to = out.row<uint8_t>(row);
    int64_t column = 0;
    for (; column + kLanes <= columns; column += kLanes) {
      const V value = hn::LoadU(D(), from + column);
      const auto whole = hn::ConvertTo(I(), hn::IfThenElseZero(hn::Lt(hn::Abs(value), splat(0x1p31F)), value));
      hn::StoreU(hn::DemoteTo(bytes, hn::And(whole, hn::Set(I(), 255))), bytes, to + column);
    }
    for (; column < columns; ++column) to[column] = convert<uint8_t>(from[column]);
  }
}

template <class Integer>
void widen_to_floats(const Tile* arguments, const Tile& out, int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; ++row) {
    const Integer* from = arguments->row<Integer>(row);
    auto* to = out.row<float>(row);
    int64_t column = 0;
    for (; column + kLanes <= columns; column += kLanes) {
      const auto values = hn::LoadU(hn::Rebind<Integer, I>(), from + column);
      if constexpr (sizeof(Integer) == 4) {
        hn::StoreU(hn::ConvertTo(D(), values), D(), to + column);
      } else {
        hn::StoreU(hn::ConvertTo(D(), hn::PromoteTo(I(), values)), D(), to + column);
      }
    }
    for (; column < columns; ++column) to[column] = from[column];
  }
}

TileRoutine get_integer_conversion(DType from, DType to) {
  using enum DType;
  if (from == kF32 && (to == kU8 || to == kI8)) return narrow_to_bytes;
  if (from == kU8 && to == kF32) return widen_to_floats<uint8_t>;
  if (from == kI8 && to == kF32) return widen_to_floats<int8_t>;
  return from == kI32 && to == kF32 ? widen_to_floats<int32_t> : nullptr;
}

// `Parts` vectors of one row. With `Ragged`, only `lanes` of the one vector are in use.
template <int Parts, bool Ragged>
struct Piece {
  static constexpr int kParts = Parts;
  static constexpr bool kIsRagged = Ragged;
  int64_t column;
  int64_t lanes;

  HWY_INLINE V floats(const float* row, int part) const {
    return Ragged ? load_first(row + column, lanes) : hn::LoadU(D(), row + column + part * kLanes);
  }
  HWY_INLINE Quads bytes(const uint8_t* row, int part) const {
    return Ragged ? load_first_bytes(row + column, lanes) : load_bytes(row + column + part * kLanes);
  }
};

// Calls `take(piece, row)` all over a block. The narrow pieces at its side are taken from top to bottom.
template <class Take>
HWY_INLINE void for_each_piece(int64_t rows, int64_t columns, const Take& take) {
  int64_t column = columns - columns % (4 * kLanes);
  for (int64_t row = 0; column > 0 && row < rows; ++row) {
    NPU_ROLLED for (int64_t at = 0; at < column; at += 4 * kLanes) take(Piece<4, false>{at, kLanes}, row);
  }
  if (column + 2 * kLanes <= columns) {
    NPU_ROLLED for (int64_t row = 0; row < rows; ++row) take(Piece<2, false>{column, kLanes}, row);
    column += 2 * kLanes;
  }
  if (column + kLanes <= columns) {
    NPU_ROLLED for (int64_t row = 0; row < rows; ++row) take(Piece<1, false>{column, kLanes}, row);
    column += kLanes;
  }
  if (kLanes > 1 && column < columns) {
    NPU_ROLLED for (int64_t row = 0; row < rows; ++row) take(Piece<1, true>{column, columns - column}, row);
  }
}

// Rounds floats to bytes, having first held them between two bounds.
class Rounder {
 public:
  // Multiplying by a positive number keeps the order of values, so one clamp serves for both.
  HWY_INLINE Rounder(const Rounding& rounding, float least, float most)
      : inverse_step_(splat(rounding.inverse_step)),
        least_(splat(in_steps(rounding, least))),
        most_(splat(in_steps(rounding, most))),
        zero_(hn::Set(I(), static_cast<int32_t>(rounding.zero))),
        can_saturate_(std::min(rounding.least, rounding.most) >= 0 && rounding.most <= 255),
        is_least_saturated_(can_saturate_ && in_steps(rounding, least) + rounding.zero == 0) {}

  template <int Parts, bool Ragged>
  HWY_INLINE void store(const Piece<Parts, Ragged>& piece, V (&values)[Parts], uint8_t* row) const {
    uint8_t* const to = row + piece.column;
    NPU_UNROLLED for (V& value : values) value = mul(value, inverse_step_);
    if (!(kPacks && Parts > 1 && is_least_saturated_)) {
      NPU_UNROLLED for (V& value : values) value = at_least(value, least_);
    }
    NPU_UNROLLED for (V& value : values) value = at_most(value, most_);
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
    if constexpr (Parts > 1) {
      if (HWY_LIKELY(can_saturate_)) return store_packed(values, to);
    }
#endif
    const hn::Rebind<uint8_t, I> bytes;
    NPU_UNROLLED for (int part = 0; part < Parts; ++part) {
      // The sum is rounded to a whole number, which is its low bits. NaN becomes 0.
      const Quads code = hn::Add(hn::BitCast(I(), add(values[part], splat(0x1.8p23F))), zero_);
      const Quads kept = hn::IfThenElseZero(hn::RebindMask(I(), hn::Eq(values[part], values[part])), code);
      // Not TruncateTo, which Highway 1.0.3 gets wrong for bytes on AVX3_DL, the target of some -march=native builds.
      const auto narrow = hn::DemoteTo(bytes, hn::And(kept, hn::Set(I(), 255)));
      if constexpr (!Ragged) {
        hn::StoreU(narrow, bytes, to + part * kLanes);
      } else {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
        hn::BlendedStore(narrow, hn::FirstN(bytes, piece.lanes), bytes, to);
#else
        uint8_t lanes[kLanes];
        hn::StoreU(narrow, bytes, lanes);
        std::copy_n(lanes, std::min(piece.lanes, kLanes), to);
#endif
      }
    }
  }

 private:
  static constexpr bool kPacks = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2;

  static float in_steps(const Rounding& rounding, float bound) {
    return std::min(std::max(bound * rounding.inverse_step, rounding.least - rounding.zero),
                    rounding.most - rounding.zero);
  }

  // NaN converts to the least integer, which saturates to 0. Packing deals each vector out over the 128-bit blocks.
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  template <int Parts>
  HWY_INLINE void store_packed(V (&values)[Parts], uint8_t* to) const {
    const auto halves = [&](int part) NPU_INLINED {
      const __m512i both =
          _mm512_packs_epi32(_mm512_cvtps_epi32(values[part].raw), _mm512_cvtps_epi32(values[part + 1].raw));
      return _mm512_adds_epi16(both, _mm512_packs_epi32(zero_.raw, zero_.raw));
    };
    const __m512i order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    const __m512i codes = _mm512_permutexvar_epi32(order, _mm512_packus_epi16(halves(0), halves(Parts - 2)));
    if constexpr (Parts == 4) _mm512_storeu_si512(to, codes);
    if constexpr (Parts == 2) _mm256_storeu_si256(reinterpret_cast<__m256i*>(to), _mm512_castsi512_si256(codes));
  }
#elif HWY_TARGET == HWY_AVX2
  template <int Parts>
  HWY_INLINE void store_packed(V (&values)[Parts], uint8_t* to) const {
    const auto halves = [&](int part) NPU_INLINED {
      const __m256i both =
          _mm256_packs_epi32(_mm256_cvtps_epi32(values[part].raw), _mm256_cvtps_epi32(values[part + 1].raw));
      return _mm256_adds_epi16(both, _mm256_packs_epi32(zero_.raw, zero_.raw));
    };
    const __m256i order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
    const __m256i codes = _mm256_permutevar8x32_epi32(_mm256_packus_epi16(halves(0), halves(Parts - 2)), order);
    if constexpr (Parts == 4) _mm256_storeu_si256(reinterpret_cast<__m256i*>(to), codes);
    if constexpr (Parts == 2) _mm_storeu_si128(reinterpret_cast<__m128i*>(to), _mm256_castsi256_si128(codes));
  }
#endif

  V inverse_step_;
  V least_;
  V most_;
  Quads zero_;
  bool can_saturate_;        // Whether every code is an unsigned byte.
  bool is_least_saturated_;  // Whether the least is 0, at which packing stops anyway.
};

void round_block(const Rounding& rounding, const Tile& given, const Tile& given_out, int64_t rows, int64_t columns) {
  const Rounder rounder(rounding, -INFINITY, INFINITY);
  const Tile source = given;
  const Tile out = given_out;
  for_each_piece(rows, columns, [&]<class Part>(const Part& piece, int64_t row) NPU_INLINED {
    V values[Part::kParts];
    NPU_UNROLLED for (int part = 0; part < Part::kParts; ++part) values[part] =
        piece.floats(source.row<float>(row), part);
    rounder.store(piece, values, out.row<uint8_t>(row));
  });
}

// Most layers are plain: they have the same scales and one same addend in every row.
template <bool IsPlain, bool HasCodes, bool GivesBytes>
void rescale_rows(const Rescaling& given, const int32_t* sums, int64_t rows, int64_t columns) {
  const Rescaling formula = given;  // Stores cannot change a copy, so it stays in registers.
  const int64_t sum_stride = round_up(columns, isa::kPanelColumns);
  // Signed codes are read as unsigned ones, 128 greater.
  const int32_t offset = !IsPlain && formula.has_signed_codes ? 128 : 0;
  const V zero = splat(formula.zero + offset);
  const Rounder rounder(formula.rounding.value_or(Rounding{}), formula.least, formula.most);
  for_each_piece(rows, columns, [&]<class Part>(const Part& piece, int64_t row) NPU_INLINED {
    V values[Part::kParts];
    const auto combine = [&](V (*function)(V, V), const Tile& operand) NPU_INLINED {
      const float* const from = operand.row<float>(IsPlain ? 0 : row);
      NPU_UNROLLED for (int part = 0; part < Part::kParts; ++part) {
        values[part] = function(values[part], piece.floats(from, part));
      }
    };
    NPU_UNROLLED for (int part = 0; part < Part::kParts; ++part) {
      values[part] = hn::ConvertTo(D(), hn::LoadU(I(), sums + row * sum_stride + piece.column + part * kLanes));
    }
    combine(mul, formula.scales);
    if (!IsPlain && formula.row_scales.data != nullptr) {
      NPU_UNROLLED for (V& value : values) value = mul(value, splat(*formula.row_scales.row<float>(row)));
    }
    if (!IsPlain && formula.addends[0].data != nullptr) combine(add, formula.addends[0]);
    if (IsPlain || formula.addends[1].data != nullptr) combine(add, formula.addends[1]);
    if constexpr (HasCodes) {
      NPU_UNROLLED for (int part = 0; part < Part::kParts; ++part) {
        const Quads code = hn::Xor(piece.bytes(formula.codes.row<uint8_t>(row), part), hn::Set(I(), offset));
        values[part] = add(values[part], mul(sub(hn::ConvertTo(D(), code), zero), splat(formula.step)));
      }
    }
    if constexpr (GivesBytes) {
      rounder.store(piece, values, formula.out.row<uint8_t>(row));
    } else {
      float* const to = formula.out.row<float>(row) + piece.column;
      NPU_UNROLLED for (int part = 0; part < Part::kParts; ++part) {
        const V value = at_most(at_least(values[part], splat(formula.least)), splat(formula.most));
        Part::kIsRagged ? store_first(value, to, piece.lanes) : hn::StoreU(value, D(), to + part * kLanes);
      }
    }
  });
}

void rescale_block(const Rescaling& formula, const int32_t* sums, int64_t rows, int64_t columns) {
  static constexpr std::array kForms{rescale_rows<false, false, false>, rescale_rows<false, false, true>,
                                     rescale_rows<false, true, false>,  rescale_rows<false, true, true>,
                                     rescale_rows<true, false, false>,  rescale_rows<true, false, true>,
                                     rescale_rows<true, true, false>,   rescale_rows<true, true, true>};
  const auto& [first, second] = formula.addends;
  const bool is_plain = formula.scales.row_stride == 0 && formula.row_scales.data == nullptr && first.data == nullptr &&
                        second.data != nullptr && second.row_stride == 0 && !formula.has_signed_codes;
  const int form = (is_plain ? 4 : 0) + (formula.codes.data != nullptr ? 2 : 0) + (formula.rounding ? 1 : 0);
  kForms[form](formula, sums, rows, columns);
}

RoundToBytes get_round_to_bytes() { return round_block; }
Rescale get_rescale() { return rescale_block; }

}  // namespace npu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace npu::simd {

HWY_EXPORT(get_integer_conversion);
HWY_EXPORT(get_round_to_bytes);
HWY_EXPORT(get_rescale);
TileRoutine integer_conversion(DType from, DType to) { return HWY_DYNAMIC_DISPATCH(get_integer_conversion)(from, to); }
RoundToBytes round_to_bytes() { return HWY_DYNAMIC_DISPATCH(get_round_to_bytes)(); }
Rescale rescale() { return HWY_DYNAMIC_DISPATCH(get_rescale)(); }

}  // namespace npu::simd
#endif
