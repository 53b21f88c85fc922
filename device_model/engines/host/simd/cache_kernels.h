// The routines of attention to a cache, which read it as it lies.
#pragma once

#include "device_model/isa/operand.h"

namespace npu::simd {

inline constexpr int kSpanKeys = 256;
inline constexpr int kSpanRows = 6;

// What the keys so far give a query: these two, and then `width` sums of weighted values.
struct SoftmaxState {
  static constexpr int64_t kFloats = 16;  // The sums start this far on.
  float greatest;
  float total;
};

// Up to kSpanRows queries of one key head, and the kSpanKeys keys from a multiple of that on.
struct KeySpan {
  int rows = 0;
  const float* queries[kSpanRows]{};
  // The keys of the span that each query sees. They may be none.
  int begins[kSpanRows]{};
  int ends[kSpanRows]{};
  const std::byte* keys = nullptr;
  const std::byte* values = nullptr;
  const float* key_scales = nullptr;
  const float* value_scales = nullptr;
  int64_t depth = 0;
  int64_t width = 0;  // A multiple of 16.
  float scale = 1;
  float cap = 0;
  bool prefetches = false;  // For a span that no other query has brought into the host's caches.
};

struct CacheRoutines {
  // Writes each row's state for the span alone, SoftmaxState::kFloats + width floats after the last.
  void (*attend)(const KeySpan& span, float* states);
  // Adds the keys of `later` to `state`. A state of no keys has a total of 0.
  void (*join)(float* state, const float* later, int64_t width);
};
CacheRoutines cache_routines(DType dtype);

}  // namespace npu::simd
