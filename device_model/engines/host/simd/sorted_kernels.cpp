// Products of bytes on x86 hosts that have no VNNI, summed in 32 bits.
//
// Such a host multiplies bytes fastest with an instruction that adds two products in 16 bits, and saturates.
// Whether 16 bits are enough can be told from the left bytes alone, which are mostly small. So a strip's quads are
// sorted first: two in a row that can share 16-bit sums, those that need their own, and those that are too large even
// for that and leave half their bytes to a spare row. Every sum is exact.
#include "device_model/engines/host/simd/byte_kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "device_model/engines/host/simd/sorted_kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "device_model/engines/host/simd/dot-inl.h"

HWY_BEFORE_NAMESPACE();
namespace npu::simd::HWY_NAMESPACE {

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
using isa::kPanelColumns;

inline constexpr int64_t kPanelRowBytes = 4 * kPanelColumns;
inline constexpr int kWidest = kLanes == 16 ? 4 : 2;

// The weights stay in memory, since the registers are full.
HWY_INLINE void add_two_products(Quads& sum, Quads first, Quads second, const int8_t* weights) {
  using Row = int8_t[4 * kLanes];
  decltype(sum.raw) pairs;
  decltype(sum.raw) more;
  asm("vpmaddubsw %5, %3, %1\n\tvpmaddubsw %6, %4, %2\n\tvpaddw %2, %1, %1\n\tvpmaddwd %7, %1, %1\n\tvpaddd %1, %0, %0"
      : "+v"(sum.raw), "=&v"(pairs), "=&v"(more)
      : "v"(first.raw), "v"(second.raw), "m"(*reinterpret_cast<const Row*>(weights)),
        "m"(*reinterpret_cast<const Row*>(weights + kPanelRowBytes)), "vm"(hn::Set(I(), 0x00010001).raw));
}

template <bool IsSigned>
HWY_INLINE hn::Vec<Pairs> pair_sums(Quads left) {
  const Quads ones = repeated_byte(1);
  hn::Vec<Pairs> sums;
  asm("vpmaddubsw %2, %1, %0" : "=v"(sums.raw) : "v"((IsSigned ? ones : left).raw), "v"((IsSigned ? left : ones).raw));
  return sums;
}

// Not 0 in both quads of a couple whose unsigned bytes could overflow shared sums.
HWY_INLINE Quads crowding_of(Quads left) {
  const Quads sums = hn::BitCast(I(), pair_sums<false>(left));
  const hn::RebindToUnsigned<Pairs> halves;
  return hn::BitCast(I(),
                     hn::SaturatedSub(hn::BitCast(halves, hn::Add(sums, hn::Shuffle2301(sums))), hn::Set(halves, 256)));
}

// The second byte of each pair whose products could saturate, and zeros elsewhere.
template <bool IsSigned>
HWY_INLINE Quads excess_of(Quads left) {
  const auto is_large = hn::Gt(hn::Abs(pair_sums<IsSigned>(left)), hn::Set(Pairs(), IsSigned ? 128 : 256));
  return hn::And(left, hn::BitCast(I(), hn::IfThenElseZero(is_large, hn::Set(Pairs(), -256))));
}

// Beside signed left bytes, the right ones must be unsigned.
template <bool IsSigned>
HWY_INLINE void multiply(Quads& sum, Quads left, Quads right) {
  IsSigned ? PairsDot::add_pairs(sum, right, left) : PairsDot::add_pairs(sum, left, right);
}

HWY_INLINE void append(ByteStrip::List& list, Quads places, hn::Mask<I> wanted) {
  list.count += hn::CompressStore(places, wanted, I(), list.quads + list.count);
}

template <bool IsSigned>
void sort_quads(ByteStrip& strip, uint8_t flipped_bits) {
  const Quads flip = repeated_byte(flipped_bits);
  const Quads none = hn::Zero(I());
  const int64_t stride = strip.stride;
  const int rows = strip.rows;
  const auto count = static_cast<int32_t>(strip.quads);
  Quads totals[kStripRows];
  NPU_UNROLLED for (Quads& total : totals) total = none;
  strip.couples.count = strip.singles.count = strip.spares.count = 0;
  for (int32_t quad = 0; quad < count; quad += kLanes) {
    int32_t* const at = strip.left + quad;
    const Quads places = hn::Iota(I(), quad);
    Quads crowding = IsSigned ? hn::Set(I(), 1) : none;
    NPU_UNROLLED for (int row = 0; row < kStripRows; ++row) {
      if (row >= rows) break;
      const Quads left = hn::Xor(hn::LoadU(I(), at + row * stride), flip);
      if (flipped_bits != 0) hn::StoreU(left, I(), at + row * stride);
      multiply<IsSigned>(totals[row], left, repeated_byte(1));
      if constexpr (!IsSigned) crowding = hn::Or(crowding, crowding_of(left));
    }
    const auto is_coupled = hn::And(hn::Eq(crowding, none), hn::Lt(places, hn::Set(I(), count & ~1)));
    const auto is_single = hn::AndNot(is_coupled, hn::Lt(places, hn::Set(I(), count)));
    append(strip.couples, places, hn::And(is_coupled, hn::Eq(hn::And(places, hn::Set(I(), 1)), none)));
    if (hn::AllFalse(I(), is_single)) continue;
    append(strip.singles, places, is_single);
    Quads any = none;
    for (int row = 0; row < rows; ++row) any = hn::Or(any, excess_of<IsSigned>(hn::LoadU(I(), at + row * stride)));
    if (hn::AllTrue(I(), hn::Eq(any, none))) continue;
    append(strip.spares, places, hn::Ne(any, none));
    for (int row = 0; row < rows; ++row) {
      const Quads left = hn::LoadU(I(), at + row * stride);
      const Quads excess = excess_of<IsSigned>(left);
      hn::StoreU(hn::Xor(left, excess), I(), at + row * stride);
      hn::StoreU(excess, I(), at + (kStripRows + row) * stride);
    }
  }
  NPU_UNROLLED for (int row = 0; row < kStripRows; ++row) strip.totals[row] =
      hn::GetLane(hn::SumOfLanes(I(), totals[row]));
}

template <bool IsSigned, int Rows, int Width>
struct ByteTile {
  Quads sums[Rows][Width];
  int64_t stride;
  int64_t panel_stride;

