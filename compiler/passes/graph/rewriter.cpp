#include "compiler/passes/graph/rewriter.h"

#include <utility>

#include "compiler/ir/table_ops.h"

namespace npu::compiler {
namespace {

// A kept value may be this much larger than its sources: enough for packing, small masks and position tables.
constexpr int64_t kMaxGrowth = 4;
constexpr int64_t kFreeBytes = 4 << 20;

// Whether the node is a gather, and each index ends with a clamp to its axis.
bool has_clamped_indices(const Graph& graph, const Node& node) {
  if (!node.is<op::Gather>()) return false;
  for (size_t place = 1; place < node.inputs.size(); ++place) {
    NodeId id = node.inputs[place];
    const auto take_bound = [&](VectorOp function) -> std::optional<int64_t> {
      while (graph[id].is_alias()) id = graph[id].inputs[0];
      const auto* bound = graph[id].is_map(function) ? graph[graph[id].inputs[1]].as<op::Constant>() : nullptr;
      if (bound == nullptr) return std::nullopt;
      id = graph[id].inputs[0];
      return from_immediate<int64_t>(bound->bits, DType::kI64);
    };
    const int64_t most = take_bound(VectorOp::kMin).value_or(-1);
    const int64_t least = take_bound(VectorOp::kMax).value_or(-1);
    const Size size = graph[node.inputs[0]].shape[node.rank() + place - 1];
    if (least < 0 || most < 0 || !size.is_fixed() || most >= size.fixed()) return false;
  }
  return true;
}

// A derived constant is computed once for all sizes.
bool has_fixed_sizes(const Node& node) {
  if (const auto* input = node.as<op::Input>(); input != nullptr && !is_fixed(input->strides)) return false;
  if (const auto* view = node.as<op::View>(); view != nullptr && !is_fixed(view->starts)) return false;
  if (const auto* pad = node.as<op::Pad>(); pad != nullptr && !is_fixed(pad->before)) return false;
  return is_fixed(node.shape);
}

}  // namespace

Rewriter::Rewriter(Graph& old, const Rule& rule)
    : old_(old), rule_(rule), replacements_(old.size(), -1), is_new_(old.size()) {
  rebuilt_.nodes.reserve(old.nodes.size());
  rebuilt_.input_count = old.input_count;
  rebuilt_.folded_count = old.folded_count;
  rebuilt_.origin_sets = std::move(old.origin_sets);
  rebuilt_.values = std::move(old.values);
  rebuilt_.requirements = std::move(old.requirements);
}

void Rewriter::apply(Graph& graph, const Rule& rule) {
  Rewriter rewriter(graph, rule);
  for (NodeId id = 0; id < graph.size(); ++id) rewriter[id];
  for (Output& output : graph.outputs) output.node = rewriter.replacements_[output.node];
  rewriter.rebuilt_.outputs = std::move(graph.outputs);
  if (!rewriter.rebuilt_.values.empty()) rewriter.follow_values();
  graph = std::move(rewriter.rebuilt_);
}

Value Rewriter::operator[](NodeId old_id) {
  visit_inputs_first(old_, old_id, [&](NodeId id) { return replacements_[id] >= 0; }, [&](NodeId id) { rebuild(id); });
  return {rebuilt_, replacements_[old_id]};
}

void Rewriter::rebuild(NodeId old_id) {
  const int outer_origin = std::exchange(rebuilt_.origin, old_[old_id].origin);
  const NodeId first_new = rebuilt_.size();
  const std::optional<Value> replacement = rule_(*this, old_id);
  const Value value = replacement ? *replacement : keep(old_id);
  NPU_VERIFY(value.node().shape == old_[old_id].shape && value.dtype() == old_[old_id].dtype,
             "a rewrite changed the shape or type of node ", old_id);
  replacements_[old_id] = value.id();
  is_new_[old_id] = value.id() >= first_new;
  rebuilt_.origin = outer_origin;
}

// A node that the rebuilt graph does not need was absorbed by what replaced one of its users, if that is new. If the
// user just gave way to another node, as `select(true, a, b)` does to `a`, then it is dead. A reshape that
// gives way has undone another, which is not dead.
void Rewriter::follow_values() {
  const std::vector<bool> is_live = find_live_nodes(rebuilt_);
  std::vector<NodeId> owners(rebuilt_.size());
  for (NodeId id = 0; id < rebuilt_.size(); ++id)
    owners[id] = rebuilt_[id].is_alias() ? owners[rebuilt_[id].inputs[0]] : id;
  std::vector<NodeId> absorbers(old_.size(), -1);
  for (NodeId id = old_.size(); id-- > 0;) {
    NodeId absorber = absorbers[id];
    if (const NodeId replacement = replacements_[id]; is_live[replacement]) {
      const bool gave_way = !is_new_[id] && !old_[id].is<op::Reshape>();
      absorber = gave_way ? -1 : old_[id].is_alias() ? replacement : owners[replacement];
    }
    if (absorber < 0) continue;
    for (const NodeId input : old_[id].inputs) {
      if (!old_[input].is<op::Input>()) absorbers[input] = absorber;
    }
  }
  for (TrackedValue& value : rebuilt_.values) {
    if (value.node < 0) continue;
    const NodeId old_id = value.node;
    if (!is_live[replacements_[old_id]]) {
      value.node = absorbers[old_id];
      value.is_exact = false;
    } else {
      value.node = value.is_exact || old_[old_id].is_alias() ? replacements_[old_id] : owners[replacements_[old_id]];
    }
  }
}

void Rewriter::absorb(NodeId old_id) {
  rebuilt_.origin = rebuilt_.origin_sets.merge(rebuilt_.origin, old_[old_id].origin);
}

Value Rewriter::keep(NodeId old_id) {
  Node node = old_[old_id];
  for (NodeId& input : node.inputs) input = (*this)[input].id();
  return {rebuilt_, rebuilt_.add(std::move(node))};
}

std::vector<bool> find_live_nodes(const Graph& graph) {
  std::vector<bool> is_live(graph.size());
  for (const Output& output : graph.outputs) is_live[output.node] = true;
  for (NodeId id = graph.size(); id-- > 0;) {
    if (!is_live[id]) continue;
    for (const NodeId input : graph[id].inputs) is_live[input] = true;
  }
  return is_live;
}

std::vector<int> count_uses(const Graph& graph) {
  std::vector<int> uses(graph.size());
  for (const Output& output : graph.outputs) uses[output.node] += output.is_kept ? 0 : 1;
  for (NodeId id = graph.size(); id-- > 0;) {
    if (uses[id] == 0) continue;
    for (const NodeId input : graph[id].inputs) ++uses[input];
  }
  return uses;
}

std::vector<bool> find_static_nodes(const Graph& graph) {
  std::vector<bool> is_static(graph.size());
  std::vector<int64_t> source_bytes(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (!has_fixed_sizes(node)) continue;
    if (const auto* input = node.as<op::Input>()) {
      is_static[id] = input->kind == op::Input::Kind::kStatic;
      source_bytes[id] = node.size_bytes().fixed();
    } else if (std::ranges::all_of(node.inputs, [&](NodeId input) { return is_static[input]; })) {
      // A fault must be raised by every launch, and not only by the one that first computes the constant.
      if (can_fault(node) && !has_clamped_indices(graph, node)) continue;
      for (const NodeId input : node.inputs) {
        source_bytes[id] = std::min(source_bytes[id] + source_bytes[input], isa::kMaxElements);
      }
      is_static[id] = !node.computes() || node.size_bytes() <= kMaxGrowth * source_bytes[id] + kFreeBytes;
    }
  }
  return is_static;
}

bool repeats_along(const Node& node, int64_t axis) {
  const auto* view = node.as<op::View>();
  return node.shape[axis] == 1 || node.is<op::Constant>() ||
         (view != nullptr && view->sources[axis] == op::View::kRepeat);
}

}  // namespace npu::compiler
