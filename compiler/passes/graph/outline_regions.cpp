#include "compiler/passes/graph/rewriter.h"
#include "compiler/passes/passes.h"

namespace npu::compiler {
namespace {

class Outliner {
 public:
  Outliner(Graph& graph, NodeId close)
      : graph_(graph), close_(close), open_(graph[close].inputs[0]), is_inside_(close), has_no_memory_(close) {
    for (NodeId id = 0; id < close; ++id) {
      const Node& node = graph[id];
      is_inside_[id] = id == open_ || std::ranges::any_of(node.inputs, [&](NodeId input) { return is_inside_[input]; });
      has_no_memory_[id] =
          node.is<op::Constant>() || node.is<op::Iota>() || (node.is_alias() && has_no_memory_[node.inputs[0]]);
    }
  }

  void run() {
    const std::vector<NodeId> ends = graph_[close_].inputs;
    std::vector<NodeId> results{ends[1]};
    add_input(graph_[open_].inputs[0]);
    for (size_t at = 2; at < ends.size(); at += 2) {
      copies_[ends[at]] = add_input(graph_[ends[at]].inputs[0]);
      results.push_back(ends[at + 1]);
    }
    copy_ancestors(results);
    for (const NodeId result : results) {
      body_.outputs.push_back(
          {copies_[result], contiguous_strides(graph_[result].shape), static_cast<int>(body_.outputs.size())});
    }
    for (TrackedValue& value : graph_.values) {
      if (value.node < 0 || value.node >= close_ || !is_inside_[value.node]) continue;
      value.node = close_;
      value.is_exact = false;
    }
    Node& region = graph_.nodes[close_];
    region.op = op::Region{std::make_shared<const Graph>(std::move(body_)), *region.as<op::Close>()};
    region.inputs = std::move(outer_inputs_);
  }

 private:
  NodeId add_input(NodeId outer) {
    const Node& node = graph_[outer];
    outer_inputs_.push_back(outer);
    const op::Input input{body_.input_count++, op::Input::Kind::kVariable, contiguous_strides(node.shape)};
    return body_.add({input, node.dtype, node.shape, {}, node.origin});
  }

  bool only_enters(NodeId id) const { return graph_[id].is<op::Enter>() && graph_[id].inputs[1] == open_; }

  void copy_ancestors(std::span<const NodeId> results) {
    std::vector<bool> is_needed(close_);
    for (const NodeId result : results) is_needed[result] = true;
    for (NodeId id = close_; id-- > 0;) {
      if (!is_needed[id] || copies_[id] >= 0 || !(is_inside_[id] || has_no_memory_[id])) continue;
      for (const NodeId input : std::span(graph_[id].inputs).first(only_enters(id) ? 1 : graph_[id].inputs.size())) {
        is_needed[input] = true;
      }
    }
    for (NodeId id = 0; id < close_; ++id) {
      if (!is_needed[id] || copies_[id] >= 0) continue;
      if (only_enters(id)) {
        copies_[id] = copies_[graph_[id].inputs[0]];
      } else if (is_inside_[id] || has_no_memory_[id]) {
        Node node = graph_[id];
        for (NodeId& input : node.inputs) input = copies_[input];
        copies_[id] = body_.add(std::move(node));
      } else {
        copies_[id] = add_input(id);
      }
    }
  }

  Graph& graph_;
  const NodeId close_;
  const NodeId open_;
  std::vector<bool> is_inside_;
  std::vector<bool> has_no_memory_;
  std::vector<NodeId> copies_ = std::vector<NodeId>(close_, -1);
  Graph body_;
  std::vector<NodeId> outer_inputs_;
};

}  // namespace

// A region closes before any that holds it.
void outline_regions(Graph& graph) {
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (graph[id].is<op::Close>()) Outliner(graph, id).run();
  }
  remove_dead_code(graph);
  NPU_CHECK(!graph.contains<op::Enter>(), "a value from inside a loop or a branch is used outside it");
}

}  // namespace npu::compiler
