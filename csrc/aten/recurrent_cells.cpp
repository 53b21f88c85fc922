// The cells that PyTorch's LSTM and GRU call on an accelerator.
#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include <optional>
#include <tuple>
#include <vector>

#include "csrc/backend/driver_instance.h"
#include "device_model/targets/target.h"

namespace npu::aten {
namespace {

using OptionalBias = std::optional<at::Tensor>;

struct CellArguments {
  const at::Tensor& input_gates;
  const at::Tensor& hidden_gates;
  const at::Tensor& state;
  const OptionalBias& input_bias;
  const OptionalBias& hidden_bias;

  void check(int gate_count) const {
    TORCH_CHECK(state.dim() == 2 && input_gates.dim() == 2 && input_gates.sym_sizes() == hidden_gates.sym_sizes() &&
                    input_gates.sym_size(0) == state.sym_size(0) &&
                    input_gates.sym_size(1) == state.sym_size(1) * gate_count,
                "A recurrent cell with a state of shape ", state.sym_sizes(), " needs ", gate_count,
                " gates of that shape, but got ", input_gates.sym_sizes(), " and ", hidden_gates.sym_sizes());
  }

  // Whether one launch gives the bits of the separate ops, and nothing is there to record or differentiate those.
  // The CPU has only the separate ops, for a target to fall back to or a recording to be compared with.
  bool suit_one_launch() const {
    const auto is_plain = [&](const at::Tensor& x) {
      return !at::isTensorSubclassLike(x) && !x.is_neg() && x.scalar_type() == at::kFloat &&
             x.device() == state.device() && !(c10::GradMode::is_enabled() && x.requires_grad()) &&
             !x._fw_grad(0).defined();
    };
    const auto suits = [&](const OptionalBias& bias) {
      return !bias || !bias->defined() || (is_plain(*bias) && bias->sizes() == input_gates.sizes().slice(1));
    };
    return !backend::config().chip().has_limits() && !backend::driver().is_recording() &&
           !c10::impl::tls_is_dispatch_key_included(c10::DispatchKey::Tracer) &&
           !c10::impl::tls_is_dispatch_key_included(c10::DispatchKey::FuncTorchDynamicLayerFrontMode) &&
           is_plain(input_gates) && is_plain(hidden_gates) && is_plain(state) && suits(input_bias) &&
           suits(hidden_bias);
  }

  torch::jit::Stack launch(const c10::OperatorHandle& step) const {
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    torch::jit::Stack stack{input_gates, hidden_gates, state, input_bias, hidden_bias};
    step.callBoxed(stack);
    return stack;
  }

  at::Tensor from_input() const { return biased(input_gates, input_bias); }
  at::Tensor from_hidden() const { return biased(hidden_gates, hidden_bias); }
  static at::Tensor biased(const at::Tensor& gates, const OptionalBias& bias) {
    return bias && bias->defined() ? gates.add(*bias) : gates;
  }
};

// The last result of each cell is a workspace for a fused backward kernel. Autograd differentiates the steps instead.
std::tuple<at::Tensor, at::Tensor, at::Tensor> lstm_cell(const at::Tensor& input_gates, const at::Tensor& hidden_gates,
                                                         const at::Tensor& cell, const OptionalBias& input_bias,
                                                         const OptionalBias& hidden_bias) {
  const CellArguments arguments{input_gates, hidden_gates, cell, input_bias, hidden_bias};
  arguments.check(4);
  if (arguments.suit_one_launch()) {
    static const auto step = c10::Dispatcher::singleton().findSchemaOrThrow("npu::_lstm_step", "");
    const torch::jit::Stack next = arguments.launch(step);
    return {next[0].toTensor(), next[1].toTensor(), cell.new_empty({0})};
  }
  const std::vector<at::Tensor> gates = arguments.from_input().add(arguments.from_hidden()).chunk(4, 1);
  const at::Tensor next_cell = gates[1].sigmoid().mul(cell).add(gates[0].sigmoid().mul(gates[2].tanh()));
  return {gates[3].sigmoid().mul(next_cell.tanh()), next_cell, cell.new_empty({0})};
}

std::tuple<at::Tensor, at::Tensor> gru_cell(const at::Tensor& input_gates, const at::Tensor& hidden_gates,
                                            const at::Tensor& hidden, const OptionalBias& input_bias,
                                            const OptionalBias& hidden_bias) {
  const CellArguments arguments{input_gates, hidden_gates, hidden, input_bias, hidden_bias};
  arguments.check(3);
  if (arguments.suit_one_launch()) {
    static const auto step = c10::Dispatcher::singleton().findSchemaOrThrow("npu::_gru_step", "");
    return {arguments.launch(step)[0].toTensor(), hidden.new_empty({0})};
  }
  const std::vector<at::Tensor> from_input = arguments.from_input().chunk(3, 1);
  const std::vector<at::Tensor> from_hidden = arguments.from_hidden().chunk(3, 1);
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
TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) { register_recurrent_cells(library); }

}  // namespace
}  // namespace npu::aten
