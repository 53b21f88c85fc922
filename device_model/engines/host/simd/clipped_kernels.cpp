// Products of bytes on x86 hosts that have no VNNI, summed in 32 bits.
//
// Such a host multiplies bytes fastest with an instruction that adds two products in 16 bits, and saturates.
// Whether 16 bits are enough can be told from the left bytes alone, which are mostly small. So the few that are too
// large are clipped from the matrix, and their products are added afterwards. Every sum is exact.
#include <algorithm>
#include <utility>

#include "device_model/engines/host/simd/byte_kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "device_model/engines/host/simd/clipped_kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "device_model/engines/host/simd/dot-inl.h"

HWY_BEFORE_NAMESPACE();
namespace npu::simd::HWY_NAMESPACE {

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
namespace {

using enum Reading;
using isa::kPanelColumns;

constexpr int64_t kPanelRowBytes = 4 * kPanelColumns;
constexpr int kWidest = kLanes == 16 ? 4 : 2;
constexpr int32_t kOnes = 0x00010001;

// A constant that stays in memory, since the registers are full.
template <uint32_t Quad>
HWY_ALIGN constexpr std::array<uint32_t, kLanes> kRepeated = [] {
  std::array<uint32_t, kLanes> lanes{};
  lanes.fill(Quad);
  return lanes;
}();

// Beside signed left bytes, the right ones must be unsigned.
template <Reading How>
HWY_INLINE Quads load_weights(const int8_t* from) {
  Quads weights = hn::LoadU(I(), reinterpret_cast<const int32_t*>(from));
  if constexpr (How == kSigned) asm volatile("vxorps %1, %0, %0" : "+v"(weights.raw) : "m"(kRepeated<0x80808080>));
  return weights;
}

// These are volatile, since GCC would otherwise start all of a step's loads first, and spill sums.
template <Reading How>
HWY_INLINE hn::Vec<Pairs> pair_products(Quads left, Quads right) {
  if constexpr (How == kSigned) std::swap(left, right);
  decltype(left.raw) pairs;
  asm volatile("vpmaddubsw %2, %1, %0" : "=v"(pairs) : "v"(left.raw), "v"(right.raw));
  return {pairs};
}

template <bool HasSpareRegister>
HWY_INLINE void add_pairs(Quads& sum, hn::Vec<Pairs> pairs) {
  if constexpr (HasSpareRegister) return PairsDot::add_words(sum, hn::Set(I(), kOnes), pairs);
  auto total = sum.raw;
  auto products = pairs.raw;
  asm volatile("vpmaddwd %2, %1, %1\n\tvpaddd %1, %0, %0" : "+v"(total), "+v"(products) : "m"(kRepeated<kOnes>));
  sum.raw = total;
}

// The tallest tile leaves none of AVX2's registers to spare, which only a short sum repays.
constexpr int most_rows(Reading how, bool spares_register) {
  return (how == kCouples ? 4 : kStripRows) - (spares_register && kLanes == 8 ? 1 : 0);
}

constexpr int64_t part_offset(int part, int64_t panel_stride) {
  return part * kLanes / kPanelColumns * panel_stride + part * kLanes % kPanelColumns * 4;
}

// What takes the left zero point out.
template <Reading How>
HWY_INLINE Quads column_term(const ByteColumns& right, int64_t column) {
  return hn::Mul(hn::LoadU(I(), right.totals + column), hn::Set(I(), (How == kSigned ? 128 : 0) - right.left_zero));
}

// What a row gains from weights that are made unsigned.
template <Reading How>
HWY_INLINE Quads row_surplus(const ClippedBand& band, int64_t row) {
  return How == kSigned ? hn::ShiftLeft<7>(repeated_lane(band.totals + row)) : hn::Zero(I());
}

// Some tiles, one below the other.
struct TileStack {
  int64_t row;  // Within the band.
  int64_t count;
  int64_t column;
  int32_t* out;  // For that row.
};

// Returns where prefetching has got to.
template <Reading How, int Rows, int Width>
HWY_NOINLINE const int8_t* multiply_stack(const ClippedBand& band, const ByteColumns& right, const TileStack& stack,
                                          const int8_t* ahead) {
  constexpr bool kSpares = Rows <= most_rows(How, true);
  const int64_t quads = band.quads;
  const int64_t stride = band.stride;
  const int64_t panel_stride = quads * kPanelRowBytes;
  const int64_t step = std::min(
      kPanelRowBytes, ceil_div(right.ahead_step_bytes * 2 * Rows * Width * kLanes, kPrefetchColumns * kStripRows));
  const int64_t out_stride = right.count;
  HWY_ALIGN int32_t first[Width * kLanes];
  NPU_UNROLLED for (int part = 0; part < Width; ++part) {
    hn::Store(column_term<How>(right, stack.column + part * kLanes), I(), first + part * kLanes);
  }
  const int8_t* const panel = right.panels + stack.column / kPanelColumns * panel_stride;
  int32_t* out = stack.out + stack.column;
  for (int64_t top = stack.row; top < stack.row + stack.count * Rows; top += Rows) {
    asm("" : : "r"(first) : "memory");  // Held in registers, these would crowd out the sums.
    free_vector_registers();
    Quads sums[Rows][Width];
    NPU_UNROLLED for (int row = 0; row < Rows; ++row) {
      const Quads surplus = row_surplus<How>(band, top + row);
      NPU_UNROLLED for (int part = 0; part < Width; ++part) {
        sums[row][part] = hn::Sub(hn::Load(I(), first + part * kLanes), surplus);
      }
    }
    const int32_t* left = band.left + top * stride;
    const int8_t* weights = panel;
    const auto load_row = [&](Quads(&factors)[Width]) NPU_INLINED {
      NPU_UNROLLED for (int part = 0; part < Width; ++part) {
        factors[part] = load_weights<How>(weights + part_offset(part, panel_stride));
      }
      weights += kPanelRowBytes;
    };
    const auto take_quad = [&]() NPU_INLINED {
      Quads factors[Width];
      load_row(factors);
      NPU_UNROLLED for (int row = 0; row < Rows; ++row) {
        const Quads quad = repeated_lane(left + row * stride);
        NPU_UNROLLED for (int part = 0; part < Width; ++part)
            add_pairs<kSpares>(sums[row][part], pair_products<How>(quad, factors[part]));
      }
      ++left;
    };
    const auto take_couple = [&]() NPU_INLINED {
      Quads factors[2][Width];
      load_row(factors[0]);
      load_row(factors[1]);
      NPU_UNROLLED for (int row = 0; row < Rows; ++row) {
        const Quads earlier = repeated_lane(left + row * stride);
        const Quads later = repeated_lane(left + row * stride + 1);
        NPU_UNROLLED for (int part = 0; part < Width; ++part) {
          const auto pairs = pair_products<How>(earlier, factors[0][part]);
          add_pairs<kSpares>(sums[row][part], hn::Add(pairs, pair_products<How>(later, factors[1][part])));
        }
      }
      left += 2;
    };
    NPU_ROLLED for (int64_t couples = quads / 2; couples > 0; --couples, ahead += step) {
      __builtin_prefetch(ahead, 0, 2);
      if constexpr (How == kCouples) {
        take_couple();
      } else {
        take_quad();
        take_quad();
      }
    }
    if (quads % 2 != 0) take_quad();
    if (const int32_t* const before = band.clippings_before + top; before[0] != before[Rows]) {
      const Clipping* clipping = band.clippings + before[0];
      NPU_UNROLLED for (int row = 0; row < Rows; ++row) {
        NPU_ROLLED for (const Clipping* const end = band.clippings + before[row + 1]; clipping != end; ++clipping) {
          Quads factors[Width];
          weights = panel + clipping->place * kPanelRowBytes;
          load_row(factors);
          const Quads quad = repeated_lane(&clipping->bytes);
          NPU_UNROLLED for (int part = 0; part < Width; ++part)
              add_pairs<kSpares>(sums[row][part], pair_products<How>(quad, factors[part]));
        }
      }
    }
    NPU_UNROLLED for (int row = 0; row < Rows; ++row, out += out_stride) {
      NPU_UNROLLED for (int part = 0; part < Width; ++part) hn::StoreU(sums[row][part], I(), out + part * kLanes);
    }
  }
  return ahead;
}

template <Reading How, int Width, int... Less>
constexpr auto stacks_by_rows(std::integer_sequence<int, Less...> /*rows*/) {
  return std::array{multiply_stack<How, Less + 1, Width>...};
}

// Covers the columns from `column` on with tiles of this width, then with narrower ones.
template <Reading How, int Width>
void multiply_columns(const ClippedBand& band, int64_t row, int64_t rows, const ByteColumns& right, int64_t column,
                      const int8_t* ahead) {
  constexpr int64_t kMostShortQuads = 48;
  static constexpr auto kStacks = stacks_by_rows<How, Width>(std::make_integer_sequence<int, most_rows(How, false)>());
  const auto [tiles, height, taller] = spread_rows(rows, most_rows(How, band.quads > kMostShortQuads));
  const int64_t done = taller * height;
  for (; column + Width * kLanes <= right.count; column += Width * kLanes) {
    ahead = kStacks[height - 1](band, right, {row, taller, column, right.out}, ahead);
    if (taller == tiles) continue;
    ahead =
        kStacks[height - 2](band, right, {row + done, tiles - taller, column, right.out + done * right.count}, ahead);
  }
  if constexpr (Width * kLanes > kPanelColumns) multiply_columns<How, Width / 2>(band, row, rows, right, column, ahead);
}

// A lone row waits only for memory, which gives the most when a few panels are each fetched a little ahead. Returns
// the first column that is left.
template <Reading How>
int64_t stream_row(const ClippedBand& band, const ByteColumns& right) {
  constexpr int kWidth = kPrefetchColumns / kLanes;
  constexpr int kPanels = kPrefetchColumns / kPanelColumns;
  constexpr int64_t kAheadQuads = 16;
  const int64_t quads = band.quads;
  const int64_t panel_stride = quads * kPanelRowBytes;
  int64_t column = 0;
  for (; column + kPrefetchColumns <= right.count; column += kPrefetchColumns) {
    const int8_t* const panel = right.panels + column / kPanelColumns * panel_stride;
    Quads sums[kWidth];
    NPU_UNROLLED for (int part = 0; part < kWidth; ++part) {
      sums[part] = hn::Sub(column_term<How>(right, column + part * kLanes), row_surplus<How>(band, 0));
    }
    const auto take_quad = [&](const int32_t* left, int64_t place) NPU_INLINED {
      const Quads quad = repeated_lane(left);
      NPU_UNROLLED for (int part = 0; part < kWidth; ++part) {
        const Quads factor = load_weights<How>(panel + place * kPanelRowBytes + part_offset(part, panel_stride));
        add_pairs<true>(sums[part], pair_products<How>(quad, factor));
      }
    };
    const int8_t* ahead = panel + kAheadQuads * kPanelRowBytes;
    NPU_ROLLED for (int64_t place = 0; place < quads; ++place, ahead += kPanelRowBytes) {
      if (place + kAheadQuads == quads) ahead = panel + kPanels * panel_stride;
      NPU_UNROLLED for (int index = 0; index < kPanels; ++index) __builtin_prefetch(ahead + index * panel_stride);
      take_quad(band.left + place, place);
    }
    NPU_ROLLED for (const Clipping& clipping : std::span(band.clippings, band.clippings_before[1])) {
      take_quad(&clipping.bytes, clipping.place);
    }
    NPU_UNROLLED for (int part = 0; part < kWidth; ++part)
        hn::StoreU(sums[part], I(), right.out + column + part * kLanes);
  }
  return column;
}

template <Reading How>
void multiply_rows(const ClippedBand& band, int64_t row, int64_t rows, const ByteColumns& right) {
  const int64_t column = band.rows == 1 ? stream_row<How>(band, right) : 0;
  multiply_columns<How, kWidest>(band, row, rows, right, column, right.ahead);
}

void multiply(const ClippedBand& band, int64_t row, int64_t rows, const ByteColumns& right) {
  static constexpr std::array kByReading{multiply_rows<kCouples>, multiply_rows<kUnsigned>, multiply_rows<kSigned>};
  kByReading[static_cast<int>(band.reading)](band, row, rows, right);
}

}  // namespace

ClippedProduct get_clipped_product() { return multiply; }
#else
// The table offers it on no other target.
ClippedProduct get_clipped_product() { return nullptr; }
#endif

}  // namespace npu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace npu::simd {

HWY_EXPORT(get_clipped_product);
ClippedProduct clipped_product() { return HWY_DYNAMIC_DISPATCH(get_clipped_product)(); }

}  // namespace npu::simd
#endif
