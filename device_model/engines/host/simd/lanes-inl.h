// Vector primitives whose results are the same on every target. Highway includes this once for each.
#if defined(NPU_LANES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef NPU_LANES_INL_H
#undef NPU_LANES_INL_H
#else
#define NPU_LANES_INL_H
#endif

#include <hwy/highway.h>

#include <cmath>

#define NPU_UNROLLED _Pragma("GCC unroll 32")
#define NPU_ROLLED _Pragma("GCC unroll 1")
#define NPU_INLINED HWY_ATTR __attribute__((always_inline))

HWY_BEFORE_NAMESPACE();
namespace npu::simd::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using D = hn::CappedTag<float, 16>;
using V = hn::Vec<D>;
using I = hn::RebindToSigned<D>;
inline constexpr int64_t kLanes = hn::MaxLanes(D());

HWY_INLINE V splat(float value) { return hn::Set(D(), value); }

// a * b + c with one rounding, also where the host has no such instruction.
#if HWY_NATIVE_FMA
HWY_INLINE V fused(V a, V b, V c) { return hn::MulAdd(a, b, c); }
#else
HWY_NOINLINE inline V fused(V a, V b, V c) {
  float lanes[3][kLanes];
  hn::StoreU(a, D(), lanes[0]);
  hn::StoreU(b, D(), lanes[1]);
  hn::StoreU(c, D(), lanes[2]);
  for (int lane = 0; lane < kLanes; ++lane) lanes[2][lane] = std::fma(lanes[0][lane], lanes[1][lane], lanes[2][lane]);
  return hn::LoadU(D(), lanes[2]);
}
#endif

// sum = fused(a, b, sum), in the register that holds it. Left alone, GCC moves a tile's sums about and spills them.
HWY_INLINE void accumulate(V& sum, V a, V b) {
#if HWY_TARGET == HWY_AVX2
  // With 16 registers it must also keep its place, and later loads must not rise above it.
  asm volatile("vfmadd231ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw) : "memory");
#elif HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  asm("vfmadd231ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
#else
  sum = fused(a, b, sum);
#endif
}

// For the start of a tile. GCC would keep constants of the tile's ending in some registers, and spill sums.
HWY_INLINE void free_vector_registers() {
  // clang-format off
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  asm volatile("" ::: "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10", "xmm11",
               "xmm12", "xmm13", "xmm14", "xmm15");
#endif
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  asm volatile("" ::: "xmm16", "xmm17", "xmm18", "xmm19", "xmm20", "xmm21", "xmm22", "xmm23", "xmm24", "xmm25", "xmm26",
               "xmm27", "xmm28", "xmm29", "xmm30", "xmm31");
#endif
  // clang-format on
}

// Both keep `value` when it is NaN or equal to the bound, which is what x86 does with its second operand.
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE4
HWY_INLINE V at_least(V value, V bound) { return hn::Max(bound, value); }
HWY_INLINE V at_most(V value, V bound) { return hn::Min(bound, value); }
#else
HWY_INLINE V at_least(V value, V bound) { return hn::IfThenElse(hn::Gt(bound, value), bound, value); }
HWY_INLINE V at_most(V value, V bound) { return hn::IfThenElse(hn::Lt(bound, value), bound, value); }
#endif

HWY_INLINE V add(V a, V b) { return hn::Add(a, b); }
HWY_INLINE V sub(V a, V b) { return hn::Sub(a, b); }
HWY_INLINE V mul(V a, V b) { return hn::Mul(a, b); }
HWY_INLINE V div(V a, V b) { return hn::Div(a, b); }
HWY_INLINE V max(V a, V b) { return hn::IfThenElse(hn::Eq(b, b), at_least(a, b), b); }
HWY_INLINE V min(V a, V b) { return hn::IfThenElse(hn::Eq(b, b), at_most(a, b), b); }

// For fewer elements than a vector holds. They touch no memory past those. The load takes a larger count as a whole
// vector.
HWY_INLINE V load_first(const float* from, int64_t count) {
#if HWY_TARGET <= HWY_AVX2 && HWY_ARCH_X86
  return hn::MaskedLoad(hn::FirstN(D(), count), D(), from);
#else
  float lanes[kLanes] = {};
  for (int lane = 0; lane < kLanes; ++lane) {
    if (lane < count) lanes[lane] = from[lane];
  }
  return hn::LoadU(D(), lanes);
#endif
}

HWY_INLINE void store_first(V value, float* to, int64_t count) {
#if HWY_TARGET <= HWY_AVX3 && HWY_ARCH_X86
  hn::BlendedStore(value, hn::FirstN(D(), count), D(), to);
#else
  float lanes[kLanes];
  hn::StoreU(value, D(), lanes);
  int64_t done = 0;
  NPU_UNROLLED for (int64_t piece = kLanes / 2; piece > 0; piece /= 2) {
    if ((count & piece) == 0) continue;
    __builtin_memcpy(to + done, lanes + done, piece * sizeof(float));
    done += piece;
  }
#endif
}

}  // namespace npu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
