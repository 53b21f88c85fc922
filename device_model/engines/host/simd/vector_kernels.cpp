#include <algorithm>

#include "device_model/engines/host/simd/kernels.h"
#include "device_model/isa/vector_program.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "device_model/engines/host/simd/vector_kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "device_model/engines/host/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace npu::simd::HWY_NAMESPACE {

HWY_INLINE V round(V a) { return hn::CopySign(hn::Round(a), a); }
HWY_INLINE V sqrt(V a) { return hn::Sqrt(a); }

template <V (*Function)(V)>
HWY_INLINE V of_first(V a, V /*b*/) {
  return Function(a);
}

template <V (*Function)(V, V), bool VariesA, bool VariesB>
HWY_INLINE void map_rows(const Tile a, const Tile b, const Tile out, int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; ++row) {
    const float* from_a = a.row<float>(row);
    const float* from_b = b.row<float>(row);
    float* to = out.row<float>(row);
    const V same_a = splat(*from_a);
    const V same_b = splat(*from_b);
    const auto at = [&](int64_t column) NPU_INLINED {
      return Function(VariesA ? hn::LoadU(D(), from_a + column) : same_a,
                      VariesB ? hn::LoadU(D(), from_b + column) : same_b);
    };
    int64_t column = 0;
    for (; column + 4 * kLanes <= columns; column += 4 * kLanes) {
      // Computing all four before any store lets their chains of dependent operations overlap.
      V results[4];
      NPU_UNROLLED for (int part = 0; part < 4; ++part) results[part] = at(column + part * kLanes);
      NPU_UNROLLED for (int part = 0; part < 4; ++part) hn::StoreU(results[part], D(), to + column + part * kLanes);
    }
    NPU_ROLLED for (; column + kLanes <= columns; column += kLanes) hn::StoreU(at(column), D(), to + column);
    if (const int64_t rest = columns - column; kLanes > 1 && rest > 0) {
      store_first(Function(VariesA ? load_first(from_a + column, rest) : same_a,
                           VariesB ? load_first(from_b + column, rest) : same_b),
                  to + column, rest);
    }
  }
}

// If no argument varies along the row, there is one column.
template <V (*Function)(V)>
void unary(const Tile* arguments, const Tile& out, int64_t rows, int64_t columns) {
  map_rows<of_first<Function>, true, false>(arguments[0], arguments[0], out, rows, columns);
}

// The functions with long chains of steps.
template <VectorOp Op, class Floats>
HWY_INLINE Floats curve(Floats x) {
  if constexpr (Op == VectorOp::kExp) return exp(x);
  if constexpr (Op == VectorOp::kTanh) return tanh(x);
  if constexpr (Op == VectorOp::kErf) return erf(x);
  if constexpr (Op == VectorOp::kSigmoid) return sigmoid(x);
  if constexpr (Op == VectorOp::kSilu) return silu(x);
  if constexpr (Op == VectorOp::kGelu) return gelu(x);
  if constexpr (Op == VectorOp::kGeluTanh) return gelu_tanh(x);
}

template <VectorOp Op>
void bundled(const Tile* arguments, const Tile& out, int64_t rows, int64_t columns) {
  // With more, the spills of 16 registers wait behind the results' stores, which miss the cache.
  constexpr int kParts = 4;
  const int64_t whole = columns - columns % (kParts * kLanes);
  for (int64_t row = 0; row < rows; ++row) {
    const float* from = arguments[0].row<float>(row);
    float* to = out.row<float>(row);
    for (int64_t column = 0; column < whole; column += kParts * kLanes) {
      Bundle<kParts> values;
      NPU_UNROLLED for (int part = 0; part < kParts; ++part) {
        values.parts[part] = hn::LoadU(D(), from + column + part * kLanes);
      }
      values = curve<Op>(values);
      NPU_UNROLLED for (int part = 0; part < kParts; ++part) {
        hn::StoreU(values.parts[part], D(), to + column + part * kLanes);
      }
    }
  }
  if (whole == columns) return;
  const Tile rest = tile_of(arguments[0].row<float>(0) + whole, arguments[0].row_stride);
  unary<curve<Op, V>>(&rest, tile_of(out.row<float>(0) + whole, out.row_stride), rows, columns - whole);
}

