// Ops that PyTorch expects of an accelerator but the CPU fallback cannot serve, written in terms of simpler ops.
#include <ATen/core/Tensor.h>
#include <ATen/ops/native_dropout_native.h>
#include <torch/library.h>

#include <optional>
#include <tuple>
#include <vector>

namespace npu::aten {
namespace {

using OptionalTensor = std::optional<at::Tensor>;

at::Tensor add_bias(const at::Tensor& gates, const OptionalTensor& bias) {
  return bias.has_value() && bias->defined() ? gates.add(*bias) : gates;
}

void check_gates(const at::Tensor& input_gates, const at::Tensor& hidden_gates, const at::Tensor& state, int count) {
  TORCH_CHECK(state.dim() == 2 && input_gates.dim() == 2 && input_gates.sym_sizes() == hidden_gates.sym_sizes() &&
                  input_gates.sym_size(0) == state.sym_size(0) && input_gates.sym_size(1) == state.sym_size(1) * count,
              "A recurrent cell with a state of shape ", state.sym_sizes(), " needs ", count,
              " gates of that shape, but got ", input_gates.sym_sizes(), " and ", hidden_gates.sym_sizes());
}

// The last result of each cell is a workspace for a fused backward kernel. Autograd differentiates the steps instead.
std::tuple<at::Tensor, at::Tensor, at::Tensor> lstm_cell(const at::Tensor& input_gates, const at::Tensor& hidden_gates,
                                                         const at::Tensor& cell, const OptionalTensor& input_bias,
                                                         const OptionalTensor& hidden_bias) {
  check_gates(input_gates, hidden_gates, cell, 4);
  const std::vector<at::Tensor> gates =
      add_bias(input_gates, input_bias).add(add_bias(hidden_gates, hidden_bias)).chunk(4, 1);
  const at::Tensor next_cell = gates[1].sigmoid().mul(cell).add(gates[0].sigmoid().mul(gates[2].tanh()));
  return {gates[3].sigmoid().mul(next_cell.tanh()), next_cell, cell.new_empty({0})};
}

std::tuple<at::Tensor, at::Tensor> gru_cell(const at::Tensor& input_gates, const at::Tensor& hidden_gates,
                                            const at::Tensor& hidden, const OptionalTensor& input_bias,
                                            const OptionalTensor& hidden_bias) {
  check_gates(input_gates, hidden_gates, hidden, 3);
  const std::vector<at::Tensor> from_input = add_bias(input_gates, input_bias).chunk(3, 1);
  const std::vector<at::Tensor> from_hidden = add_bias(hidden_gates, hidden_bias).chunk(3, 1);
  const at::Tensor reset = from_input[0].add(from_hidden[0]).sigmoid();
  const at::Tensor update = from_input[1].add(from_hidden[1]).sigmoid();
  const at::Tensor candidate = from_input[2].add(reset.mul(from_hidden[2])).tanh();
  return {candidate.add(update.mul(hidden.sub(candidate))), hidden.new_empty({0})};
}

void register_recurrent_cells(torch::Library& library) {
  library.impl("_thnn_fused_lstm_cell", TORCH_FN(lstm_cell));
  library.impl("_thnn_fused_gru_cell", TORCH_FN(gru_cell));
}

TORCH_LIBRARY_IMPL(aten, AutogradPrivateUse1, library) { register_recurrent_cells(library); }

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  register_recurrent_cells(library);
  // It takes no generator, so on the host it would draw from the CPU's. Despite its name this function suits any
  // device: it calls bernoulli_() and mul().
  library.impl("native_dropout", TORCH_FN(at::native::native_dropout_cpu));
}

}  // namespace
}  // namespace npu::aten