  HWY_INLINE const int8_t* weights_of(const int8_t* panel, int part) const {
    return panel + part * kLanes / kPanelColumns * panel_stride + part * kLanes % kPanelColumns * 4;
  }

  // The zero points come out as a term for each column and one for each row.
  HWY_INLINE void start(const ByteColumns& right, int64_t column, const int32_t* row_totals) {
    NPU_UNROLLED for (int part = 0; part < Width; ++part, column += kLanes) {
      const Quads zeros = hn::Add(hn::LoadU(I(), right.zeros + column), hn::Set(I(), IsSigned ? 128 : 0));
      const Quads first = hn::Mul(hn::LoadU(I(), right.totals + column), hn::Set(I(), -right.left_zero));
      NPU_UNROLLED for (int row = 0; row < Rows; ++row) sums[row][part] = first;
      if (!IsSigned && hn::AllTrue(I(), hn::Eq(zeros, hn::Zero(I())))) continue;
      NPU_UNROLLED for (int row = 0; row < Rows; ++row) {
        sums[row][part] = hn::Sub(first, hn::Mul(zeros, hn::Set(I(), row_totals[row])));
      }
    }
  }

  HWY_INLINE void add_couple(const int32_t* left, const int8_t* panel) {
    const int8_t* weights[Width];
    NPU_UNROLLED for (int part = 0; part < Width; ++part) {
      weights[part] = weights_of(panel, part);
      asm("" : "+r"(weights[part]));  // An indexed address would cost each multiplication another issue slot.
    }
    NPU_UNROLLED for (int row = 0; row < Rows; ++row) {
      const Quads first = hn::Set(I(), left[row * stride]);
      const Quads second = hn::Set(I(), left[row * stride + 1]);
      NPU_UNROLLED for (int part = 0; part < Width; ++part)
          add_two_products(sums[row][part], first, second, weights[part]);
    }
  }