template <V (*Function)(V, V)>
void binary(const Tile* arguments, const Tile& out, int64_t rows, int64_t columns) {
  const Tile& a = arguments[0];
  const Tile& b = arguments[1];
  if (b.column_stride == 0) return map_rows<Function, true, false>(a, b, out, rows, columns);
  if (a.column_stride == 0) return map_rows<Function, false, true>(a, b, out, rows, columns);
  map_rows<Function, true, true>(a, b, out, rows, columns);
}

// Folds `Parts` vectors in halves, down to one lane.
template <V (*Function)(V, V), int Parts>
HWY_INLINE float fold(V (&parts)[Parts]) {
  NPU_UNROLLED for (int half = Parts / 2; half > 0; half /= 2) {
    NPU_UNROLLED for (int part = 0; part < half; ++part) parts[part] = Function(parts[part], parts[part + half]);
  }
  V folded = parts[0];
#if HWY_TARGET != HWY_SCALAR
  const hn::RebindToSigned<D> indices;
  NPU_UNROLLED for (int half = kLanes / 2; half > 0; half /= 2) {
    const auto partners = hn::IndicesFromVec(D(), hn::Xor(hn::Iota(indices, 0), hn::Set(indices, half)));
    folded = Function(folded, hn::TableLookupLanes(folded, partners));
  }
#endif
  return hn::GetLane(folded);
}

template <V (*Function)(V, V)>
HWY_INLINE void reduce(const Tile& source, const Tile& out, int64_t rows, int64_t columns, float identity) {
  constexpr int kParts = isa::kReductionLanes / kLanes;
  for (int64_t row = 0; row < rows; ++row) {
    const float* from = source.row<float>(row);
    V parts[kParts];
    NPU_UNROLLED for (V& part : parts) part = splat(identity);
    int64_t column = 0;
    for (; column + isa::kReductionLanes <= columns; column += isa::kReductionLanes) {
      NPU_UNROLLED for (int part = 0; part < kParts; ++part) {
        parts[part] = Function(parts[part], hn::LoadU(D(), from + column + part * kLanes));
      }
    }
    NPU_UNROLLED for (int part = 0; part < kParts; ++part, column += kLanes) {
      if (const int64_t rest = columns - column; rest >= kLanes) {
        parts[part] = Function(parts[part], hn::LoadU(D(), from + column));
      } else if (rest > 0) {
        const V last = hn::IfThenElse(hn::FirstN(D(), rest), load_first(from + column, rest), splat(identity));
        parts[part] = Function(parts[part], last);
      }
    }
    out.row<double>(0)[row] = fold<Function>(parts);
  }
}

template <VectorOp Op>
void reduction(const Tile* arguments, const Tile& out, int64_t rows, int64_t columns) {
  if constexpr (Op == VectorOp::kReduceSum) reduce<add>(arguments[0], out, rows, columns, 0);
  if constexpr (Op == VectorOp::kReduceMax) reduce<max>(arguments[0], out, rows, columns, -INFINITY);
  if constexpr (Op == VectorOp::kReduceMin) reduce<min>(arguments[0], out, rows, columns, INFINITY);
}

TileRoutine get_f32_routine(VectorOp op) {
  using enum VectorOp;
  static constexpr std::pair<VectorOp, TileRoutine> kRoutines[] = {
      {kAdd, binary<add>},
      {kSub, binary<sub>},
      {kMul, binary<mul>},
      {kDiv, binary<div>},
      {kMax, binary<max>},
      {kMin, binary<min>},
      {kNeg, unary<neg>},
      {kAbs, unary<abs>},
      {kRound, unary<round>},
      {kSqrt, unary<sqrt>},
      {kExp, bundled<kExp>},
      {kTanh, bundled<kTanh>},
      {kErf, bundled<kErf>},
      {kSigmoid, bundled<kSigmoid>},
      {kSilu, bundled<kSilu>},
      {kGelu, bundled<kGelu>},
      {kGeluTanh, bundled<kGeluTanh>},
      {kReduceSum, reduction<kReduceSum>},
      {kReduceMax, reduction<kReduceMax>},
      {kReduceMin, reduction<kReduceMin>},
  };
  for (const auto& [served, routine] : kRoutines) {
    if (served == op) return routine;
  }
  return nullptr;
}

