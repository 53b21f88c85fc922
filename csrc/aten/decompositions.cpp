// The fused layers that PyTorch expects of an accelerator, written in terms of simpler ops.
#include <ATen/core/Tensor.h>
#include <ATen/ops/_transformer_encoder_layer_fwd_native.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/scaled_dot_product_attention.h>
#include <torch/library.h>

#include <optional>
#include <tuple>

namespace npu::aten {
namespace {

using OptionalTensor = std::optional<at::Tensor>;

// The inference path of nn.MultiheadAttention. Mask type 1 hides padding by [batch, key]; the others broadcast as they
// are. A float mask is added to the scores, and a bool one hides what is true.
std::tuple<at::Tensor, at::Tensor> multi_head_attention(const at::Tensor& query, const at::Tensor& key,
                                                        const at::Tensor& value, int64_t width, int64_t heads,
                                                        const at::Tensor& qkv_weight, const at::Tensor& qkv_bias,
                                                        const at::Tensor& out_weight, const at::Tensor& out_bias,
                                                        const OptionalTensor& mask, bool needs_weights,
                                                        bool averages_weights, std::optional<int64_t> mask_type) {
  TORCH_CHECK(
      query.dim() == 3 && query.size(2) == width && heads > 0 && width % heads == 0 && qkv_weight.size(0) == 3 * width,
      "Multi-head attention of width ", width, " with ", heads, " heads cannot take the query ", query.sizes(),
      " and the weight ", qkv_weight.sizes());
  const auto project = [&](const at::Tensor& input, int64_t part) {
    const at::Tensor rows =
        at::linear(input, qkv_weight.narrow(0, part * width, width), qkv_bias.narrow(0, part * width, width));
    return rows.unflatten(2, {heads, width / heads}).transpose(1, 2);
  };
  const auto finish = [&](const at::Tensor& mixed) {
    return at::linear(mixed.transpose(1, 2).flatten(2), out_weight, out_bias);
  };
  OptionalTensor bias;
  if (mask && mask->defined()) {
    bias = mask_type == 1 ? mask->unsqueeze(1).unsqueeze(1) : *mask;
    bias = bias->is_floating_point() ? bias->to(query.dtype())
                                     : query.new_zeros(bias->sizes()).masked_fill(bias->to(at::kBool), -INFINITY);
  }
  if (!needs_weights) {
    return {finish(at::scaled_dot_product_attention(project(query, 0), project(key, 1), project(value, 2), bias)), {}};
  }
  const int64_t head_width = width / heads;
  at::Tensor scores = project(query, 0).matmul(project(key, 1).mT()).div(std::sqrt(static_cast<double>(head_width)));
  const at::Tensor weights = (bias ? scores.add(*bias) : scores).softmax(-1);
  return {finish(weights.matmul(project(value, 2))), averages_weights ? weights.mean(1) : weights};
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  library.impl("_native_multi_head_attention", TORCH_FN(multi_head_attention));
  // It suits any device: it calls the op above, layer norm and linear.
  library.impl("_transformer_encoder_layer_fwd", TORCH_FN(at::native::transformer_encoder_layer_forward));
}

}  // namespace
}  // namespace npu::aten
