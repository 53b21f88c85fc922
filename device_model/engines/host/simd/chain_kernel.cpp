#include <hwy/cache_control.h>

#include "device_model/engines/host/simd/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "device_model/engines/host/simd/chain_kernel.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "device_model/engines/host/simd/halves-inl.h"

HWY_BEFORE_NAMESPACE();
namespace npu::simd::HWY_NAMESPACE {

// `Parts` vectors of one row, on their way through a chain. With `Ragged`, only `lanes` of the one vector are in use.
template <int Parts, bool Ragged>
struct Group {
  V values[Parts];
  int64_t row;
  int64_t column;
  int64_t lanes;

  HWY_INLINE V load(const float* from, int part) const {
    return Ragged ? load_first(from + column, lanes) : hn::LoadU(D(), from + column + part * kLanes);
  }

  template <V (*Function)(V, V)>
  HWY_INLINE void apply(const Tile& operand) {
    const float* from = operand.row<float>(row);
    if (operand.column_stride == 0) {
      const V same = splat(*from);
      NPU_UNROLLED for (V& value : values) value = Function(value, same);
    } else {
      NPU_UNROLLED for (int part = 0; part < Parts; ++part) values[part] = Function(values[part], load(from, part));
    }
  }

  template <class Half>
  HWY_INLINE void round() {
    NPU_UNROLLED for (V& value : values) value = rounded<Half>(value);
  }

  HWY_INLINE void apply(const Link& link) {
    const auto is_plain_bound = [&]() NPU_INLINED {
      return link.operand.column_stride == 0 && !std::isnan(*link.operand.row<float>(row));
    };
    if (link.op == VectorOp::kMul) return apply<mul>(link.operand);
    if (link.op == VectorOp::kAdd) return apply<add>(link.operand);
    if (link.op == VectorOp::kSub) return apply<sub>(link.operand);
    if (link.op == VectorOp::kDiv) return apply<div>(link.operand);
    if (link.op == VectorOp::kConvert) return link.through == DType::kF16 ? round<Float16>() : round<BFloat16>();
    if (link.op == VectorOp::kMax) return is_plain_bound() ? apply<at_least>(link.operand) : apply<max>(link.operand);
    is_plain_bound() ? apply<at_most>(link.operand) : apply<min>(link.operand);
  }
};

template <int Parts, bool Ragged>
HWY_INLINE void run_group(const Chain& chain, int64_t row, int64_t column) {
  Group<Parts, Ragged> group;
  group.row = row;
  group.column = column;
  group.lanes = chain.columns - column;
  const float* from = chain.first.row<float>(row);
  float* to = chain.out.row<float>(row) + column;
  NPU_UNROLLED for (int part = 0; part < Parts; ++part) group.values[part] = group.load(from, part);
  if (chain.bypasses_cache) {
    // A page ahead, since the hardware's prefetcher starts again at each.
    NPU_UNROLLED for (int ahead = 0; ahead < Parts * kLanes; ahead += 16) {
      __builtin_prefetch(from + column + 1024 + ahead, 0, 2);
    }
  }
  for (const Link& link : chain.links) group.apply(link);
  if (Ragged) return store_first(group.values[0], to, group.lanes);
  if (chain.bypasses_cache && reinterpret_cast<uintptr_t>(to) % sizeof(V) == 0) {
    NPU_UNROLLED for (int part = 0; part < Parts; ++part) hn::Stream(group.values[part], D(), to + part * kLanes);
  } else {
    NPU_UNROLLED for (int part = 0; part < Parts; ++part) hn::StoreU(group.values[part], D(), to + part * kLanes);
  }
}

void run_chain(const Chain& chain) {
  for (int64_t row = 0; row < chain.rows; ++row) {
    int64_t column = 0;
    for (; column + 8 * kLanes <= chain.columns; column += 8 * kLanes) run_group<8, false>(chain, row, column);
    for (; column + 4 * kLanes <= chain.columns; column += 4 * kLanes) run_group<4, false>(chain, row, column);
    for (; column + kLanes <= chain.columns; column += kLanes) run_group<1, false>(chain, row, column);
    if (column < chain.columns) run_group<1, true>(chain, row, column);
  }
}

RunChain get_chain() { return run_chain; }

}  // namespace npu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace npu::simd {

HWY_EXPORT(get_chain);
RunChain chain_routine() { return HWY_DYNAMIC_DISPATCH(get_chain)(); }
void finish_bypassing_stores() { hwy::FlushStream(); }

}  // namespace npu::simd
#endif
