// The ONNX operators that can be imported. Each family is in the file of its name.
#pragma once

#include "compiler/onnx/node_view.h"

namespace npu::onnx {

inline constexpr int64_t kNewestOpset = 29;

struct Operator {
  // A letter for each input, and then `*` if the last may be repeated.
  //   t  A tensor.
  //   k  A tensor whose elements must be known, since they decide a shape or a setting.
  //   s  A tensor of which only the shape and the type are read.
  //   q  A tensor that may hold 4-bit or unsigned 16-bit codes.
  //   -  One that is not supported, and must be left out.
  std::string_view inputs;
  // With spaces between. A node that has any other is refused, so `import` must honour all of these.
  std::string_view attributes;
  // Gives the outputs in order. A node that wants a later one is refused.
  std::function<Arrays(const NodeView&)> import;

  char kind_of(size_t input) const;
  bool has_attribute(std::string_view name) const;
};

// By `full_name`.
using OperatorTable = std::map<std::string, Operator, std::less<>>;
const OperatorTable& operator_table();

// As in "Conv" and "com.microsoft.Gelu".
std::string full_name(const Node& node);
// Why the node runs only in a package, and not in a region of a graph that is run by others. Empty for most.
std::string why_only_in_packages(const Node& node);
// Whether the size of an output may depend on the data.
bool has_counted_output(const Node& node);
// Why the table has no entry for the node.
std::string why_missing(const Node& node);

void add_activations(OperatorTable& table);
void add_arithmetic(OperatorTable& table);
void add_attention(OperatorTable& table);
void add_convolutions(OperatorTable& table);
void add_fused_attention(OperatorTable& table);
void add_fused_layers(OperatorTable& table);
void add_generators(OperatorTable& table);
void add_indexing(OperatorTable& table);
void add_losses(OperatorTable& table);
void add_normalizations(OperatorTable& table);
void add_pooling(OperatorTable& table);
void add_products(OperatorTable& table);
void add_quantization(OperatorTable& table);
void add_quantized_layers(OperatorTable& table);
void add_rearrangements(OperatorTable& table);
void add_recurrences(OperatorTable& table);
void add_reductions(OperatorTable& table);
void add_resampling(OperatorTable& table);
void add_selections(OperatorTable& table);
void add_shapes(OperatorTable& table);
void add_signals(OperatorTable& table);

// The one integer of `count` as a size, which is at most `most`. It is named for the node's first output.
Scalar read_size(const NodeView& node, const Array& count, const Scalar& most);

}  // namespace npu::onnx
