#include "compiler/ops/nn/recurrent_cells.h"

#include "compiler/ops/families.h"
#include "compiler/ops/formulas.h"

namespace npu::compiler {
namespace {

Value cell_gate(Value gates, int64_t index, Size width) { return slice(gates, 1, index * width, width); }
Value gate_opening(Value x) { return map(VectorOp::kSigmoid, {x}); }
Value squashed(Value x) { return map(VectorOp::kTanh, {x}); }

// (input gates, hidden gates, the state's last part, input bias, hidden bias)
Results cell_step(const Call& call, Cell cell, int64_t gate_count) {
  const Value state = call.tensor(2);
  const auto gates = [&](size_t index) {
    const Value given = require_float(call.tensor(index));
    require_same_type(given, state);
    NPU_CHECK(state.rank() == 2 && given.shape() == Shape({state.size(0), state.size(1) * gate_count}),
              "gates of shape ", to_string(given.shape()), " do not fit a state of shape ", to_string(state.shape()));
    if (!call.has(index + 3)) return widen(given);
    const Value bias = call.tensor(index + 3);
    require_same_type(bias, state);
    NPU_CHECK(bias.shape() == Shape{given.size(1)}, "a bias of shape ", to_string(bias.shape()),
              " does not fit gates of shape ", to_string(given.shape()));
    return widen(given) + widen(bias);
  };
  const Value from_input = gates(0);
  CellState next = cell(from_input, gates(1), {widen(state)});
  for (Value& part : next) part = convert(part, state.dtype());
  return next;
}

}  // namespace

CellState lstm_cell(Value from_input, Value from_hidden, const CellState& state) {
  const Size width = state.back().size(1);
  const Value gates = from_input + from_hidden;
  const Value cell = gate_opening(cell_gate(gates, 1, width)) * state.back() +
                     gate_opening(cell_gate(gates, 0, width)) * squashed(cell_gate(gates, 2, width));
  return {gate_opening(cell_gate(gates, 3, width)) * squashed(cell), cell};
}

CellState gru_cell(Value from_input, Value from_hidden, const CellState& state) {
  const Size width = state.back().size(1);
  const auto both = [&](int64_t index) {
    return gate_opening(cell_gate(from_input, index, width) + cell_gate(from_hidden, index, width));
  };
  const Value candidate = squashed(cell_gate(from_input, 2, width) + both(0) * cell_gate(from_hidden, 2, width));
  return {candidate + both(1) * (state.back() - candidate)};
}

void add_recurrent_cell_ops(OpTable& table) {
  define(table, {"npu::_lstm_step"}, OpKind::kContiguous,
         [](const Call& call) { return cell_step(call, lstm_cell, 4); });
  define(table, {"npu::_gru_step"}, OpKind::kContiguous, [](const Call& call) { return cell_step(call, gru_cell, 3); });
}

}  // namespace npu::compiler
