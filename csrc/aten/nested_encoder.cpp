// nn.TransformerEncoder turns a padded batch into a nested tensor when it is not training. These are the ops that it
// then calls. Each works on the padded form, so no nested op has to compute.
#include <ATen/NestedTensorImpl.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/stack.h>
#include <torch/library.h>

#include <span>

#include "csrc/aten/fallback.h"

namespace npu::aten {
namespace {

using at::native::NestedTensorImpl;

// [batch, longest], on the host: which places of the padded form hold a token.
at::Tensor token_places(const at::Tensor& lengths, int64_t longest) {
  return at::arange(longest).lt(lengths.unsqueeze(1));
}

at::Tensor pack(const at::Tensor& padded, const at::Tensor& lengths) {
  const at::Tensor tokens = padded.index({token_places(lengths, padded.size(1))});
  return at::detail::make_tensor<NestedTensorImpl>(
      tokens.flatten(), at::stack({lengths, lengths.new_full(lengths.sizes(), padded.size(2))}, 1));
}

// The length of each sequence, if the tensor is a packed batch of sequences of one width.
std::optional<at::Tensor> lengths_of(const at::Tensor& nested) {
  const NestedTensorImpl* layout = at::native::get_nested_tensor_impl(nested);
  if (nested.dim() != 3 || !layout->opt_size(2) || nested.numel() == 0 ||
      !at::native::nested_tensor_impl_is_contiguous(layout) || layout->get_buffer_size() != nested.numel()) {
    return std::nullopt;
  }
  return layout->get_nested_sizes().select(1, 0);
}

at::Tensor unpack(const at::Tensor& nested, const at::Tensor& places, double padding) {
  const at::Tensor tokens = at::native::get_nested_tensor_impl(nested)->get_buffer().view({-1, nested.size(2)});
  return tokens.new_full({places.size(0), places.size(1), tokens.size(1)}, padding).index_put_({places}, tokens);
}

at::Tensor leading_lengths(const at::Tensor& padded, const at::Tensor& mask) {
  TORCH_CHECK(mask.scalar_type() == at::kBool && padded.dim() == 3 && mask.sizes() == padded.sizes().slice(0, 2),
              "Expected a 3-D tensor and a bool mask of its first two sizes, but got ", padded.sizes(), " and ",
              mask.sizes());
  return mask.cumprod(1).sum(1);
}

bool is_left_aligned(const at::Tensor& padded, const at::Tensor& mask) {
  return leading_lengths(padded, mask).equal(mask.sum(1));
}

at::Tensor from_mask(const at::Tensor& padded, const at::Tensor& mask, bool checks_mask) {
  TORCH_CHECK(!checks_mask || is_left_aligned(padded, mask), "Mask must be left-aligned without gaps");
  return pack(padded, leading_lengths(padded, mask).cpu());
}

// (self, padding, output_size)
void to_padded(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const std::span arguments = std::span(*stack).last(3);
  const at::Tensor nested = arguments[0].toTensor();
  const std::optional<at::Tensor> lengths = lengths_of(nested);
  if (!lengths) return fall_back(op, stack, "it is not a packed batch of sequences");
  const auto longest = lengths->max().item<int64_t>();
  const std::vector<int64_t> shape =
      arguments[2].isNone() ? std::vector{nested.size(0), longest, nested.size(2)} : arguments[2].toIntVector();
  if (shape.size() != 3 || shape[0] != nested.size(0) || shape[1] < longest || shape[2] != nested.size(2)) {
    return fall_back(op, stack, "the output size changes more than the length");
  }
  const at::Tensor padded = unpack(nested, token_places(*lengths, shape[1]), arguments[1].toDouble());
  torch::jit::drop(*stack, arguments.size());
  stack->emplace_back(padded);
}

// The input is its first argument, and the mask and the mask's type are its last.
void encoder_layer(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const std::span arguments = std::span(*stack).last(op.schema().arguments().size());
  const at::Tensor nested = arguments[0].toTensor();
  const std::optional<at::Tensor> lengths = nested.is_nested() ? lengths_of(nested) : std::nullopt;
  c10::IValue& mask = arguments[arguments.size() - 2];
  if (!lengths || !mask.isNone()) return fall_back(op, stack, "it has a mask, or is not a packed batch of sequences");
  const at::Tensor places = token_places(*lengths, lengths->max().item<int64_t>());
  arguments[0] = unpack(nested, places, 0);
  mask = places.logical_not().to(nested.device());
  arguments.back() = 1;
  op.callBoxed(stack);
  stack->back() = pack(stack->back().toTensor(), *lengths);
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  library.impl("_nested_tensor_from_mask_left_aligned", TORCH_FN(is_left_aligned));
  library.impl("_nested_tensor_from_mask", TORCH_FN(from_mask));
}

TORCH_LIBRARY_IMPL(aten, NestedTensorPrivateUse1, library) {
  library.impl("to_padded_tensor", torch::CppFunction::makeFromBoxedFunction<to_padded>());
  library.impl("_transformer_encoder_layer_fwd", torch::CppFunction::makeFromBoxedFunction<encoder_layer>());
}

}  // namespace
}  // namespace npu::aten
