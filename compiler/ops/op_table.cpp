#include "compiler/ops/op_table.h"

#include "compiler/ops/families.h"

namespace npu::compiler {

void define(OpTable& table, std::initializer_list<std::string> names, OpKind kind,
            const std::function<Results(const Call&)>& lower, int weight_argument) {
  for (const std::string& name : names) {
    const bool is_new = table.emplace(name, OpEntry{kind, lower, weight_argument}).second;
    NPU_VERIFY(is_new, "the op table has two entries for ", name);
  }
}

void expect_changing_numbers(OpTable& table, std::initializer_list<std::string> names) {
  for (const std::string& name : names) table.at(name).has_changing_numbers = true;
}

const OpTable& op_table() {
  static const OpTable table = [] {
    OpTable all;
    for (const auto add : {add_activation_ops,
                           add_activation_gradient_ops,
                           add_arithmetic_ops,
                           add_attention_ops,
                           add_batch_norm_ops,
                           add_comparison_ops,
                           add_convolution_ops,
                           add_distance_ops,
                           add_embedding_ops,
                           add_factory_ops,
                           add_fake_quantization_ops,
                           add_grid_sampling_ops,
                           add_indexing_ops,
                           add_loss_ops,
                           add_matrix_ops,
                           add_movement_ops,
                           add_normalization_ops,
                           add_optimizer_ops,
                           add_padding_ops,
                           add_pooling_ops,
                           add_quantization_ops,
                           add_random_ops,
                           add_recurrent_cell_ops,
                           add_reduction_ops,
                           add_resampling_ops,
                           add_scatter_ops,
                           add_sorting_ops,
                           add_special_ops,
                           add_unary_ops,
                           add_view_ops,
                           add_ctc_ops,
                           add_fourier_ops,
                           add_linear_algebra_ops,
                           add_series_ops,
                           add_sparse_ops,
                           add_reinterpreting_ops}) {
      add(all);
    }
    add_complex_ops(all);  // Last, since it builds on the others.
    return all;
  }();
  return table;
}

}  // namespace npu::compiler
