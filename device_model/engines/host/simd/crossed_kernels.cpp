// Products of bytes with half the multiplications, by Winograd's inner product (1968):
//
//   a b + c d = (a + d) (c + b) - a c - b d
//
// With a and c from a row, and b and d from a column, the last two terms are summed once for the row and once for the
// column. The additions take 16 bits and the sums wrap in 32, so the result is exact for any bytes.
#include <algorithm>

#include "device_model/engines/host/simd/byte_kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "device_model/engines/host/simd/crossed_kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "device_model/engines/host/simd/dot-inl.h"

HWY_BEFORE_NAMESPACE();
namespace npu::simd::HWY_NAMESPACE {

#if HWY_TARGET == HWY_AVX2
namespace {

using isa::kPanelColumns;

constexpr int kParts = kPanelColumns / kLanes;
static_assert(kCrossedDepthStep == 2 * kLanes);

HWY_INLINE Quads pair_products(Quads a, Quads b) { return {_mm256_madd_epi16(a.raw, b.raw)}; }

void widen_rows(const Tile& given, uint8_t flipped_bits, const WidenedRows& given_out) {
  const Tile bytes = given;  // Stores cannot change a copy, so it stays in registers.
  const WidenedRows out = given_out;
  const hn::Rebind<uint8_t, Pairs> narrow;
  const auto flip = hn::Set(narrow, flipped_bits);
  for (int64_t row = 0; row < out.count; ++row) {
    Quads sums = hn::Zero(I());
    for (int64_t at = 0; at < 4 * out.quads; at += kCrossedDepthStep) {
      const auto elements = hn::PromoteTo(Pairs(), hn::Xor(hn::LoadU(narrow, bytes.row<uint8_t>(row) + at), flip));
      hn::StoreU(elements, Pairs(), out.elements + row * out.stride + at);
      const Quads pairs = hn::BitCast(I(), elements);
      sums = hn::Sub(sums, pair_products(pairs, hn::Shuffle2301(pairs)));
    }
    // Both lanes of a quad have the same sum.
    const hn::Half<I> half;
    const auto folded = hn::Add(hn::LowerHalf(half, sums), hn::UpperHalf(half, sums));
    out.terms[row] = hn::GetLane(hn::Add(folded, hn::Shuffle1032(folded)));
  }
}

// A row of a widened panel has the quads' earlier pairs, and then their later ones.
void widen_columns(const ByteColumns& right, int64_t quads, const WidenedColumns& out) {
  const auto* from = reinterpret_cast<const int32_t*>(right.panels);
  int32_t* to = out.panels;
  for (int64_t column = 0; column < right.count; column += kPanelColumns) {
    Quads terms[kParts];
    NPU_UNROLLED for (int part = 0; part < kParts; ++part) {
      terms[part] = hn::Mul(hn::LoadU(I(), right.totals + column + part * kLanes), hn::Set(I(), -right.left_zero));
    }
    for (int64_t quad = 0; quad < quads; ++quad, from += kPanelColumns, to += 2 * kPanelColumns) {
      NPU_UNROLLED for (int part = 0; part < kParts; ++part) {
        const Quads bytes = hn::LoadU(I(), from + part * kLanes);
        const Quads earlier = widened_pair(bytes, 0);
        const Quads later = widened_pair(bytes, 1);
        hn::StoreU(earlier, I(), to + part * kLanes);
        hn::StoreU(later, I(), to + kPanelColumns + part * kLanes);
        terms[part] = hn::Sub(terms[part], pair_products(earlier, later));
      }
    }
    NPU_UNROLLED for (int part = 0; part < kParts; ++part)
        hn::StoreU(terms[part], I(), out.terms + column + part * kLanes);
  }
}

// The weights stay in memory, since the registers are full.
HWY_INLINE void add_crossed(Quads& sum, Quads earlier, Quads later, const int32_t* weights) {
  using Row = int32_t[kLanes];
  decltype(sum.raw) first;
  decltype(sum.raw) second;
  asm volatile("vpaddw %5, %4, %1\n\tvpaddw %6, %3, %2\n\tvpmaddwd %2, %1, %1\n\tvpaddd %1, %0, %0"
               : "+x"(sum.raw), "=&x"(first), "=&x"(second)
               : "x"(earlier.raw), "x"(later.raw), "m"(*reinterpret_cast<const Row*>(weights)),
                 "m"(*reinterpret_cast<const Row*>(weights + kPanelColumns)));
}

HWY_INLINE Quads repeated_pair(const int16_t* pair) { return repeated_lane(reinterpret_cast<const int32_t*>(pair)); }

// Covers the columns from `column` on with tiles of this many panels, then with narrower ones. Returns where
// prefetching has got to.
template <int Rows, int Panels>
HWY_NOINLINE const int8_t* multiply_tiles(const WidenedRows& left, const WidenedColumns& columns,
                                          const ByteColumns& right, int64_t first_row, int64_t column,
                                          const int8_t* ahead) {
  constexpr int kWidth = Panels * kParts;
  const int64_t count = right.count;
  const int64_t step = ceil_div(right.ahead_step_bytes * Panels * kPanelColumns * Rows, kPrefetchColumns * kStripRows);
  const int64_t depth = 4 * left.quads;
  const int16_t* ends[Rows];
  NPU_UNROLLED for (int row = 0; row < Rows; ++row) ends[row] = left.elements + (first_row + row) * left.stride + depth;
  for (; column + kWidth * kLanes <= count; column += kWidth * kLanes) {
    Quads sums[Rows][kWidth];
    NPU_UNROLLED for (int row = 0; row < Rows; ++row) {
      NPU_UNROLLED for (int part = 0; part < kWidth; ++part) {
        sums[row][part] =
            hn::Add(hn::Set(I(), left.terms[first_row + row]), hn::LoadU(I(), columns.terms + column + part * kLanes));
      }
    }
    const int32_t* weights[Panels];
    NPU_UNROLLED for (int panel = 0; panel < Panels; ++panel) {
      weights[panel] = columns.panels + (column + panel * kPanelColumns) * 2 * left.quads;
    }
    NPU_ROLLED for (int64_t at = -depth; at != 0; at += 4, ahead += step) {
      asm("" : "+r"(at));  // One index for all rows, where the compiler would step a pointer for each.
      __builtin_prefetch(ahead, 0, 2);
      NPU_UNROLLED for (int row = 0; row < Rows; ++row) {
        const Quads later = repeated_pair(ends[row] + at + 2);
        const Quads earlier = repeated_pair(ends[row] + at);
        NPU_UNROLLED for (int part = 0; part < kWidth; ++part) {
          add_crossed(sums[row][part], earlier, later, weights[part / kParts] + part % kParts * kLanes);
        }
      }
      NPU_UNROLLED for (const int32_t*& row : weights) row += 2 * kPanelColumns;
    }
    int32_t* out = right.out + first_row * count + column;
    NPU_UNROLLED for (int row = 0; row < Rows; ++row, out += count) {
      NPU_UNROLLED for (int part = 0; part < kWidth; ++part) hn::StoreU(sums[row][part], I(), out + part * kLanes);
    }
  }
  if constexpr (Panels > 1) {
    if (column < count) return multiply_tiles<Rows, 1>(left, columns, right, first_row, column, ahead);
  }
  return ahead;
}

// For a host with one multiplier, where a load of its own takes two turns to issue.
void multiply_wide_tiles(const WidenedRows& left, const WidenedColumns& columns, const ByteColumns& right) {
  static constexpr std::array kByRows{multiply_tiles<1, 2>, multiply_tiles<2, 2>, multiply_tiles<3, 2>};
  const int8_t* ahead = right.ahead;
  for (int64_t row = 0; row < left.count; row += std::ssize(kByRows)) {
    ahead = kByRows[std::min(std::ssize(kByRows), left.count - row) - 1](left, columns, right, row, 0, ahead);
  }
}

// Other hosts are faster with the weights in registers.
HWY_INLINE void add_crossed(Quads& sum, Quads earlier, Quads later, Quads earlier_weights, Quads later_weights) {
  decltype(sum.raw) first;
  decltype(sum.raw) second;
  asm volatile("vpaddw %2, %1, %0" : "=x"(first) : "x"(later.raw), "x"(earlier_weights.raw));
  asm volatile("vpaddw %2, %1, %0" : "=x"(second) : "x"(earlier.raw), "x"(later_weights.raw));
  auto total = sum.raw;
  asm volatile("vpmaddwd %2, %1, %1\n\tvpaddd %1, %0, %0" : "+x"(total), "+x"(first) : "x"(second));
  sum.raw = total;
}

// One panel's tiles, one below the other, up to `end_row`. Returns where prefetching has got to.
template <int Rows>
HWY_NOINLINE const int8_t* multiply_panel(const WidenedRows& left, const WidenedColumns& columns,
                                          const ByteColumns& right, int64_t top, int64_t end_row, int64_t column,
                                          const int8_t* ahead) {
  const int64_t count = right.count;
  const int64_t stride = left.stride;
  const int64_t step = ceil_div(right.ahead_step_bytes * kPanelColumns * Rows, kPrefetchColumns * kStripRows);
  for (; top < end_row; top += Rows) {
    Quads sums[Rows][kParts];
    NPU_UNROLLED for (int row = 0; row < Rows; ++row) {
      NPU_UNROLLED for (int part = 0; part < kParts; ++part) {
        sums[row][part] =
            hn::Add(repeated_lane(left.terms + top + row), hn::LoadU(I(), columns.terms + column + part * kLanes));
      }
    }
    const int16_t* elements = left.elements + top * stride;
    const int32_t* weights = columns.panels + 2 * column * left.quads;
    const int16_t* const end = elements + 4 * left.quads;
    NPU_ROLLED for (; elements != end; elements += 4, weights += 2 * kPanelColumns, ahead += step) {
      Quads held[2 * kParts];
      NPU_UNROLLED for (int part = 0; part < 2 * kParts; ++part) held[part] = hn::LoadU(I(), weights + part * kLanes);
      NPU_UNROLLED for (int row = 0; row < Rows; ++row) {
        const Quads later = repeated_pair(elements + row * stride + 2);
        const Quads earlier = repeated_pair(elements + row * stride);
        NPU_UNROLLED for (int part = 0; part < kParts; ++part) {
          add_crossed(sums[row][part], earlier, later, held[part], held[kParts + part]);
        }
      }
      __builtin_prefetch(ahead, 0, 2);
    }
    int32_t* const out = right.out + top * count + column;
    NPU_UNROLLED for (int row = 0; row < Rows; ++row) {
      NPU_UNROLLED for (int part = 0; part < kParts; ++part)
          hn::StoreU(sums[row][part], I(), out + row * count + part * kLanes);
    }
  }
  return ahead;
}

// So many rows at a time stay in L1, while the weights stream past them.
void multiply_tall_tiles(const WidenedRows& left, const WidenedColumns& columns, const ByteColumns& right) {
  const int64_t most_rows = 4 * std::clamp<int64_t>(quotient(4 << 10, left.stride), 2, 12);
  static constexpr std::array kByRows{multiply_panel<1>, multiply_panel<2>, multiply_panel<3>, multiply_panel<4>};
  const int8_t* ahead = right.ahead;
  for (int64_t top = 0; top < left.count; top += most_rows) {
    const int64_t rows = std::min(most_rows, left.count - top);
    const auto [tiles, height, taller] = spread_rows(rows, std::ssize(kByRows));
    const int64_t middle = top + taller * height;
    for (int64_t column = 0; column < right.count; column += kPanelColumns) {
      ahead = kByRows[height - 1](left, columns, right, top, middle, column, ahead);
      if (taller < tiles) ahead = kByRows[height - 2](left, columns, right, middle, top + rows, column, ahead);
    }
  }
}

}  // namespace

CrossedProduct get_crossed_product() {
  return {widen_rows, widen_columns, host_has(HostFeature::kOneMultiplier) ? multiply_wide_tiles : multiply_tall_tiles};
}
#else
// The table offers it on no other target.
CrossedProduct get_crossed_product() { return {}; }
#endif

}  // namespace npu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace npu::simd {

HWY_EXPORT(get_crossed_product);
CrossedProduct crossed_product() { return HWY_DYNAMIC_DISPATCH(get_crossed_product)(); }

}  // namespace npu::simd
#endif
