// Products of bytes, summed in 32 bits.
//
// Before VNNI, x86 multiplies bytes fastest with an instruction that adds two products in 16 bits and saturates. That
// cannot happen while the two left bytes are small enough together. Of each pair that is not, one byte moves to a
// spare row, and the few quads that have such bytes are multiplied a second time. So every sum is exact.
#include <algorithm>

#include "device_model/engines/simd/integer_kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "device_model/engines/simd/integer_kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "device_model/engines/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace npu::simd::HWY_NAMESPACE {

using isa::kPanelColumns;
using I = hn::RebindToSigned<D>;
using Quads = hn::Vec<I>;

inline constexpr int64_t kPanelRowBytes = 4 * kPanelColumns;

HWY_INLINE Quads repeated_byte(uint8_t byte) { return hn::Set(I(), static_cast<int32_t>(byte * 0x01010101U)); }

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
inline constexpr int kWidest = kLanes == 16 ? 4 : 2;

HWY_INLINE void add_products(Quads& sum, Quads unsigned_bytes, Quads signed_bytes) {
  decltype(sum.raw) pairs;
  asm("vpmaddubsw %3, %2, %1\n\tvpmaddwd %4, %1, %1\n\tvpaddd %1, %0, %0"
      : "+v"(sum.raw), "=&v"(pairs)
      : "v"(unsigned_bytes.raw), "v"(signed_bytes.raw), "vm"(hn::Set(I(), 0x00010001).raw));
}

// The second byte of each pair whose products could saturate, and zeros elsewhere.
template <bool IsSigned>
HWY_INLINE Quads excess_of(Quads left) {
  const hn::Repartition<int16_t, I> pairs;
  const Quads ones = repeated_byte(1);
  hn::Vec<decltype(pairs)> totals;
  asm("vpmaddubsw %2, %1, %0"
      : "=v"(totals.raw)
      : "v"((IsSigned ? ones : left).raw), "v"((IsSigned ? left : ones).raw));
  const auto is_large = hn::Gt(hn::Abs(totals), hn::Set(pairs, IsSigned ? 128 : 256));
  return hn::And(left, hn::BitCast(I(), hn::IfThenElseZero(is_large, hn::Set(pairs, -256))));
}
#else
inline constexpr int kWidest = 1;

HWY_NOINLINE Quads sum_of_products(Quads unsigned_bytes, Quads signed_bytes) {
  Quads sum = hn::Zero(I());
  NPU_UNROLLED for (int shift = 0; shift < 32; shift += 8) {
    const Quads factor = hn::And(hn::ShiftRightSame(unsigned_bytes, shift), hn::Set(I(), 255));
    sum = hn::Add(sum, hn::Mul(factor, hn::ShiftRight<24>(hn::ShiftLeftSame(signed_bytes, 24 - shift))));
  }
  return sum;
}

HWY_INLINE void add_products(Quads& sum, Quads unsigned_bytes, Quads signed_bytes) {
  sum = hn::Add(sum, sum_of_products(unsigned_bytes, signed_bytes));
}

template <bool IsSigned>
HWY_INLINE Quads excess_of(Quads /*left*/) {
  return hn::Zero(I());
}
#endif

// With `IsSigned` the left bytes are signed, and so the weights are made unsigned by adding 128.
template <bool IsSigned>
class ByteProduct {
 public:
  static void run(const ByteStrip& strip) {
    ByteProduct product(strip);
    product.split();
    if (strip.rows == kStripRows) return product.compute_columns<kStripRows, kWidest>(0, 0);
    for (int row = 0; row < strip.rows; ++row) product.compute_columns<1, kWidest>(row, 0);
  }

 private:
  explicit ByteProduct(const ByteStrip& strip) : strip_(strip) {}

  static HWY_INLINE void multiply(Quads& sum, Quads left, Quads right) {
    IsSigned ? add_products(sum, right, left) : add_products(sum, left, right);
  }

