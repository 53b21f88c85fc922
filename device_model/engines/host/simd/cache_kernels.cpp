#include "device_model/engines/host/simd/cache_kernels.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "device_model/engines/host/simd/cache_kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "device_model/engines/host/simd/halves-inl.h"
#include "device_model/engines/host/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace npu::simd::HWY_NAMESPACE {
namespace {

using isa::kPanelColumns;
constexpr int kParts = kPanelColumns / kLanes;
constexpr int kMostVectors = kLanes == 16 || HWY_ARCH_ARM ? 4 : 2;
constexpr int kStreams = 8;

template <class Element>
HWY_INLINE V load_cached(const Element* from) {
  if constexpr (std::is_same_v<Element, float>) {
    return hn::LoadU(D(), from);
  } else if constexpr (std::is_same_v<Element, int8_t>) {
    return hn::ConvertTo(D(), hn::PromoteTo(I(), hn::LoadU(hn::Rebind<int8_t, I>(), from)));
  } else {
    return load_widened(from);
  }
}

// Row k and column c of `right` is `k * row_stride + c / 16 * panel_stride + c % 16` elements on.
template <class Element>
struct CacheProduct {
  const float* const* left;
  const Element* right;
  int64_t row_stride;
  int64_t panel_stride;
  int64_t depth;
  float* out;
  int64_t out_stride;
  // As many bytes as `right` has are prefetched from here on, in several streams. There may be none.
  const std::byte* ahead;
  int64_t ahead_bytes;
  int64_t steps = 0;  // Taken so far.
};

template <int Rows, int Vectors, class Element>
HWY_INLINE void multiply_cache_tile(CacheProduct<Element>& product, int64_t column) {
  V sums[Rows][Vectors];
  const float* left[Rows];
  const Element* right[Vectors];
  NPU_UNROLLED for (int row = 0; row < Rows; ++row) {
    left[row] = product.left[row];
    NPU_UNROLLED for (V& sum : sums[row]) sum = hn::Zero(D());
  }
  NPU_UNROLLED for (int part = 0; part < Vectors; ++part) {
    const int64_t at = column + part * kLanes;
    right[part] = product.right + at / kPanelColumns * product.panel_stride + at % kPanelColumns;
  }
  constexpr int kStepBytes = Vectors * kLanes * sizeof(Element);
  const std::byte* const ahead = product.ahead;
  const int64_t stream_bytes = product.ahead_bytes / kStreams;
  const int64_t row_stride = product.row_stride;
  auto step = static_cast<uint64_t>(product.steps);
  for (int64_t k = 0, at = 0, depth = product.depth; k < depth; ++k, at += row_stride) {
    if (stream_bytes > 0) {
      const std::byte* const next = ahead + step % kStreams * stream_bytes + step / kStreams * kStepBytes;
      NPU_UNROLLED for (int line = 0; line < kStepBytes; line += 64) __builtin_prefetch(next + line, 0, 2);
      ++step;
    }
    V factors[Vectors];
    NPU_UNROLLED for (int part = 0; part < Vectors; ++part) factors[part] = load_cached(right[part] + at);
    NPU_UNROLLED for (int row = 0; row < Rows; ++row) {
      const V factor = splat(left[row][k]);
      NPU_UNROLLED for (int part = 0; part < Vectors; ++part) accumulate(sums[row][part], factor, factors[part]);
    }
  }
  product.steps += product.depth;
  NPU_UNROLLED for (int row = 0; row < Rows; ++row) {
    NPU_UNROLLED for (int part = 0; part < Vectors; ++part) {
      hn::StoreU(sums[row][part], D(), product.out + row * product.out_stride + column + part * kLanes);
    }
  }
}

// The columns are multiples of 16.
template <int Rows, class Element>
void multiply_cache_rows(CacheProduct<Element> product, int64_t column, int64_t end) {
  for (; column + kMostVectors * kLanes <= end; column += kMostVectors * kLanes) {
    multiply_cache_tile<Rows, kMostVectors>(product, column);
  }
  if constexpr (kLanes == 16) {
    for (; column < end; column += kLanes) multiply_cache_tile<Rows, 1>(product, column);
  }
}

template <class Element>
void multiply_cache(int rows, const CacheProduct<Element>& product, int64_t column, int64_t end) {
  static constexpr std::array kByRows{multiply_cache_rows<1, Element>, multiply_cache_rows<2, Element>,
                                      multiply_cache_rows<3, Element>, multiply_cache_rows<4, Element>,
                                      multiply_cache_rows<5, Element>, multiply_cache_rows<6, Element>};
  static_assert(kByRows.size() == kSpanRows);
  kByRows[rows - 1](product, column, end);
}

// Turns the row's products from `first` to `last`, which are multiples of 16, into the weights of the values.
HWY_INLINE SoftmaxState weigh(const KeySpan& span, int row, int first, int last, float* scores) {
  const V begin = splat(static_cast<float>(span.begins[row]));
  const V end = splat(static_cast<float>(span.ends[row]));
  const auto where_seen = [&](int key, V value, float otherwise) NPU_INLINED {
    if (key >= span.begins[row] && key + kLanes <= span.ends[row]) return value;
    const V keys = hn::Iota(D(), static_cast<float>(key));
    return hn::IfThenElse(hn::And(hn::Ge(keys, begin), hn::Lt(keys, end)), value, splat(otherwise));
  };
  V most = splat(-INFINITY);
  for (int key = first; key < last; key += kLanes) {
    V score = hn::Load(D(), scores + key);
    if (span.key_scales != nullptr) score = hn::Mul(score, hn::LoadU(D(), span.key_scales + key));
    score = hn::Mul(score, splat(span.scale));
    if (span.cap != 0) score = hn::Mul(tanh(hn::Div(score, splat(span.cap))), splat(span.cap));
    score = where_seen(key, score, -INFINITY);
    hn::Store(score, D(), scores + key);
    most = at_least(most, score);  // A NaN is passed over here, and reaches the total by its own exponential.
  }
  const float greatest = hn::GetLane(hn::MaxOfLanes(D(), most));
  const V shift = splat(greatest == -INFINITY ? 0 : greatest);
  V totals[kParts];
  NPU_UNROLLED for (V& total : totals) total = hn::Zero(D());
  for (int panel = first; panel < last; panel += kPanelColumns) {
    NPU_UNROLLED for (int part = 0; part < kParts; ++part) {
      const int key = panel + static_cast<int>(part * kLanes);
      V weight = softmax_weight(hn::Sub(hn::Load(D(), scores + key), shift));
      totals[part] = hn::Add(totals[part], weight);
      if (span.value_scales != nullptr) {
        weight = where_seen(key, hn::Mul(weight, hn::LoadU(D(), span.value_scales + key)), 0);
      }
      hn::Store(weight, D(), scores + key);
    }
  }
  alignas(64) float lanes[kPanelColumns];
  NPU_UNROLLED for (int part = 0; part < kParts; ++part) hn::Store(totals[part], D(), lanes + part * kLanes);
  NPU_UNROLLED for (int half = kPanelColumns / 2; half > 0; half /= 2) {
    NPU_UNROLLED for (int lane = 0; lane < half; ++lane) lanes[lane] += lanes[lane + half];
  }
  return {greatest, lanes[0]};
}

template <class Element>
void attend(const KeySpan& span, float* states) {
  const int begin = *std::min_element(span.begins, span.begins + span.rows);
  const int end = *std::max_element(span.ends, span.ends + span.rows);
  const int first = static_cast<int>(begin / kPanelColumns * kPanelColumns);
  const int last = static_cast<int>(round_up(end, kPanelColumns));
  const int64_t stride = SoftmaxState::kFloats + span.width;
  const int64_t ahead_bytes = span.prefetches ? (end - begin) * span.width * int64_t{sizeof(Element)} : 0;
  alignas(64) float scores[kSpanRows][kSpanKeys];
  const auto* const keys = reinterpret_cast<const Element*>(span.keys);
  const auto* const values = reinterpret_cast<const Element*>(span.values) + begin * span.width;
  // The values are fetched while the keys are multiplied, and the next span's keys while the values are.
  multiply_cache<Element>(span.rows,
                          {span.queries, keys, kPanelColumns, span.depth * kPanelColumns, span.depth, scores[0],
                           kSpanKeys, reinterpret_cast<const std::byte*>(values), ahead_bytes},
                          first, last);
  const float* weights[kSpanRows];
  for (int row = 0; row < span.rows; ++row) {
    *reinterpret_cast<SoftmaxState*>(states + row * stride) = weigh(span, row, first, last, scores[row]);
    weights[row] = scores[row] + begin;
  }
  const Element* const next = end == kSpanKeys ? keys + kSpanKeys * span.depth : values;
  multiply_cache<Element>(span.rows,
                          {weights, values, span.width, kPanelColumns, end - begin, states + SoftmaxState::kFloats,
                           stride, reinterpret_cast<const std::byte*>(next), ahead_bytes},
                          0, span.width);
}

void join(float* state, const float* later, int64_t width) {
  auto& held = *reinterpret_cast<SoftmaxState*>(state);
  const auto& next = *reinterpret_cast<const SoftmaxState*>(later);
  if (next.total == 0) return;
  if (held.total == 0) {
    std::copy_n(later, SoftmaxState::kFloats + width, state);
    return;
  }
  const float greatest = std::max(held.greatest, next.greatest);
  const V held_share = softmax_weight(splat(held.greatest - greatest));
  const V next_share = softmax_weight(splat(next.greatest - greatest));
  held = {greatest, hn::GetLane(fused(splat(held.total), held_share, hn::Mul(splat(next.total), next_share)))};
  for (int64_t at = SoftmaxState::kFloats; at < SoftmaxState::kFloats + width; at += kLanes) {
    const V sum = fused(hn::LoadU(D(), state + at), held_share, hn::Mul(hn::LoadU(D(), later + at), next_share));
    hn::StoreU(sum, D(), state + at);
  }
}

}  // namespace

CacheRoutines get_cache_routines(DType dtype) {
  return {dtype == DType::kF16 ? attend<Float16> : dtype == DType::kI8 ? attend<int8_t> : attend<float>, join};
}

}  // namespace npu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace npu::simd {

HWY_EXPORT(get_cache_routines);
CacheRoutines cache_routines(DType dtype) { return HWY_DYNAMIC_DISPATCH(get_cache_routines)(dtype); }

}  // namespace npu::simd
#endif
