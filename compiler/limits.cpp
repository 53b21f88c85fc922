#include "compiler/limits.h"

#include "compiler/ir/table_ops.h"
#include "compiler/passes/passes.h"
#include "device_model/isa/facts.gen.h"
#include "device_model/targets/shortfalls.h"

namespace npu::compiler {
namespace {

bool computes(const Node& node) {
  const bool moves = node.is_alias() || node.is<op::Pad>() || node.is<op::Assemble>() || node.is<op::Copy>();
  return !node.inputs.empty() && !moves && !node.is_map(VectorOp::kConvert);
}

// An op that the compiler spells out needs all that it is spelled with.
void check_ops(Graph graph, const Target& target, bool reads_one_code) {
  expand_composites(graph);
  const auto is_elementwise = [](const Node& node) { return !node.computes() || node.is<op::Map>(); };
  const bool is_table = reads_one_code && std::ranges::all_of(graph.nodes, is_elementwise);
  for (const Node& node : graph.nodes) {
    if (is_table && node.is<op::Map>() && cost_of(node.as<op::Map>()->function) == VectorCost::kFunction) continue;
    const std::optional<std::string> reason = why_lacking(target, counts_as(node));
    NPU_SUPPORTS(!reason, *reason);
  }
}

}  // namespace

void check_limits(const Graph& graph, std::span<const Value> results, const Target& target,
                  std::optional<DType> floats_as, bool reads_one_code) {
  if (!target.has_limits() || std::ranges::none_of(graph.nodes, computes)) return;
  const auto check_type = [&](DType dtype) {
    if (floats_as && is_float(dtype) && size_bytes(dtype) >= size_bytes(*floats_as)) dtype = *floats_as;
    NPU_SUPPORTS((target.dtypes & bit(dtype)) != 0, "the target ", target.name, " does not compute in ",
                 kLongDTypeNames[static_cast<size_t>(dtype)]);
  };
  for (const Node& node : graph.nodes) {
    // A tensor with no axes does not decide the type of a result.
    if (node.is<op::Input>() && node.rank() > 0) check_type(node.dtype);
  }
  if (!target.unsupported_ops.empty()) check_ops(graph, target, reads_one_code);
  for (const Value result : results) {
    if (result.id() >= 0 && result.count().example() > 0) check_type(result.dtype());
  }
}

}  // namespace npu::compiler