  void split() {
    const Quads flip = repeated_byte(strip_.flip);
    const int64_t stride = strip_.left_stride;
    const int rows = strip_.rows;
    Quads totals[kStripRows];
    NPU_UNROLLED for (Quads& total : totals) total = hn::Zero(I());
    for (int64_t quad = 0; quad < strip_.quads; quad += kLanes) {
      Quads any = hn::Zero(I());
      NPU_UNROLLED for (int row = 0; row < kStripRows; ++row) {
        if (row >= rows) break;
        int32_t* const at = strip_.left + row * stride + quad;
        const Quads left = hn::Xor(hn::LoadU(I(), at), flip);
        const Quads excess = excess_of<IsSigned>(left);
        multiply(totals[row], left, repeated_byte(1));
        hn::StoreU(hn::Xor(left, excess), I(), at);
        hn::StoreU(excess, I(), at + kStripRows * stride);
        any = hn::Or(any, excess);
      }
      const auto has_excess = hn::Ne(any, hn::Zero(I()));
      if (hn::AllFalse(I(), has_excess)) continue;
      const Quads places = hn::Iota(I(), static_cast<int32_t>(quad));
      spare_count_ += hn::CompressStore(places, has_excess, I(), strip_.spare_quads + spare_count_);
    }
    NPU_UNROLLED for (int row = 0; row < kStripRows; ++row) {
      row_totals_[row] = hn::GetLane(hn::SumOfLanes(I(), totals[row]));
    }
  }

  template <int Rows, int Width>
  static HWY_INLINE void add_quad(Quads (&sums)[Rows][Width], const int32_t* left, int64_t left_stride,
                                  const int8_t* panel, int64_t panel_stride) {
    Quads right[Width];
    NPU_UNROLLED for (int part = 0; part < Width; ++part) {
      const int8_t* from = panel + part * kLanes / kPanelColumns * panel_stride + part * kLanes % kPanelColumns * 4;
      right[part] = hn::LoadU(I(), reinterpret_cast<const int32_t*>(from));
      if constexpr (IsSigned) right[part] = hn::Xor(right[part], repeated_byte(128));
    }
    NPU_UNROLLED for (int row = 0; row < Rows; ++row) {
      const Quads factors = hn::Set(I(), left[row * left_stride]);
      NPU_UNROLLED for (int part = 0; part < Width; ++part) multiply(sums[row][part], factors, right[part]);
    }
  }

  template <int Rows, int Width>
  HWY_INLINE void compute_tile(int first_row, int64_t column) const {
    // The zero points come out as a term for each column and one for each row.
    Quads sums[Rows][Width];
    NPU_UNROLLED for (int part = 0; part < Width; ++part) {
      const int64_t at = column + part * kLanes;
      const Quads zeros = hn::Add(hn::LoadU(I(), strip_.zeros + at), hn::Set(I(), IsSigned ? 128 : 0));
      const Quads start = hn::Mul(hn::LoadU(I(), strip_.totals + at), hn::Set(I(), -strip_.left_zero));
      NPU_UNROLLED for (int row = 0; row < Rows; ++row) {
        sums[row][part] = hn::Sub(start, hn::Mul(zeros, hn::Set(I(), row_totals_[first_row + row])));
      }
    }
    const int64_t quads = strip_.quads;
    const int64_t stride = strip_.left_stride;
    const int64_t panel_stride = quads * kPanelRowBytes;
    const int32_t* const left = strip_.left + first_row * stride;
    const int8_t* const panel = strip_.panels + column / kPanelColumns * panel_stride + column % kPanelColumns * 4;
    const int64_t ahead_step = strip_.ahead_step_bytes;
    const int8_t* ahead = strip_.ahead + column / (Width * kLanes) * quads * ahead_step;
    NPU_ROLLED for (int64_t quad = 0; quad < quads; ++quad, ahead += ahead_step) {
      __builtin_prefetch(ahead, 0, 2);
      add_quad(sums, left + quad, stride, panel + quad * kPanelRowBytes, panel_stride);
    }
    NPU_ROLLED for (int64_t index = 0; index < spare_count_; ++index) {
      const int64_t quad = strip_.spare_quads[index];
      add_quad(sums, left + kStripRows * stride + quad, stride, panel + quad * kPanelRowBytes, panel_stride);
    }
    const int64_t out_stride = strip_.columns;
    int32_t* const out = strip_.out + first_row * out_stride + column;
    NPU_UNROLLED for (int row = 0; row < Rows; ++row) {
      NPU_UNROLLED for (int part = 0; part < Width; ++part) {
        hn::StoreU(sums[row][part], I(), out + row * out_stride + part * kLanes);
      }
    }
  }

