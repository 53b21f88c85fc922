// The rules of the graph IR. The ISA's validator checks the engines' own rules once the graph is lowered.
#include "compiler/ir/errors.h"
#include "compiler/ir/table_ops.h"

namespace npu::compiler {
namespace {

struct Rules {
  const Graph& graph;
  const Node& node;

  const Node& input(size_t index) const { return graph[node.inputs[index]]; }
  bool takes(size_t count) const { return node.inputs.size() == count; }
  bool keeps_type() const { return takes(1) && input(0).dtype == node.dtype; }
  bool keeps_shape() const { return keeps_type() && input(0).shape == node.shape; }
  bool has_axis(int64_t axis) const { return axis >= 0 && axis < node.rank(); }
  bool holds_box(const Shape& start, const Node& box) const {
    if (box.dtype != node.dtype || box.rank() != node.rank() || start.size() != node.shape.size()) return false;
    for (size_t axis = 0; axis < start.size(); ++axis) {
      if (start[axis] < 0 || start[axis] + box.shape[axis] > node.shape[axis]) return false;
    }
    return true;
  }

  bool operator()(const op::Input& op) const {
    const int count = op.kind == op::Input::Kind::kFolded ? graph.folded_count : graph.input_count;
    return takes(0) && op.index >= 0 && op.index < count && op.strides.size() == node.shape.size();
  }
  bool operator()(const op::Constant& /*op*/) const { return takes(0); }
  bool operator()(const op::Iota& /*op*/) const { return takes(0) && node.rank() == 1 && node.dtype == DType::kI64; }
  bool operator()(const op::Reshape& /*op*/) const {
    return keeps_type() && input(0).size_bytes() == node.size_bytes();
  }
  bool operator()(const op::View& op) const {
    if (!keeps_type() || op.sources.size() != node.shape.size() || op.steps.size() != node.shape.size() ||
        op.starts.size() != input(0).shape.size()) {
      return false;
    }
    Shape last = op.starts;
    for (size_t axis = 0; axis < op.sources.size(); ++axis) {
      if (op.sources[axis] == op::View::kRepeat) continue;
      if (op.sources[axis] < 0 || op.sources[axis] >= std::ssize(last) || op.steps[axis] < 1) return false;
      last[op.sources[axis]] += (node.shape[axis] - 1) * op.steps[axis];
    }
    return std::ranges::all_of(op.starts, [](Size start) { return start >= 0; }) &&
           std::ranges::equal(last, input(0).shape, std::less());
  }
  bool operator()(const op::Map& op) const {
    if (!takes(arity(op.function)) || form_of(op.function) == VectorForm::kReduce) return false;
    std::array<DType, 3> types{};
    for (size_t index = 0; index < node.inputs.size(); ++index) {
      if (input(index).shape != node.shape) return false;
      types[index] = input(index).dtype;
    }
    return is_well_typed(op.function, node.dtype, std::span(types).first(node.inputs.size()));
  }
  bool operator()(const op::Reduce& op) const {
    if (!keeps_type() || form_of(op.function) != VectorForm::kReduce || !accepts(op.function, node.dtype)) return false;
    Shape shape = input(0).shape;
    for (const int64_t axis : op.axes) {
      if (axis < 0 || axis >= std::ssize(shape) || shape[axis] == 1) return false;
      shape[axis] = 1;
    }
    return !op.axes.empty() && shape == node.shape;
  }
  bool operator()(const op::Scan& op) const { return keeps_shape() && has_axis(op.axis); }
  bool operator()(const op::Softmax& op) const { return keeps_shape() && has_axis(op.axis) && is_float(node.dtype); }
  bool operator()(const op::Pad& op) const { return takes(1) && holds_box(op.before, input(0)); }
  bool operator()(const op::Assemble& op) const {
    if (!takes(op.starts.size())) return false;
    Size covered_bytes;
    for (size_t index = 0; index < op.starts.size(); ++index) {
      if (!holds_box(op.starts[index], input(index))) return false;
      covered_bytes += input(index).size_bytes();
    }
    return covered_bytes == node.size_bytes();
  }
  bool operator()(const op::Matmul& op) const {
    return takes(2) && node.rank() >= 2 && input(0).rank() == node.rank() &&
           input(1).rank() == node.rank() + (op.is_packed ? 1 : 0) &&
           input(0).shape.back() == input(1).shape[input(1).rank() - 2] &&
           std::equal(node.shape.begin(), node.shape.end() - 1, input(0).shape.begin());
  }
  bool operator()(const op::Convolution& op) const {
    return takes(2) && input(0).rank() == 4 && input(1).rank() == 4 && node.rank() == 3 &&
           node.shape[1] == input(0).shape[0] * op.out_height * op.out_width;
  }
  bool operator()(const op::Dequantize& op) const {
    return takes(3) && std::ssize(op.blocks) == node.rank() && node.dtype == DType::kF32 &&
           std::ranges::all_of(node.inputs, [&](NodeId id) { return graph[id].shape == node.shape; });
  }
  bool operator()(const op::Scatter& op) const {
    if (!takes(2 + op.indexed.size()) || input(0).shape != node.shape || input(1).shape.size() != op.walked.size()) {
      return false;
    }
    const auto stays_inside = [&](int64_t axis, Size size) {
      return axis == op::View::kRepeat || (has_axis(axis) && size <= node.shape[axis]);
    };
    return std::ranges::equal(op.walked, input(1).shape, stays_inside) &&
           std::ranges::all_of(op.indexed, [&](int64_t axis) { return has_axis(axis); });
  }
  bool operator()(const op::Copy& /*op*/) const { return keeps_shape(); }
  bool operator()(const op::Open& /*op*/) const { return keeps_shape() && node.dtype == DType::kBool; }
  bool operator()(const op::Enter& /*op*/) const {
    return takes(2) && input(0).dtype == node.dtype && input(0).shape == node.shape && input(1).is<op::Open>();
  }
  bool operator()(const op::Close& /*op*/) const {
    return node.inputs.size() >= 2 && node.inputs.size() % 2 == 0 && input(0).is<op::Open>();
  }
  bool operator()(const op::Leave& /*op*/) const {
    return takes(1) && (input(0).is<op::Close>() || input(0).is<op::Region>());
  }
  bool operator()(const op::Region& op) const { return takes(op.body->input_count); }
  bool operator()(const op::FromTable auto& op) const {
    const std::optional<std::string> problem = broken_table_rule(graph, node);
    NPU_VERIFY(!problem, "a ", op.kName, " node breaks the rules of its op: ", *problem);
    return true;
  }
};

bool has_valid_layout(const Graph& graph, NodeId id) {
  const Node& node = graph[id];
  const auto& [owner, offset, strides] = node.layout;
  if (owner < 0) return true;
  if (owner > id || (owner != id) != node.is_alias() || strides.size() != node.shape.size()) return false;
  const Node& owning = graph[owner];
  const Size spare = span_elements(owning.shape, owning.layout.strides) - offset - span_elements(node.shape, strides);
  return offset.example() >= 0 && spare.example() >= 0;
}

}  // namespace

void verify(const Graph& graph) {
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    NPU_VERIFY(std::ranges::all_of(node.inputs, [&](NodeId input) { return input >= 0 && input < id; }), "node ", id,
               " uses a later node");
    const bool is_sized = element_count(node.shape) > 0 || node.is<op::Input>() || node.is<op::Constant>();
    NPU_VERIFY(is_sized && std::visit(Rules{graph, node}, node.op) && has_valid_layout(graph, id), "node ", id,
               " breaks the rules of its op in\n", dump(graph).substr(0, 4000));
  }
  for (const Output& output : graph.outputs) {
    NPU_VERIFY(
        output.node >= 0 && output.node < graph.size() && output.strides.size() == graph[output.node].shape.size(),
        "an output does not fit its node");
  }
}

}  // namespace npu::compiler
