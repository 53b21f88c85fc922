// An op on a half type widens its inputs, computes in f32 and rounds its result. Between a product and the ops that
// become its epilogue, such a rounding costs time and precision, and saves no memory.
//
// A conversion that the program asks for is a source op of its own, which is how it is told from these.
#include "compiler/passes/graph/rewriter.h"
#include "compiler/passes/passes.h"

namespace npu::compiler {
namespace {

// A comparison or a `floor` could turn a rounding's small difference into a large one.
bool is_continuous(const Node& node) {
  using enum VectorOp;
  constexpr std::array kFunctions{kAdd, kSub,  kMul,     kDiv,  kNeg,  kAbs,     kMax,
                                  kMin, kTanh, kSigmoid, kSilu, kGelu, kGeluTanh};
  return std::ranges::any_of(kFunctions, [&](VectorOp function) { return node.is_map(function); });
}

bool is_rounding(const Node& node) { return node.is_map(VectorOp::kConvert) && is_half(node.dtype); }

// How often each node is read by its own source op, which is continuous from there to its end.
std::vector<int> count_continuous_uses(const Graph& graph, const std::vector<int>& uses) {
  std::vector<int> own_uses(graph.size());
  std::vector<int> continuous_uses(graph.size());
  for (NodeId id = graph.size(); id-- > 0;) {
    const Node& node = graph[id];
    if (uses[id] == 0) continue;
    const bool stays_continuous = (is_continuous(node) || is_rounding(node)) && continuous_uses[id] == own_uses[id];
    for (const NodeId input : node.inputs) {
      if (graph[input].origin != node.origin) continue;
      ++own_uses[input];
      continuous_uses[input] += stays_continuous;
    }
  }
  return continuous_uses;
}

// Whether each node widens the rounded result of a product or of its epilogue, for one more op of that epilogue.
std::vector<bool> find_needless_widenings(const Graph& graph) {
  const std::vector<int> uses = count_uses(graph);
  const std::vector<int> continuous_uses = count_continuous_uses(graph, uses);
  // For a product, and for each value of its epilogue so far: the source op that is at work on it.
  std::vector<std::optional<int>> workers(graph.size());
  const auto is_needless_widening = [&](NodeId id) {
    if (!graph[id].is_map(VectorOp::kConvert) || uses[id] == 0 || continuous_uses[id] != uses[id]) return false;
    NodeId half = graph[id].inputs[0];
    while (graph[half].is_alias() && uses[half] == 1) half = graph[half].inputs[0];
    return graph[id].dtype == DType::kF32 && uses[half] == 1 && workers[half] && is_rounding(graph[half]) &&
           graph[graph[half].inputs[0]].dtype == DType::kF32;
  };
  std::vector<bool> is_needless(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    const auto is_own = [&](NodeId input) { return workers[input] == node.origin; };
    if (node.is_alias()) {
      workers[id] = workers[node.inputs[0]];
    } else if (node.is<op::Matmul>() || node.is<op::Convolution>() ||
               (node.is<op::Map>() && std::ranges::any_of(node.inputs, is_own))) {
      workers[id] = node.origin;
    } else if (is_needless_widening(id)) {
      workers[id] = node.origin;
      is_needless[id] = true;
    }
  }
  return is_needless;
}

// What was rounded, through the views that lead to `widening`.
Value unrounded(Rewriter& rewriter, const Graph& old, NodeId widening) {
  std::vector<NodeId> aliases;
  NodeId id = old[widening].inputs[0];
  for (; old[id].is_alias(); id = old[id].inputs[0]) aliases.push_back(id);
  Value value = rewriter[old[id].inputs[0]];
  for (; !aliases.empty(); aliases.pop_back()) {
    value = emit(rewriter.graph(), old[aliases.back()].op, DType::kF32, old[aliases.back()].shape, {value});
  }
  return value;
}

}  // namespace

void skip_roundings(Graph& graph) {
  if (std::ranges::none_of(graph.nodes, is_half, &Node::dtype)) return;
  const std::vector<bool> is_needless = find_needless_widenings(graph);
  Rewriter::apply(graph, [&](Rewriter& rewriter, NodeId id) -> std::optional<Value> {
    const Node& node = graph[id];
    if (!is_continuous(node) || std::ranges::none_of(node.inputs, [&](NodeId input) { return is_needless[input]; })) {
      return std::nullopt;
    }
    std::vector<Value> inputs;
    inputs.reserve(node.inputs.size());
    for (const NodeId input : node.inputs) {
      inputs.push_back(is_needless[input] ? unrounded(rewriter, graph, input) : rewriter[input]);
    }
    return emit(rewriter.graph(), node.op, node.dtype, node.shape, inputs);
  });
  remove_dead_code(graph);
}

}  // namespace npu::compiler
