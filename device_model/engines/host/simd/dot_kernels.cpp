// The products of bytes, each written once over a dot product from dot-inl.h, and the table of them.
#include <algorithm>
#include <cstring>

#include "device_model/engines/host/simd/arm_kernels.h"
#include "device_model/engines/host/simd/byte_kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "device_model/engines/host/simd/dot_kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "device_model/engines/host/simd/dot-inl.h"

HWY_BEFORE_NAMESPACE();
namespace npu::simd::HWY_NAMESPACE {
namespace {

using isa::kPanelColumns;

constexpr int64_t kLineBytes = 64;  // Of a cache, and of one row of a panel.
// The vectors across a tile. Its sums, one row of weights and a left quad fill the registers.
constexpr int kTileWidth = HWY_ARCH_X86 && kLanes < 16 ? 2 : 4;

// Calls `take(width, column)` for tiles that are as wide as they can all be, with the width as a constant.
template <class Take>
HWY_INLINE void for_each_tile(int64_t columns, const Take& take) {
  for (int64_t column = 0; column < columns;) {
    const int64_t left = (columns - column) / kLanes;
    const int64_t width = kLanes < 16 ? kTileWidth : left <= 4 ? left : left <= 6 || left == 9 ? 3 : 4;
    if (width == kTileWidth) take(std::integral_constant<int, kTileWidth>(), column);
    if constexpr (kLanes == 16) {
      if (width == 3) take(std::integral_constant<int, 3>(), column);
      if (width == 2) take(std::integral_constant<int, 2>(), column);
      if (width == 1) take(std::integral_constant<int, 1>(), column);
    }
    column += width * kLanes;
  }
}

// `strips` tiles, one below the other, from `row` on. Returns where prefetching has got to.
template <class Dot, int Rows, int Width>
HWY_NOINLINE const int8_t* multiply_tiles(const ByteRows& left, const ByteColumns& right, int64_t row, int64_t strips,
                                          int64_t column, const int8_t* ahead) {
  const int64_t panel_stride = left.segments * left.quads * kLineBytes;
  const int64_t segment_bytes = 4 * left.quads;
  const int64_t step = ceil_div(right.ahead_step_bytes * Width * kLanes, 64);
  const int64_t out_stride = right.count;
  const int8_t* const panel = right.panels + column / kPanelColumns * panel_stride + column % kPanelColumns * 4;
  HWY_ALIGN int32_t first[Width * kLanes];
  NPU_UNROLLED for (int part = 0; part < Width; ++part) {
    const Quads totals = hn::LoadU(I(), right.totals + column + part * kLanes);
    hn::Store(hn::Mul(totals, hn::Set(I(), -right.left_zero)), I(), first + part * kLanes);
  }
  for (; strips > 0; --strips, row += Rows) {
    asm("" : : "r"(first) : "memory");  // Held in registers, these would crowd out the sums.
    Quads sums[Rows][Width];
    NPU_UNROLLED for (int next = 0; next < Rows; ++next) {
      NPU_UNROLLED for (int part = 0; part < Width; ++part) sums[next][part] = hn::Load(I(), first + part * kLanes);
    }
    const int8_t* weights = panel;
    const uint8_t* const* starts = left.starts + row;
    int64_t segments = left.segments;
    do {
      const uint8_t* ends[Rows];
      NPU_UNROLLED for (int next = 0; next < Rows; ++next) ends[next] = starts[next] + segment_bytes;
      int64_t at = -segment_bytes;
      do {
        Quads factors[Width];
        NPU_UNROLLED for (int part = 0; part < Width; ++part) {
          const int8_t* from =
              weights + part * kLanes / kPanelColumns * panel_stride + part * kLanes % kPanelColumns * 4;
          factors[part] = hn::LoadU(I(), reinterpret_cast<const int32_t*>(from));
        }
        __builtin_prefetch(ahead, 0, 2);
        if (HWY_UNLIKELY(step > kLineBytes)) {
          NPU_UNROLLED for (int line = 1; line < Width * kLanes / kPanelColumns; ++line) {
            __builtin_prefetch(ahead + line * kLineBytes, 0, 2);
          }
        }
        NPU_UNROLLED for (int next = 0; next < Rows; ++next) {
          int32_t quad;
          std::memcpy(&quad, ends[next] + at, sizeof(quad));
          const Quads repeated = hn::Set(I(), quad);
          NPU_UNROLLED for (int part = 0; part < Width; ++part) Dot::add(sums[next][part], repeated, factors[part]);
        }
        weights += kLineBytes;
        ahead += step;
      } while ((at += 4) != 0);
      starts += left.stride;
    } while (--segments > 0);
    int32_t* out = right.out + row * out_stride + column;
    NPU_UNROLLED for (int next = 0; next < Rows; ++next, out += out_stride) {
      NPU_UNROLLED for (int part = 0; part < Width; ++part) hn::StoreU(sums[next][part], I(), out + part * kLanes);
    }
  }
  return ahead;
}

template <class Dot, int Width>
constexpr std::array kTilesByRows{multiply_tiles<Dot, 1, Width>, multiply_tiles<Dot, 2, Width>,
                                  multiply_tiles<Dot, 3, Width>, multiply_tiles<Dot, 4, Width>,
                                  multiply_tiles<Dot, 5, Width>, multiply_tiles<Dot, kStripRows, Width>};

template <class Dot>
void multiply_rows(const ByteRows& left, const ByteColumns& right) {
  const SpreadRows spread = spread_rows(left.count, kStripRows);
  const int8_t* ahead = right.ahead;
  for_each_tile(right.count, [&](auto width, int64_t column) NPU_INLINED {
    constexpr const auto& kTiles = kTilesByRows<Dot, decltype(width)::value>;
    const auto [strips, rows, longer] = spread;
    ahead = kTiles[rows - 1](left, right, 0, longer, column, ahead);
    if (longer < strips) ahead = kTiles[rows - 2](left, right, longer * rows, strips - longer, column, ahead);
  });
}

template <class Dot, int Width>
HWY_NOINLINE void depthwise_tiles(const DepthwiseBlock& given, int64_t column) {
  const DepthwiseBlock block = given;  // Stores cannot change a copy, so it stays in registers.
  for (int64_t row = 0; row < block.rows; row += kDepthwiseRows) {
    Quads sums[kDepthwiseRows][Width];
    NPU_UNROLLED for (int part = 0; part < Width; ++part) {
      const Quads first = hn::LoadU(I(), block.first + column + part * kLanes);
      NPU_UNROLLED for (int next = 0; next < kDepthwiseRows; ++next) sums[next][part] = first;
    }
    const int32_t* weights = block.weights + column;
    const int32_t* const* starts = block.starts + row;
    int64_t taps = block.taps;
    do {
      Quads factors[Width];
      NPU_UNROLLED for (int part = 0; part < Width; ++part) factors[part] = hn::LoadU(I(), weights + part * kLanes);
      NPU_UNROLLED for (int next = 0; next < kDepthwiseRows; ++next) {
        const int32_t* const pixel = starts[next] + column;
        NPU_UNROLLED for (int part = 0; part < Width; ++part) {
          Dot::add(sums[next][part], hn::LoadU(I(), pixel + part * kLanes), factors[part]);
        }
      }
      weights += block.columns;
      starts += block.stride;
    } while (--taps > 0);
    int32_t* out = block.out + row * block.columns + column;
    NPU_UNROLLED for (int next = 0; next < kDepthwiseRows; ++next, out += block.columns) {
      NPU_UNROLLED for (int part = 0; part < Width; ++part) hn::StoreU(sums[next][part], I(), out + part * kLanes);
    }
  }
}

template <class Dot>
void depthwise_block(const DepthwiseBlock& block) {
  for_each_tile(block.columns, [&](auto width, int64_t column)
                                   NPU_INLINED { depthwise_tiles<Dot, decltype(width)::value>(block, column); });
}

template <class Dot>
double run_dot_chains(int64_t rounds) {
  // Enough to hide the latency of every unit, and few enough for 16 registers.
  constexpr int kChains = HWY_ARCH_X86 ? 12 : 24;
  // Values that the compiler cannot know keep it from merging or dropping chains.
  volatile int32_t opaque = 0x5A3C7196;
  const Quads factor = hn::Set(I(), opaque);
  Quads chains[kChains];
  NPU_UNROLLED for (Quads& chain : chains) chain = hn::Set(I(), opaque);
  for (int64_t round = 0; round < rounds; ++round) {
    NPU_UNROLLED for (Quads& chain : chains) Dot::add(chain, factor, factor);
  }
  Quads total = factor;
  NPU_UNROLLED for (const Quads& chain : chains) total = hn::Xor(total, chain);
  opaque = hn::GetLane(total);
  return 4.0 * kChains * kLanes * static_cast<double>(rounds);
}

template <class Dot>
constexpr ByteKernels kernels_over(const char* name, HostFeature needs) {
  return {name, needs, Dot::kReadsSigned, multiply_rows<Dot>, depthwise_block<Dot>, run_dot_chains<Dot>};
}

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
// The three instructions that stand for a dot product on such a host. They can saturate, so they only give its peak.
struct SaturatingDot {
  static HWY_INLINE void add(Quads& sum, Quads left, Quads right) { PairsDot::add_pairs(sum, left, right); }
};

constexpr ByteKernels kernels_in_pairs(const char* name, HostFeature needs) {
  return {name, needs, false, nullptr, depthwise_block<PairsDot>, run_dot_chains<SaturatingDot>};
}
#endif

#if HWY_ARCH_ARM_A64 && HWY_TARGET == HWY_NEON
// The matrix instruction needs the weights shuffled, which only several rows repay.
void multiply_rows_or_squares(const ByteRows& left, const ByteColumns& right) {
  left.count < 4 ? multiply_rows<ArmI8mmDot>(left, right) : multiply_with_i8mm(left, right);
}
#endif

// The portable twin takes its left bytes as signed on the scalar target, so that both ways are tested.
constexpr ByteKernels kByteKernels[] = {
#if HWY_TARGET == HWY_AVX2
    kernels_over<AvxVnniDot>("AVX-VNNI", HostFeature::kAvxVnni),
#endif
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
    kernels_over<Avx512VnniDot>("AVX-512 VNNI", HostFeature::kAvx512Vnni),
#endif
#if HWY_TARGET == HWY_AVX2
    kernels_in_pairs("crossed pairs", HostFeature::kOneMultiplier),
#endif
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
    kernels_in_pairs("byte pairs", HostFeature::kBytePairs),
#endif
#if HWY_ARCH_ARM_A64 && HWY_TARGET == HWY_NEON
    {"i8mm", HostFeature::kArmI8mm, false, multiply_rows_or_squares, depthwise_block<ArmI8mmDot>, run_i8mm_at_peak},
    {"SVE", HostFeature::kWideSve, true, multiply_with_sve, depthwise_with_sve, run_sve_at_peak},
    kernels_over<ArmDot>("Arm dot product", HostFeature::kArmDot),
#endif
    kernels_over<PortableDot<kLanes == 1>>("portable", HostFeature::kNone),
};

}  // namespace

std::span<const ByteKernels> get_byte_kernel_table() { return kByteKernels; }

}  // namespace npu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace npu::simd {

HWY_EXPORT(get_byte_kernel_table);
std::span<const ByteKernels> byte_kernel_table() { return HWY_DYNAMIC_DISPATCH(get_byte_kernel_table)(); }

const ByteKernels& byte_kernels() { return *std::ranges::find_if(byte_kernel_table(), host_has, &ByteKernels::needs); }

}  // namespace npu::simd
#endif
