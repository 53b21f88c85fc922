// The families of ops that make up the table. Each is in the file of its name.
#pragma once

#include "compiler/ops/op_table.h"

namespace npu::compiler {

void add_activation_ops(OpTable& table);
void add_activation_gradient_ops(OpTable& table);
void add_arithmetic_ops(OpTable& table);
void add_attention_ops(OpTable& table);
void add_batch_norm_ops(OpTable& table);
void add_comparison_ops(OpTable& table);
void add_complex_ops(OpTable& table);
void add_convolution_ops(OpTable& table);
void add_ctc_ops(OpTable& table);
void add_distance_ops(OpTable& table);
void add_embedding_ops(OpTable& table);
void add_factory_ops(OpTable& table);
void add_fake_quantization_ops(OpTable& table);
void add_fourier_ops(OpTable& table);
void add_grid_sampling_ops(OpTable& table);
void add_indexing_ops(OpTable& table);
void add_linear_algebra_ops(OpTable& table);
void add_loss_ops(OpTable& table);
void add_matrix_ops(OpTable& table);
void add_movement_ops(OpTable& table);
void add_normalization_ops(OpTable& table);
void add_optimizer_ops(OpTable& table);
void add_padding_ops(OpTable& table);
void add_pooling_ops(OpTable& table);
void add_quantization_ops(OpTable& table);
void add_random_ops(OpTable& table);
void add_recurrent_cell_ops(OpTable& table);
void add_reduction_ops(OpTable& table);
void add_resampling_ops(OpTable& table);
void add_reinterpreting_ops(OpTable& table);
void add_scatter_ops(OpTable& table);
void add_series_ops(OpTable& table);
void add_sorting_ops(OpTable& table);
void add_sparse_ops(OpTable& table);
void add_special_ops(OpTable& table);
void add_unary_ops(OpTable& table);
void add_view_ops(OpTable& table);

// Enters one lowering under each of `names`, none of which may be taken.
void define(OpTable& table, std::initializer_list<std::string> names, OpKind kind,
            const std::function<Results(const Call&)>& lower, int weight_argument = -1);
// Sets OpEntry::has_changing_numbers. The lowerings must read those arguments by Call::tensor().
void expect_changing_numbers(OpTable& table, std::initializer_list<std::string> names);

}  // namespace npu::compiler
