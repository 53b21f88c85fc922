// Operators that keep as many elements as the data decides.
#include "compiler/onnx/operators/table.h"

namespace npu::onnx {
namespace {

// [n, rank]: the places of the elements that are not zero, of which there are at most `most`.
Array places_of(const NodeView& node, const Array& flags, const Scalar& most) {
  const Array count = flags.op("ne.Scalar", 0).op("sum");
  return flags.op("nonzero_static", read_size(node, count, most));
}

Array non_zero(const NodeView& node) {
  NPU_SUPPORTS(node[0].rank() > 0, "runtimes disagree on its result for an input with no axes");
  return places_of(node, node[0], product_of(node[0].shape())).op("t");
}

Array compress(const NodeView& node) {
  NPU_CHECK(node[1].rank() == 1, "its condition is not a vector");
  const Array x = node.has("axis") ? node[0] : reshape(node[0], {product_of(node[0].shape())});
  const int64_t axis = x.axis(node.integer("axis", 0));
  const Array flags = node[1].op("slice.Tensor", 0, 0, x.size(axis), 1);
  return x.op("index_select", axis, pick(places_of(node, flags, flags.size(0)), 1, 0));
}

// Each box as its two least coordinates and then its two greatest.
Array corners_of(const Array& boxes, bool has_centres) {
  const Array first = boxes.op("slice.Tensor", 2, 0, 2, 1);
  const Array second = boxes.op("slice.Tensor", 2, 2, 4, 1);
  const Array half = second * Scalar(0.5);
  const std::vector<Array> ends = has_centres ? std::vector{first - half, first + half}
                                              : std::vector{first.op("minimum", second), first.op("maximum", second)};
  return call(boxes.recorder(), "cat", {ends, 2});
}

Array non_max_suppression(const NodeView& node) {
  const Array scores = node[1];
  NPU_CHECK(scores.rank() == 3 && node[0].rank() == 3 && node[0].example()[2] == 4,
            "it takes boxes of [batch, count, 4] and scores of [batch, classes, count]");
  const Scalars shape = scores.shape();
  const Scalar groups = shape[0] * shape[1];
  const Array corners = unsqueeze(corners_of(node[0], node.flag("center_point_box")), 1)
                            .op("expand", Scalars{shape[0], shape[1], shape[2], 4});
  const Array limit = node.has(2) ? node[2] : filled(node.recorder, DType::kI64, {}, 0);
  const Array overlap = node.has(3) ? node[3] : filled(node.recorder, DType::kF32, {}, 0);
  const Array order =
      reshape(corners, {groups, shape[2], 4})
          .op("npu::suppress_boxes", reshape(scores, {groups, shape[2]}), overlap, node.optional(4), limit);
  const Scalar each =
      limit.known() != nullptr ? lesser_of(greater_of(limit.known()->elements.at(0), 0), shape[2]) : shape[2];
  const Array kept = places_of(node, reshape(order.result(1), shape), groups * each);
  const Array boxes =
      reshape(order, shape).op("index.Tensor", std::vector{pick(kept, 1, 0), pick(kept, 1, 1), pick(kept, 1, 2)});
  return call(node.recorder, "cat", {std::vector{kept.op("slice.Tensor", 1, 0, 2, 1), unsqueeze(boxes, 1)}, 1});
}

}  // namespace

Scalar read_size(const NodeView& node, const Array& count, const Scalar& most) {
  const Ref number = node.recorder.call("_local_scalar_dense", {count.ref()});
  const Dimension range{"the length of '" + (node.node.outputs.empty() ? "" : node.node.outputs.back()) + '\'', 0,
                        most.is_literal() ? most.fixed() : isa::kMaxElements};
  return {node.recorder, node.recorder.read_size(number, most.operand(), range)};
}

void add_selections(OperatorTable& table) {
  table["NonZero"] = {"t", "", non_zero};
  table["Compress"] = {"tt", "axis", compress};
  table["NonMaxSuppression"] = {"ttttt", "center_point_box", non_max_suppression};
}

}  // namespace npu::onnx
