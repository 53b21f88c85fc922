#include <map>
#include <set>

#include "compiler/ir/table_ops.h"
#include "compiler/passes/graph/rewriter.h"
#include "compiler/passes/passes.h"

namespace npu::compiler {
namespace {

Dims row_major(int64_t rank) { return identity_view(rank).sources; }
const Shape& strides_of(Value value) { return value.node().layout.strides; }

Value place(Value value, Layout layout) {
  value.graph().nodes[value.id()].layout = std::move(layout);
  return value;
}

Value place_in_order(Value value, const Dims& order) {
  return place(value, {value.id(), 0, dense_strides(value.node().shape, order)});
}

Value place_view(Value value) {
  if (value.node().layout.owner >= 0) return value;
  if (value.node().is<op::Constant>()) return place(value, {value.id(), 0, Shape(value.rank())});
  const op::View& view = *value.node().as<op::View>();
  const Layout& source = value.input(0).node().layout;
  Layout layout{source.owner, source.offset, shape_of(view.steps)};
  for (size_t axis = 0; axis < view.starts.size(); ++axis) layout.offset += view.starts[axis] * source.strides[axis];
  for (size_t axis = 0; axis < view.sources.size(); ++axis) {
    if (view.sources[axis] != op::View::kRepeat) layout.strides[axis] *= source.strides[view.sources[axis]];
  }
  return place(value, std::move(layout));
}

// The order of the input that repeats least. Of equals, a computed one goes before one from outside the graph, since
// an engine chose its layout and the next engine is likely to want the same.
Dims inherited_order(Value value) {
  std::optional<Value> best;
  std::pair<int64_t, bool> best_score;
  for (size_t index = 0; index < value.node().inputs.size(); ++index) {
    const Value input = value.input(index);
    std::pair<int64_t, bool> score{1, !value.graph()[input.node().layout.owner].inputs.empty()};
    for (int64_t axis = 0; axis < input.rank(); ++axis)
      score.first *= strides_of(input)[axis].example() != 0 ? input.size(axis).example() : 1;
    if (best && score <= best_score) continue;
    best = input;
    best_score = score;
  }
  return best ? memory_order(best->node().shape, strides_of(*best)) : row_major(value.rank());
}

bool has_repeats(Value value) {
  for (int64_t axis = 0; axis < value.rank(); ++axis) {
    if (is_same(strides_of(value)[axis], 0) && !is_same(value.size(axis), 1)) return true;
  }
  return false;
}

// The first of the value's `rank` axes along which it is dense, if that is long enough to be moved as a run.
std::optional<int64_t> dense_axis(Value value, int64_t rank) {
  constexpr int64_t kMinRun = 8;
  for (int64_t axis = 0; axis < rank; ++axis) {
    if (is_same(strides_of(value)[axis], 1) && value.size(axis).example() >= kMinRun) return axis;
  }
  return std::nullopt;
}

Dims with_last(int64_t rank, int64_t axis) {
  Dims order = row_major(rank);
  std::rotate(order.begin() + axis, order.begin() + axis + 1, order.end());
  return order;
}

// A gather of whole runs, such as the pixels of a channels-last image, leaves them whole.
Dims gathered_order(Value value) {
  const std::optional<int64_t> axis = dense_axis(value.input(0), value.rank());
  for (size_t index = 1; axis && index < value.node().inputs.size(); ++index) {
    if (!is_same(strides_of(value.input(index))[*axis], 0)) return row_major(value.rank());
  }
  return axis ? with_last(value.rank(), *axis) : row_major(value.rank());
}

// So does the copy that lets a value be reshaped over its repeats, as an upsampled image is.
Dims order_for_reshape(Value source, const Shape& shape) {
  const int64_t rank = source.rank();
  const std::optional<int64_t> axis = has_repeats(source) ? dense_axis(source, rank) : std::nullopt;
  if (!axis) return row_major(rank);
  const Dims order = with_last(rank, *axis);
  return reshaped_strides(source.shape(), dense_strides(source.shape(), order), shape) ? order : row_major(rank);
}

// Whether the input's dense axis is reduced, but is not the one along which the sum goes, as in a group norm of a
// channels-last image.
bool reduces_out_of_order(Value input, const op::Reduce& reduce) {
  Dims axes = reduce.axes;
  std::erase_if(axes, [&](int64_t axis) { return is_same(input.size(axis), 1); });
  return axes.size() > 1 &&
         std::any_of(axes.begin(), axes.end() - 1, [&](int64_t axis) { return is_same(strides_of(input)[axis], 1); });
}

class LayoutAssigner {
 public:
  Value assign(Rewriter& rewriter, const Node& old, NodeId id) {
    std::vector<Value> inputs;
    inputs.reserve(old.inputs.size());
    for (const NodeId input : old.inputs) inputs.push_back(rewriter[input]);
    if (old.is<op::Reshape>()) return assign_reshape(inputs[0], old.shape);
    const bool runs_program = old.is<op::Map>() || old.is<op::Reduce>() || old.is<op::Assemble>();
    const bool convolves = old.is<op::Convolution>() || old.is<op::IntegerConvolution>();
    if (!runs_program && !old.is<op::View>() && !old.is<op::Region>()) {
      for (size_t index = 0; index < inputs.size(); ++index) {
        inputs[index] = in_memory(inputs[index], wants_dense_rows(old, index));
      }
    }
    const Value value =
        inputs.empty() ? rewriter.keep(id) : emit(rewriter.graph(), old.op, old.dtype, old.shape, inputs);
    if (const auto* input = old.as<op::Input>()) return place(value, {value.id(), 0, input->strides});
    if (old.is<op::View>() || old.is<op::Constant>()) return place_view(value);
    if (const auto* reduce = old.as<op::Reduce>(); reduce != nullptr && reduces_out_of_order(inputs[0], *reduce)) {
      reduced_out_of_order_.insert(inputs[0].id());
    }
    // What normalises such a value goes in the order of its sums, so that one program does both.
    if (old.is<op::Map>() && inputs.size() == 2 && reduced_out_of_order_.contains(inputs[0].id()) &&
        has_repeats(inputs[1])) {
      return place_in_order(value, row_major(old.rank()));
    }
    if (runs_program) return place_in_order(value, inherited_order(value));
    if (old.is<op::Scatter>()) return place_in_order(value, memory_order(old.shape, strides_of(inputs[0])));
    if (old.is<op::Gather>()) return place_in_order(value, gathered_order(value));
    // The groups of a pixel lie together, and so do the heads of a position: that is how both are read next.
    if (convolves) return place_in_order(value, {1, 0, 2});
    return place_in_order(value, old.is<op::Attention>() ? Dims{0, 2, 1, 3} : row_major(old.rank()));
  }

