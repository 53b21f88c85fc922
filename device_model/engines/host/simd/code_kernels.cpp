// Float weights that are stored as codes of 8 or 4 bits.
#include <algorithm>

#include "device_model/engines/host/simd/quantized_kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "device_model/engines/host/simd/code_kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "device_model/engines/host/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace npu::simd::HWY_NAMESPACE {

using isa::kPanelColumns;

// Calls `take(row, part, weights)` down `Width` vectors of columns from `column` on. Past the last panel it repeats
// that. The same rows of the panels after these are prefetched, since this thread will most likely take those next.
template <bool HasNibbles, int Width, class Take>
HWY_INLINE void for_each_weight(const CodedPanels& panels, int64_t column, const Take& take) {
  constexpr int64_t kRowsPerByte = HasNibbles ? 2 : 1;
  const hn::Rebind<uint8_t, I> bytes;
  const int64_t ahead = panels.count * panels.code_stride;
  const auto offset_of = [&](int part, int64_t panel_stride) {
    const int64_t at = column + part * kLanes;
    return std::min(at / kPanelColumns, panels.count - 1) * panel_stride + at % kPanelColumns;
  };
  const uint8_t* codes[Width];
  const float* scales[Width];
  const float* zeros[Width];
  NPU_UNROLLED for (int part = 0; part < Width; ++part) {
    codes[part] = panels.codes + offset_of(part, panels.code_stride);
    scales[part] = panels.scales.data + offset_of(part, panels.scales.panel_stride);
    zeros[part] = panels.zeros.data + offset_of(part, panels.zeros.panel_stride);
  }
  int64_t row = 0;
  int64_t byte = 0;
  for (int64_t group = 0, end = panels.first_group_rows; row < panels.rows; ++group, end += panels.group_rows) {
    V scale[Width];
    V shift[Width];
    NPU_UNROLLED for (int part = 0; part < Width; ++part) {
      const float* const from = scales[part] + group * panels.scales.group_stride;
      __builtin_prefetch(from + panels.count * panels.scales.panel_stride, 0, 2);
      scale[part] = hn::LoadU(D(), from);
      shift[part] = hn::Neg(mul(hn::LoadU(D(), zeros[part] + group * panels.zeros.group_stride), scale[part]));
    }
    NPU_ROLLED for (const int64_t last = std::min(end, panels.rows); row < last;
                    row += kRowsPerByte, byte += kPanelColumns) {
      NPU_UNROLLED for (int part = 0; part < Width; ++part) {
        if (byte % 64 == 0) __builtin_prefetch(codes[part] + byte + ahead, 0, 2);
      }
      NPU_UNROLLED for (int half = 0; half < kRowsPerByte; ++half) {
        NPU_UNROLLED for (int part = 0; part < Width; ++part) {
          auto code = hn::PromoteTo(I(), hn::LoadU(bytes, codes[part] + byte));
          if constexpr (HasNibbles) code = half == 0 ? hn::And(code, hn::Set(I(), 15)) : hn::ShiftRight<4>(code);
          take(row + half, part, fused(hn::ConvertTo(D(), code), scale[part], shift[part]));
        }
      }
    }
  }
}

template <bool HasNibbles>
void expand_codes(const CodedPanels& given, float* out, int64_t out_stride) {
  const CodedPanels panels = given;  // Stores cannot change a copy, so it stays in registers.
  constexpr int kWidth = std::min<int>(kPanelColumns / kLanes, 4);
  for (int64_t column = 0; column < panels.count * kPanelColumns; column += kWidth * kLanes) {
    float* const to = out + column / kPanelColumns * out_stride + column % kPanelColumns;
    for_each_weight<HasNibbles, kWidth>(panels, column, [&](int64_t row, int part, V weights) NPU_INLINED {
      hn::StoreU(weights, D(), to + row * kPanelColumns + part * kLanes);
    });
  }
}

template <bool HasNibbles, int Rows>
HWY_NOINLINE void multiply_rows(const CodedPanels& panels, const Tile& left, int64_t rows, float* out) {
  constexpr int kWidth = kLanes == 16 || Rows == 1 ? 4 : 2;
  const float* factors[Rows];
  NPU_UNROLLED for (int row = 0; row < Rows; ++row) factors[row] = left.row<float>(std::min<int64_t>(row, rows - 1));
  for (int64_t column = 0; column < panels.count * kPanelColumns; column += kWidth * kLanes) {
    V sums[Rows * kWidth];
    NPU_UNROLLED for (V& sum : sums) sum = hn::Zero(D());
    for_each_weight<HasNibbles, kWidth>(panels, column, [&](int64_t k, int part, V weights) NPU_INLINED {
      // With 16 registers, GCC would load the factors of both nibbles at once, and spill sums.
      if (HasNibbles && Rows > 2 && HWY_TARGET == HWY_AVX2 && part == 0) asm volatile("" ::: "memory");
      NPU_UNROLLED for (int row = 0; row < Rows; ++row) {
        sums[row * kWidth + part] = fused(splat(factors[row][k]), weights, sums[row * kWidth + part]);
      }
    });
    NPU_UNROLLED for (int index = 0; index < Rows * kWidth; ++index) {
      hn::StoreU(sums[index], D(), out + index / kWidth * kCodedColumns + column + index % kWidth * kLanes);
    }
  }
}

template <bool HasNibbles>
void multiply_codes(const CodedPanels& panels, const Tile& left, int64_t rows, float* out) {
  if (rows == 1) return multiply_rows<HasNibbles, 1>(panels, left, rows, out);
  if (rows == 2) return multiply_rows<HasNibbles, 2>(panels, left, rows, out);
  multiply_rows<HasNibbles, kCodedRows>(panels, left, rows, out);
}

CodeRoutines get_code_routines(bool has_nibbles) {
  if (has_nibbles) return {expand_codes<true>, multiply_codes<true>};
  return {expand_codes<false>, multiply_codes<false>};
}

}  // namespace npu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace npu::simd {

HWY_EXPORT(get_code_routines);
CodeRoutines code_routines(bool has_nibbles) { return HWY_DYNAMIC_DISPATCH(get_code_routines)(has_nibbles); }

}  // namespace npu::simd
#endif