  template <int Rows, int Width>
  HWY_NOINLINE void compute_columns(int first_row, int64_t column) const {
    for (; column + Width * kLanes <= strip_.columns; column += Width * kLanes) {
      compute_tile<Rows, Width>(first_row, column);
    }
    if constexpr (Width * kLanes > kPanelColumns) compute_columns<Rows, Width / 2>(first_row, column);
  }

  const ByteStrip& strip_;
  int32_t row_totals_[kStripRows] = {};
  int64_t spare_count_ = 0;
};

template <bool HasNibbles>
void expand_codes(const CodedPanel& panel) {
  constexpr int kParts = kPanelColumns / kLanes;
  constexpr int64_t kRowsPerByte = HasNibbles ? 2 : 1;
  const hn::Rebind<uint8_t, I> bytes;
  const int64_t ahead = panel.ahead_bytes;
  const uint8_t* codes = panel.codes;
  const float* scales = panel.scales;
  const float* zeros = panel.zeros;
  float* out = panel.out;
  for (int64_t rest = panel.rows, run = panel.first_group_rows; rest > 0; rest -= run, run = panel.group_rows) {
    V scale[kParts];
    V zero[kParts];
    NPU_UNROLLED for (int part = 0; part < kParts; ++part) {
      scale[part] = hn::LoadU(D(), scales + part * kLanes);
      zero[part] = hn::LoadU(D(), zeros + part * kLanes);
    }
    __builtin_prefetch(scales + panel.scales_ahead, 0, 2);
    scales += panel.scale_stride;
    zeros += panel.zero_stride;
    for (int64_t count = std::min(run, rest) / kRowsPerByte; count > 0; --count) {
      __builtin_prefetch(codes + ahead, 0, 2);
      NPU_UNROLLED for (int part = 0; part < kParts; ++part) {
        const auto store = [&](Quads code, int64_t row) NPU_INLINED {
          const V weight = hn::Mul(hn::Sub(hn::ConvertTo(D(), code), zero[part]), scale[part]);
          hn::StoreU(weight, D(), out + row * kPanelColumns + part * kLanes);
        };
        const Quads code = hn::PromoteTo(I(), hn::LoadU(bytes, codes + part * kLanes));
        store(HasNibbles ? hn::And(code, hn::Set(I(), 15)) : code, 0);
        if constexpr (HasNibbles) store(hn::ShiftRight<4>(code), 1);
      }
      codes += kPanelColumns;
      out += kRowsPerByte * kPanelColumns;
    }
  }
}

// From 2^31 on, and for NaN, the low byte of what `convert` gives is 0.
void narrow_to_bytes(const Tile* arguments, const Tile& out, int64_t rows, int64_t columns) {
  const hn::Rebind<uint8_t, I> bytes;
  for (int64_t row = 0; row < rows; ++row) {
    const float* from = arguments->row<float>(row);
    auto* to = out.row<uint8_t>(row);
    int64_t column = 0;
    for (; column + kLanes <= columns; column += kLanes) {
      const V value = hn::LoadU(D(), from + column);
      const Quads whole = hn::ConvertTo(I(), hn::IfThenElseZero(hn::Lt(hn::Abs(value), splat(0x1p31F)), value));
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

MultiplyBytes get_multiply_bytes(bool is_signed) {
  return is_signed ? ByteProduct<true>::run : ByteProduct<false>::run;
}
ExpandCodes get_expand_codes(bool has_nibbles) { return has_nibbles ? expand_codes<true> : expand_codes<false>; }

}  // namespace npu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace npu::simd {

HWY_EXPORT(get_integer_conversion);
HWY_EXPORT(get_multiply_bytes);
HWY_EXPORT(get_expand_codes);
TileRoutine integer_conversion(DType from, DType to) { return HWY_DYNAMIC_DISPATCH(get_integer_conversion)(from, to); }
MultiplyBytes multiply_bytes(bool is_signed) { return HWY_DYNAMIC_DISPATCH(get_multiply_bytes)(is_signed); }
ExpandCodes expand_codes(bool has_nibbles) { return HWY_DYNAMIC_DISPATCH(get_expand_codes)(has_nibbles); }

}  // namespace npu::simd
#endif
