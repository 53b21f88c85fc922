// Gives each reader of dequantised 16-bit codes its own steps from them, so that the codes are stored and not floats.
#include "compiler/passes/graph/quantized_operand.h"
#include "compiler/passes/passes.h"

namespace npu::compiler {
namespace {

// If the old node is such codes as floats, less a constant, times a constant. Any views of it go to the codes.
std::optional<Value> dequantized_again(Rewriter& rewriter, const Graph& old, NodeId id) {
  std::vector<NodeId> aliases;
  for (; old[id].is_alias(); id = old[id].inputs[0]) aliases.push_back(id);
  const auto take = [&](VectorOp function) -> std::optional<double> {
    if (!old[id].is_map(function)) return std::nullopt;
    const std::optional<double> number = constant_value(rewriter[old[id].inputs[1]]);
    if (number) id = old[id].inputs[0];
    return number;
  };
  const std::optional<double> scale = old[id].dtype == DType::kF32 ? take(VectorOp::kMul) : std::nullopt;
  const std::optional<double> zero = scale ? take(VectorOp::kSub) : std::nullopt;
  if (!scale || !old[id].is_map(VectorOp::kConvert) || old[old[id].inputs[0]].dtype != DType::kI16) return std::nullopt;
  Value codes = rewriter[old[id].inputs[0]];
  for (; !aliases.empty(); aliases.pop_back()) codes = like_alias(old[aliases.back()], codes);
  const Value steps = convert(codes, DType::kF32);
  return (zero ? steps - *zero : steps) * *scale;
}

}  // namespace

void repeat_dequantizing(Graph& graph) {
  if (std::ranges::none_of(graph.nodes, [](const Node& node) { return node.dtype == DType::kI16; })) return;
  Rewriter::apply(graph, [&](Rewriter& rewriter, NodeId id) -> std::optional<Value> {
    if (!graph[id].is<op::Map>() && !graph[id].is<op::Reduce>()) return std::nullopt;
    Node node = graph[id];
    for (NodeId& input : node.inputs) input = dequantized_again(rewriter, graph, input).value_or(rewriter[input]).id();
    return Value(rewriter.graph(), rewriter.graph().add(std::move(node)));
  });
  remove_dead_code(graph);
}

}  // namespace npu::compiler