// Each row is a long chain of dependent steps, so several go together.
template <int Rows>
HWY_INLINE void exponentiate_rows(float* scores, int64_t stride, int64_t count, float* totals) {
  constexpr int kParts = 16 / kLanes;
  V parts[Rows][kParts];
  const auto each = [&](int64_t column, const auto& function) NPU_INLINED {
    NPU_UNROLLED for (int row = 0; row < Rows; ++row) {
      NPU_UNROLLED for (int part = 0; part < kParts; ++part) {
        function(parts[row][part], scores + row * stride + column + part * kLanes, row);
      }
    }
  };
  each(0, [](V& greatest, float*, int) NPU_INLINED { greatest = splat(-INFINITY); });
  for (int64_t column = 0; column < count; column += 16) {
    each(column, [](V& greatest, float* at, int) NPU_INLINED { greatest = at_least(greatest, hn::LoadU(D(), at)); });
  }
  V shifts[Rows];
  NPU_UNROLLED for (int row = 0; row < Rows; ++row) {
    // A NaN is passed over here, and reaches the sum by its own exponential.
    const float greatest = fold<at_least>(parts[row]);
    shifts[row] = splat(greatest == -INFINITY ? 0 : greatest);
  }
  each(0, [](V& total, float*, int) NPU_INLINED { total = hn::Zero(D()); });
  for (int64_t column = 0; column < count; column += 16) {
    Bundle<Rows * kParts> weights;
    V* next = weights.parts;
    each(column, [&](V&, float* at, int row) NPU_INLINED { *next++ = hn::Sub(hn::LoadU(D(), at), shifts[row]); });
    weights = softmax_weight(weights);
    next = weights.parts;
    each(column, [&](V& total, float* at, int) NPU_INLINED {
      hn::StoreU(*next, D(), at);
      total = hn::Add(total, *next++);
    });
  }
  NPU_UNROLLED for (int row = 0; row < Rows; ++row) totals[row] = fold<add>(parts[row]);
}

void exponentiate_scores(float* scores, int64_t stride, int64_t rows, int64_t count, float* totals) {
  constexpr int kTogether = kLanes == 16 ? kStripRows : kLanes == 8 ? 3 : 1;
  int64_t row = 0;
  for (; row + kTogether <= rows; row += kTogether) {
    exponentiate_rows<kTogether>(scores + row * stride, stride, count, totals + row);
  }
  for (; row < rows; ++row) exponentiate_rows<1>(scores + row * stride, stride, count, totals + row);
}

void differentiate_softmax(float* weights, float* gradient, int64_t count, float inverse, float scale) {
  constexpr int kParts = 16 / kLanes;
  V parts[kParts];
  NPU_UNROLLED for (V& part : parts) part = hn::Zero(D());
  for (int64_t column = 0; column < count; column += 16) {
    NPU_UNROLLED for (int part = 0; part < kParts; ++part) {
      const int64_t at = column + part * kLanes;
      const V weight = mul(hn::LoadU(D(), weights + at), splat(inverse));
      hn::StoreU(weight, D(), weights + at);
      parts[part] = fused(weight, hn::LoadU(D(), gradient + at), parts[part]);
    }
  }
  const V level = splat(fold<add>(parts));
  for (int64_t at = 0; at < count; at += kLanes) {
    const V slope = mul(hn::LoadU(D(), weights + at), sub(hn::LoadU(D(), gradient + at), level));
    hn::StoreU(mul(slope, splat(scale)), D(), gradient + at);
  }
}

