// A few vectors that go through a long calculation in step. Highway includes this once for each target.
//
// A polynomial is one chain of dependent multiply-adds, and a core looks too few instructions ahead to start the next
// vector's chain beside it. So each step is written out for all the vectors before the next step.
#if defined(NPU_BUNDLE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef NPU_BUNDLE_INL_H
#undef NPU_BUNDLE_INL_H
#else
#define NPU_BUNDLE_INL_H
#endif

#include "device_model/engines/host/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace npu::simd::HWY_NAMESPACE {

template <int Parts>
struct Bundle {
  V parts[Parts];
};

template <int Parts>
HWY_INLINE V part_of(const Bundle<Parts>& bundle, int part) {
  return bundle.parts[part];
}
HWY_INLINE V part_of(V vector, int /*part*/) { return vector; }
HWY_INLINE V part_of(float constant, int /*part*/) { return splat(constant); }

// Applies `function` to each vector of `first`, and to those of `others` that go with it.
template <class Function, int Parts, class... Others>
HWY_INLINE Bundle<Parts> in_step(const Function& function, const Bundle<Parts>& first, const Others&... others) {
  Bundle<Parts> results;
  NPU_UNROLLED for (int part = 0; part < Parts; ++part) {
    V result = function(first.parts[part], part_of(others, part)...);
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
    // GCC would otherwise gather each vector's steps together again.
    asm volatile("" : "+v"(result.raw));
#endif
    results.parts[part] = result;
  }
  return results;
}

template <class Function, class... Others>
HWY_INLINE V in_step(const Function& function, V first, const Others&... others) {
  return function(first, part_of(others, 0)...);
}

}  // namespace npu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
