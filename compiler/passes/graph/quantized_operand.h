// Finds the codes and scales behind an operand of a product.
#pragma once

#include "compiler/passes/graph/rewriter.h"

namespace npu::compiler {

// A dequantize that gives the operand directly. The values are in the rebuilt graph, and have the operand's shape.
struct QuantizedOperand {
  Value codes;
  Value scales;
  Value zeros;
  op::Dequantize form;
  NodeId source;  // The dequantize in the old graph.
};

// `source` as the view or the reshape `alias` sees its own input.
Value like_alias(const Node& alias, Value source);

// Whether the node converts static bytes to f32, as torchao's weights are before a product. They count as dequantised.
bool is_widened_weight(const Graph& graph, const Node& node);

// If the old node is a dequantize of codes no wider than `most_bytes`, seen through any views and reshapes.
std::optional<QuantizedOperand> find_quantized(Rewriter& rewriter, const Graph& old, NodeId id, int64_t most_bytes = 1);

// The operands of `scaled_matmul`.
struct CodePanels {
  Value codes;
  Value scales;
  Value zeros;
};
// Of [1, K, N] weights, in which `group` rows share their scales.
CodePanels code_panels(const QuantizedOperand& weights, int64_t group);

constexpr int64_t least_code(DType bytes) { return bytes == DType::kI8 ? -128 : 0; }
// The value of `zeros`, if that is a constant which the codes' type can hold.
std::optional<int64_t> constant_zero_point(Value codes, Value zeros);

}  // namespace npu::compiler