#if HWY_TARGET != HWY_SCALAR
// Each 128 bits come from the row four below the last. Loading them apart spares the shuffles that cross them.
template <class Tag>
HWY_INLINE hn::Vec<Tag> load_blocks(Tag d, const float* from, int64_t stride) {
  constexpr int64_t kHalf = hn::MaxLanes(Tag()) / 2;
  if constexpr (kHalf == 2) {
    return hn::LoadU(d, from);
  } else {
    const hn::Half<Tag> half;
    return hn::Combine(d, load_blocks(half, from + kHalf * stride, stride), load_blocks(half, from, stride));
  }
}

// Writes `rows` rows, at least four, of one vector each. The last four may overlap those before.
template <class Tag>
HWY_INLINE void transpose_column(Tag d, const float* source, int64_t source_stride, float* out, int64_t out_stride,
                                 int64_t rows) {
  for (int64_t next = 0; next < rows; next += 4) {
    const int64_t row = std::min(next, rows - 4);
    const auto a = load_blocks(d, source + row, source_stride);
    const auto b = load_blocks(d, source + row + source_stride, source_stride);
    const auto c = load_blocks(d, source + row + 2 * source_stride, source_stride);
    const auto e = load_blocks(d, source + row + 3 * source_stride, source_stride);
    const auto ac_low = hn::InterleaveLower(d, a, c);
    const auto be_low = hn::InterleaveLower(d, b, e);
    const auto ac_high = hn::InterleaveUpper(d, a, c);
    const auto be_high = hn::InterleaveUpper(d, b, e);
    float* const to = out + row * out_stride;
    hn::StoreU(hn::InterleaveLower(d, ac_low, be_low), d, to);
    hn::StoreU(hn::InterleaveUpper(d, ac_low, be_low), d, to + out_stride);
    hn::StoreU(hn::InterleaveLower(d, ac_high, be_high), d, to + 2 * out_stride);
    hn::StoreU(hn::InterleaveUpper(d, ac_high, be_high), d, to + 3 * out_stride);
  }
}
#endif

template <int64_t Lanes = kLanes>
void transpose_block(const float* source, int64_t source_stride, float* out, int64_t out_stride, int64_t rows,
                     int64_t columns) {
#if HWY_TARGET != HWY_SCALAR
  if constexpr (Lanes > 4) {
    if (columns < Lanes) return transpose_block<Lanes / 2>(source, source_stride, out, out_stride, rows, columns);
  }
  if (rows >= 4 && columns >= Lanes) {
    for (int64_t next = 0; next < columns; next += Lanes) {
      const int64_t column = std::min(next, columns - Lanes);
      transpose_column(hn::CappedTag<float, Lanes>(), source + column * source_stride, source_stride, out + column,
                       out_stride, rows);
    }
    return;
  }
#endif
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; ++column) {
      __builtin_memcpy(out + row * out_stride + column, source + column * source_stride + row, sizeof(float));
    }
  }
}

Transpose get_transpose() { return transpose_block<>; }
Exponentiate get_exponentiate() { return exponentiate_scores; }
ThroughSoftmax get_through_softmax() { return differentiate_softmax; }
const char* get_target_name() { return hwy::TargetName(HWY_TARGET); }

}  // namespace npu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace npu::simd {

HWY_EXPORT(get_f32_routine);
HWY_EXPORT(get_transpose);
HWY_EXPORT(get_exponentiate);
HWY_EXPORT(get_through_softmax);
HWY_EXPORT(get_target_name);
TileRoutine f32_routine(VectorOp op) { return HWY_DYNAMIC_DISPATCH(get_f32_routine)(op); }
Transpose transpose() { return HWY_DYNAMIC_DISPATCH(get_transpose)(); }
Exponentiate exponentiate() { return HWY_DYNAMIC_DISPATCH(get_exponentiate)(); }
ThroughSoftmax through_softmax() { return HWY_DYNAMIC_DISPATCH(get_through_softmax)(); }
const char* target_name() { return HWY_DYNAMIC_DISPATCH(get_target_name)(); }

}  // namespace npu::simd
#endif
