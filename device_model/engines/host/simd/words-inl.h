// AVX2's vectors of 16-bit sums, for the files of bounded_kernels.h. Highway includes this once for each target.
#if defined(NPU_WORDS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef NPU_WORDS_INL_H
#undef NPU_WORDS_INL_H
#else
#define NPU_WORDS_INL_H
#endif

#include "device_model/engines/host/simd/dot-inl.h"

#if HWY_TARGET == HWY_AVX2
HWY_BEFORE_NAMESPACE();
namespace npu::simd::HWY_NAMESPACE {

using Words = __m256i;

constexpr int64_t kPanelRowBytes = 4 * isa::kPanelColumns;

HWY_INLINE Words load(const void* from) { return _mm256_loadu_si256(static_cast<const Words*>(from)); }
HWY_INLINE void store(Words words, void* to) { _mm256_storeu_si256(static_cast<Words*>(to), words); }
HWY_INLINE Words repeated_word(int32_t word) { return _mm256_set1_epi16(static_cast<int16_t>(word)); }
HWY_INLINE Words widened_sums(Words words) { return _mm256_madd_epi16(words, repeated_word(1)); }
HWY_INLINE bool is_zero(Words words) { return _mm256_testz_si256(words, words) != 0; }

}  // namespace npu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#endif