  HWY_INLINE void add_quad(const int32_t* left, const int8_t* panel) {
    Quads right[Width];
    NPU_UNROLLED for (int part = 0; part < Width; ++part) {
      right[part] = hn::LoadU(I(), reinterpret_cast<const int32_t*>(weights_of(panel, part)));
      if constexpr (IsSigned) right[part] = hn::Xor(right[part], repeated_byte(128));
    }
    NPU_UNROLLED for (int row = 0; row < Rows; ++row) {
      const Quads factors = hn::Set(I(), left[row * stride]);
      NPU_UNROLLED for (int part = 0; part < Width; ++part) multiply<IsSigned>(sums[row][part], factors, right[part]);
    }
  }
};

template <bool IsSigned, int Rows, int Width>
HWY_NOINLINE void multiply_columns(const ByteStrip& strip, const ByteColumns& right, int first_row, int64_t column) {
  for (; column + Width * kLanes <= right.count; column += Width * kLanes) {
    free_vector_registers();
    ByteTile<IsSigned, Rows, Width> tile;
    tile.stride = strip.stride;
    tile.panel_stride = strip.quads * kPanelRowBytes;
    tile.start(right, column, strip.totals.data() + first_row);
    const int32_t* const left = strip.left + first_row * tile.stride;
    const int8_t* const panel = right.panels + column / kPanelColumns * tile.panel_stride + column % kPanelColumns * 4;
    const int64_t step = right.ahead_step_bytes;
    const int8_t* ahead = right.ahead + column / (Width * kLanes) * strip.quads * step;
    if constexpr (!IsSigned) {
      NPU_ROLLED for (const int64_t quad : strip.couples.all()) {
        NPU_UNROLLED for (int half = 0; half < 2; ++half, ahead += step) __builtin_prefetch(ahead, 0, 2);
        tile.add_couple(left + quad, panel + quad * kPanelRowBytes);
      }
    }
    NPU_ROLLED for (int pass = 0; pass < 2; ++pass) {
      const int32_t* const rows = left + pass * kStripRows * tile.stride;
      NPU_ROLLED for (const int64_t quad : (pass == 0 ? strip.singles : strip.spares).all()) {
        __builtin_prefetch(ahead += step, 0, 2);
        tile.add_quad(rows + quad, panel + quad * kPanelRowBytes);
      }
    }
    const int64_t out_stride = right.count;
    int32_t* const out = right.out + first_row * out_stride + column;
    NPU_UNROLLED for (int row = 0; row < Rows; ++row) {
      NPU_UNROLLED for (int part = 0; part < Width; ++part) {
        hn::StoreU(tile.sums[row][part], I(), out + row * out_stride + part * kLanes);
      }
    }
  }
  if constexpr (Width * kLanes > kPanelColumns)
    multiply_columns<IsSigned, Rows, Width / 2>(strip, right, first_row, column);
}

template <bool IsSigned>
void multiply_bytes(const ByteStrip& strip, const ByteColumns& right) {
  if (strip.rows == kStripRows) return multiply_columns<IsSigned, kStripRows, kWidest>(strip, right, 0, 0);
  for (int row = 0; row < strip.rows; ++row) multiply_columns<IsSigned, 1, kWidest>(strip, right, row, 0);
}

SortedProduct get_sorted_product(bool is_signed) {
  if (is_signed) return {sort_quads<true>, multiply_bytes<true>};
  return {sort_quads<false>, multiply_bytes<false>};
}
#else
// The table offers it on no other target.
SortedProduct get_sorted_product(bool /*is_signed*/) { return {}; }
#endif

}  // namespace npu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace npu::simd {

HWY_EXPORT(get_sorted_product);
SortedProduct sorted_product(bool is_signed) { return HWY_DYNAMIC_DISPATCH(get_sorted_product)(is_signed); }

}  // namespace npu::simd
#endif
