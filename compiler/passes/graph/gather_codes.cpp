// Has a lookup in a dequantised table gather the codes and scales of its rows, and dequantise only those.
#include <bit>
#include <numeric>

#include "compiler/passes/graph/quantized_operand.h"
#include "compiler/passes/passes.h"

namespace npu::compiler {
namespace {

// Whether `rows` is a whole matrix as an embedding's gather sees it: repeated for each index, with its rows last.
bool is_table_of_rows(const Graph& graph, const Node& rows) {
  const auto* seen = rows.as<op::View>();
  if (seen == nullptr || rows.rank() < 2) return false;
  const Shape& table = graph[rows.inputs[0]].shape;
  if (table.size() != 2 || !is_fixed(table) || !is_same(ShapeView(rows.shape).last(2), Shape{table[1], table[0]})) {
    return false;
  }
  Dims sources(rows.rank() - 2, op::View::kRepeat);
  sources.push_back(1);
  sources.push_back(0);
  return seen->sources == sources;
}

// [count, width] from [P, width, 16], for the columns that the [count, 1] `index` names.
Value columns_of_panels(Value panels, Value index) {
  const Value shift = constant_like(index, std::countr_zero<uint64_t>(isa::kPanelColumns));
  const Value panel = map(VectorOp::kShiftRight, {index, shift});
  return gather(permute(panels, {1, 0, 2}), {panel, index - map(VectorOp::kShiftLeft, {panel, shift})}, false);
}

// Nibbles come from the panels that `scaled_matmul` takes, so a table that is tied to a product is held once.
Value dequantized_rows(QuantizedOperand table, Value index, bool wrap_negative) {
  const Size count = index.size(0);
  const Size rows = table.codes.size(0);
  const int64_t width = table.codes.size(1).fixed();
  const int64_t group = std::gcd(table.form.blocks[1], width);
  const Shape grouped{count, width / group, group};
  if (!table.form.least_nibble || group % 2 != 0) {
    const auto of_rows = [&](Value matrix) { return gather(transpose(matrix, 0, 1), {index}, wrap_negative); };
    const auto by_group = [&](Value all) {
      if (const std::optional<double> same = constant_value(all)) return constant(all.graph(), *same, DType::kF32);
      return unsqueeze(of_rows(stored(slice(all, 1, 0, width / group, group))), 2);
    };
    return (convert(reshape(of_rows(table.codes), grouped), DType::kF32) - by_group(table.zeros)) *
           by_group(table.scales);
  }
  const double least = *table.form.least_nibble;
  const std::optional<double> scale = constant_value(table.scales);
  const std::optional<double> zero = constant_value(table.zeros);
  for (Value* part : {&table.codes, &table.scales, &table.zeros}) *part = unsqueeze(transpose(*part, 0, 1), 0);
  const CodePanels panels = code_panels(table, group);
  // The last panel has spare columns, so the index is checked by a gather of its own.
  index = gather(iota(index.graph(), rows), {index}, wrap_negative);
  const auto by_group = [&](Value all, std::optional<double> same, double shift) {
    return same ? constant(all.graph(), *same - shift, DType::kF32) : unsqueeze(columns_of_panels(all, index), 2);
  };
  const Value pairs = unsqueeze(convert(columns_of_panels(panels.codes, index), DType::kF32), 2);
  const Value high = map(VectorOp::kFloor, {pairs * (1.0 / 16)});
  const Value codes = reshape(concatenate({pairs - high * 16.0, high}, 2), grouped);
  return (codes - by_group(panels.zeros, zero, least)) * by_group(panels.scales, scale, 0);
}

}  // namespace

void gather_codes(Graph& graph) {
  if (!graph.contains<op::Dequantize>() || !graph.contains<op::Gather>()) return;
  const std::vector<bool> is_static = find_static_nodes(graph);
  Rewriter::apply(graph, [&](Rewriter& rewriter, NodeId id) -> std::optional<Value> {
    const Node& node = graph[id];
    if (!node.is<op::Gather>() || node.inputs.size() != 2 || !is_table_of_rows(graph, graph[node.inputs[0]]) ||
        !repeats_along(graph[node.inputs[1]], node.rank() - 1)) {
      return std::nullopt;
    }
    const std::optional<QuantizedOperand> table = find_quantized(rewriter, graph, graph[node.inputs[0]].inputs[0]);
    if (!table || !is_static[table->source]) return std::nullopt;
    rewriter.absorb(table->source);
    const Value index = pick(rewriter[node.inputs[1]], node.rank() - 1, 0);
    const Value rows =
        dequantized_rows(*table, reshape(index, {index.count(), 1}), node.as<op::Gather>()->wrap_negative);
    return reshape(rows, node.shape);
  });
}

}  // namespace npu::compiler
