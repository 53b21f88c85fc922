#include "compiler/onnx/operators/table.h"

namespace npu::onnx {
namespace {

bool has_word(std::string_view words, std::string_view word) {
  return word.find(' ') == std::string_view::npos && !word.empty() &&
         (' ' + std::string(words) + ' ').find(' ' + std::string(word) + ' ') != std::string::npos;
}

}  // namespace

char Operator::kind_of(size_t input) const {
  if (inputs.ends_with('*')) return inputs[std::min(input, inputs.size() - 2)];
  return input < inputs.size() ? inputs[input] : '-';
}

bool Operator::has_attribute(std::string_view name) const { return has_word(attributes, name); }

const OperatorTable& operator_table() {
  static const OperatorTable table = [] {
    OperatorTable all;
    for (const auto add :
         {add_activations,  add_arithmetic, add_attention,    add_convolutions,     add_fused_attention,
          add_fused_layers, add_generators, add_indexing,     add_losses,           add_normalizations,
          add_pooling,      add_products,   add_quantization, add_quantized_layers, add_rearrangements,
          add_recurrences,  add_reductions, add_resampling,   add_shapes,           add_signals,
          add_selections}) {
      add(all);
    }
    // The walk imports these itself, since only it has the names that their graphs read.
    all["If"] = {"k", "then_branch else_branch"};
    all["Loop"] = {"t*", "body"};
    all["Scan"] = {"t*",
                   "body num_scan_inputs scan_input_axes scan_input_directions scan_output_axes "
                   "scan_output_directions"};
    return all;
  }();
  return table;
}

std::string full_name(const Node& node) {
  return node.domain.empty() || node.domain == "ai.onnx" ? node.op : node.domain + '.' + node.op;
}

bool has_counted_output(const Node& node) { return has_word("Compress NonMaxSuppression NonZero", full_name(node)); }

std::string why_only_in_packages(const Node& node) {
  if (has_word("Loop Scan", full_name(node))) return "a loop runs on the NPU only in a .npu file";
  return has_counted_output(node) ? "the size of its output depends on the data" : "";
}

std::string why_missing(const Node& node) {
  const std::string name = full_name(node);
  if (has_word("Bernoulli Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike", name)) {
    return "it draws random numbers";
  }
  return "the importer does not have this operator";
}

}  // namespace npu::onnx