 private:
  Value copy_in_order(Value source, const Dims& order) {
    const auto [known, is_new] = copies_.try_emplace({source.id(), order.empty() ? 0 : order.back()});
    if (is_new) {
      const Value copy = emit(source.graph(), op::Copy{}, source.dtype(), source.shape(), {source});
      known->second = place_in_order(copy, order).id();
    }
    return {source.graph(), known->second};
  }

  Value assign_reshape(Value source, const Shape& shape) {
    std::optional<Shape> strides = reshaped_strides(source.node().shape, strides_of(source), shape);
    if (!strides) {
      const Dims order = order_for_reshape(source, shape);
      source = copy_in_order(source, order);
      strides = order == row_major(source.rank()) ? contiguous_strides(shape)
                                                  : reshaped_strides(source.node().shape, strides_of(source), shape);
    }
    Layout layout{source.node().layout.owner, source.node().layout.offset, strides.value()};
    return place(emit(source.graph(), op::Reshape{}, source.dtype(), shape, {source}), std::move(layout));
  }

  // Only vector programs can read a constant or an iota without memory behind it. A copy keeps what repeats repeated.
  Value in_memory(Value value, bool with_dense_rows) {
    const Node& owner = value.graph()[value.node().layout.owner];
    const bool is_stored = !owner.is<op::Constant>() && !owner.is<op::Iota>();
    if (is_stored &&
        (!with_dense_rows || is_same(value.node().shape.back(), 1) || is_same(strides_of(value).back(), 1)))
      return value;
    Shape distinct = value.shape();
    for (int64_t axis = 0; axis < value.rank() - (with_dense_rows ? 1 : 0); ++axis) {
      if (is_same(strides_of(value)[axis], 0)) distinct[axis] = 1;
    }
    const Value copy =
        copy_in_order(place_view(view(value, identity_view(value.rank()), distinct)), row_major(value.rank()));
    return place_view(broadcast(copy, value.shape()));
  }

  std::set<NodeId> reduced_out_of_order_;
  std::map<std::pair<NodeId, int64_t>, NodeId> copies_;  // By the source, and the axis that is last.
};

}  // namespace

void assign_layouts(Graph& graph) {
  LayoutAssigner assigner;
  Rewriter::apply(graph, [&](Rewriter& rewriter, NodeId id) { return assigner.assign(rewriter, graph[id], id); });
}

}  // namespace npu::compiler
