#include "compiler/ir/regions.h"
#include "compiler/model/own_ops/own_ops.h"
#include "compiler/ops/axes.h"
#include "compiler/ops/families.h"
#include "compiler/ops/formulas.h"

namespace npu::compiler {
namespace {

using Corners = std::array<Value, 4>;

Value area_of(const Corners& box) { return (box[2] - box[0]) * (box[3] - box[1]); }

Value intersection_over_union(const Corners& a, const Corners& b) {
  const auto shared = [&](size_t axis) {
    return maximum(minimum(a[axis + 2], b[axis + 2]) - maximum(a[axis], b[axis]), 0);
  };
  const Value intersection = shared(0) * shared(1);
  return intersection / (area_of(a) + area_of(b) - intersection);
}

Value any_of(Value flags) { return less(0, reshape(reduce(kReduceMax, convert(flags, DType::kF32), {0, 1}), {})); }

// Each pass keeps the best box that is left in each group, and drops those that overlap it.
Results suppress_boxes(const Call& call) {
  const Value boxes = widen(require_float(call.tensor(0)));
  const Value scores = widen(require_float(call.tensor(1)));
  const Shape shape = scores.shape();
  NPU_CHECK(scores.rank() == 2 && boxes.shape() == joined(shape, Shape{4}), "the boxes ", to_string(boxes.shape()),
            " do not have four corners for each of the scores ", to_string(shape));
  const Value order = sorted_order(scores, 1, shape[1], {.descending = true});
  const Value none = zeros(call.graph, DType::kBool, shape);
  if (scores.count() == 0) return {order, none};
  const auto sorted = [&](int64_t corner) { return take_elements(pick(boxes, 2, corner), 1, order); };
  const Corners all{sorted(0), sorted(1), sorted(2), sorted(3)};
  const auto setting = [&](size_t index, DType dtype) { return reshape(convert(call.tensor(index), dtype), {}); };
  const Value candidates =
      call.has(3) ? less(setting(3, scores.dtype()), take_elements(scores, 1, order)) : negation(none);
  const Value most = call.has(4) ? setting(4, DType::kI64) : constant(call.graph, shape[1], DType::kI64);

  RegionBuilder loop(both(any_of(candidates), less(0, most)));
  const Value is_left = loop.variable(candidates);
  const Value is_kept = loop.variable(none);
  const Value passes = loop.variable(zeros(call.graph, DType::kI64, {}));
  const Value places = positions(scores, 1);
  const Value best = reduce(kReduceMin, replaced_if(negation(is_left), shape[1] - 1, places), {1});
  const auto of_best = [&](size_t corner) { return take_elements(all[corner], 1, best); };
  const Value overlap = intersection_over_union({of_best(0), of_best(1), of_best(2), of_best(3)}, all);
  // The threshold keeps its type: a float32 may be just over the double that it was rounded from.
  const Value threshold = widen(reshape(call.tensor(2), {}));
  const Value overlaps = is_float(threshold.dtype()) ? less(threshold, convert(overlap, threshold.dtype()))
                                                     : less(convert(threshold, overlap.dtype()), overlap);
  const Value still_left = both(both(is_left, less(best, places)), negation(overlaps));
  const Value now_kept = either(is_kept, both(is_left, equal(places, best)));
  const Value again = both(any_of(still_left), less(passes + 1, most));
  return {order, loop.close_loop(again, {still_left, now_kept, passes + 1})[1]};
}

}  // namespace
}  // namespace npu::compiler

void npu::model::add_suppression(compiler::OpTable& table) {
  define(table, {"npu::suppress_boxes"}, compiler::OpKind::kCompiledOnly, compiler::suppress_boxes);
}
