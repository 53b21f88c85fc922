#include "device_model/engines/host/simd/skipping_kernels.h"

#include <algorithm>
#include <bit>

#include "device_model/isa/operand.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "device_model/engines/host/simd/skipping_kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "device_model/engines/host/simd/masks-inl.h"

HWY_BEFORE_NAMESPACE();
namespace npu::simd::HWY_NAMESPACE {

#if HWY_NATIVE_FMA && HWY_TARGET != HWY_SCALAR
namespace {

using isa::kPanelColumns;

constexpr int kPanelVectors = kPanelColumns / kLanes;
constexpr int kMostPanels = kLanes == 16 ? 8 : 6;

// A NaN is not zero.
HWY_INLINE uint64_t zero_lanes(V values) { return lane_bits(D(), hn::Eq(values, hn::Zero(D()))); }

void mark(Stretch* stretches, int64_t count, int64_t depth) {
  for (Stretch* stretch = stretches; stretch < stretches + count; ++stretch) {
    uint64_t zeros = 0;
    if (depth == kStretchDepth) {
      NPU_UNROLLED for (int k = 0; k < kStretchDepth; k += kLanes) {
        zeros |= zero_lanes(hn::LoadU(D(), stretch->values + k)) << k;
      }
    } else {
      int64_t k = 0;
      for (; k + kLanes <= depth; k += kLanes) zeros |= zero_lanes(hn::LoadU(D(), stretch->values + k)) << k;
      if (k < depth) zeros |= zero_lanes(load_first(stretch->values + k, depth - k)) << k;
      zeros |= ~every_step(depth);
    }
    stretch->taken = ~zeros;
  }
}

// The loads are the limit, so on x86 each is part of its multiply-add.
HWY_INLINE V accumulated(V sum, V left, const float* right) {
#if HWY_ARCH_X86
  asm("vfmadd231ps %2, %1, %0" : "+v"(sum.raw) : "v"(left.raw), "m"(*reinterpret_cast<const float (*)[kLanes]>(right)));
  return sum;
#else
  return fused(left, hn::LoadU(D(), right), sum);
#endif
}

template <int Panels>
HWY_NOINLINE bool multiply_rows(const SkippingTile& tile) {
  constexpr int kWidth = Panels * kPanelVectors;
  const float* const panels = tile.panels;
  const int64_t stride = tile.panel_stride;
  const auto* ahead = static_cast<const std::byte*>(tile.ahead);
  int64_t lines_left = tile.ahead_lines;
  float* row = tile.sums;
  uint64_t also_taken = tile.takes_all_of_first_row ? every_step(tile.depth) : 0;
  // As an integer, a negative zero is the least of all.
  auto least = hn::Zero(I());
  for (const Stretch *stretch = tile.stretches, *end = stretch + tile.rows; stretch < end; ++stretch) {
    V sums[kWidth];
    if (tile.resume) {
      NPU_UNROLLED for (int part = 0; part < kWidth; ++part) sums[part] = hn::LoadU(D(), row + part * kLanes);
    } else {
      NPU_UNROLLED for (int part = 0; part < kWidth; ++part) sums[part] = hn::Zero(D());
    }
    NPU_UNROLLED for (int k = 0; k < kStretchDepth; k += 16) __builtin_prefetch(stretch[2].values + k);
    NPU_ROLLED for (int64_t lines = std::min(lines_left, tile.ahead_lines_per_row); lines > 0;
                    --lines, --lines_left, ahead += 64) {
      NPU_UNROLLED for (int panel = 0; panel < Panels; ++panel) {
        __builtin_prefetch(ahead + panel * tile.ahead_stride_bytes, 0, 2);
      }
    }
    const float* const values = stretch->values;
    uint64_t taken = stretch->taken | also_taken;
    // The end of this loop is mostly mispredicted, and a count shows it sooner than the bits do.
    for (int steps = std::popcount(taken); steps > 0; --steps, taken &= taken - 1) {
      const uint64_t k = __builtin_ctzll(taken);
      const V factor = splat(values[k]);
      const float* right = panels + k * kPanelColumns;
      NPU_UNROLLED for (int first = 0; first < kWidth; first += kPanelVectors, right += stride) {
        // GCC would hold an offset for each vector, and run out of registers.
        asm("" : "+r"(right));
        NPU_UNROLLED for (int part = 0; part < kPanelVectors; ++part) {
          sums[first + part] = accumulated(sums[first + part], factor, right + part * kLanes);
        }
      }
    }
    also_taken = 0;
    NPU_UNROLLED for (int part = 0; part < kWidth; ++part) hn::StoreU(sums[part], D(), row + part * kLanes);
    if (tile.is_last) {
      NPU_UNROLLED for (int part = 0; part < kWidth; ++part) least = hn::Min(least, hn::BitCast(I(), sums[part]));
    }
    row += Panels * kPanelColumns;
  }
  return !hn::AllFalse(I(), hn::Eq(least, hn::Set(I(), INT32_MIN)));
}

template <int Panels = kMostPanels>
bool multiply(const SkippingTile& tile) {
  if constexpr (Panels > 1) {
    if (tile.panel_count < Panels) return multiply<Panels - 1>(tile);
  }
  return multiply_rows<Panels>(tile);
}

constexpr SkippingKernels kKernels{kMostPanels, mark, multiply<>};

}  // namespace

const SkippingKernels* get_skipping() { return &kKernels; }
#else
const SkippingKernels* get_skipping() { return nullptr; }
#endif

}  // namespace npu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace npu::simd {

HWY_EXPORT(get_skipping);
const SkippingKernels* skipping_kernels() { return HWY_DYNAMIC_DISPATCH(get_skipping)(); }

}  // namespace npu::simd
#endif
