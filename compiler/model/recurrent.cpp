// Stacks of LSTM and GRU layers, for inference.
#include "compiler/ir/regions.h"
#include "compiler/model/composites.h"
#include "compiler/ops/formulas.h"
#include "compiler/ops/nn/recurrent_cells.h"

namespace npu::model {
namespace {

using compiler::Cell, compiler::CellState, compiler::Shape, compiler::Size, compiler::Value;

// One direction of one layer.
struct Direction {
  Cell cell;
  int64_t gate_count;
  std::span<const Value> weights;  // For the input and the hidden state, then their biases, then a projection.
  bool has_biases;
  bool is_reversed;
};

// From [steps, batch, features] to the hidden state of each step. `state` becomes the last one.
Value run_direction(const compiler::Call& call, const Direction& direction, Value input, CellState& state) {
  const auto& [cell, gate_count, weights, has_biases, is_reversed] = direction;
  const auto affine = [&](Value x, size_t index) {
    const Value gates = linear(call, x, weights[index], has_biases ? std::optional(weights[index + 2]) : std::nullopt);
    NPU_CHECK(gates.size(gates.rank() - 1) == state.back().size(1) * gate_count, "a weight of shape ",
              to_string(weights[index].shape()), " does not fit a state of shape ", to_string(state.back().shape()));
    return widen(gates);
  };
  return walk_steps({affine(input, 0)}, is_reversed, state, [&](CellState& now, const std::vector<Value>& from_input) {
    const Value from_hidden = affine(now[0], 1);
    for (Value& part : now) part = widen(part);
    now = cell(from_input[0], from_hidden, now);
    for (Value& part : now) part = convert(part, input.dtype());
    if (weights.size() % 2 == 1) now[0] = linear(call, now[0], weights.back(), std::nullopt);
    return now[0];
  });
}

// The arguments are the input, the first states, the weights, has_biases, num_layers, dropout, train, bidirectional and
// batch_first.
compiler::Results run_stack(const compiler::Call& call, Cell cell, int64_t gate_count,
                            const std::vector<Value>& first) {
  Value sequence = require_float(call.tensor(0));
  const std::vector<Value> weights = call.tensors(2);
  const int64_t layers = call.integer(4);
  const int64_t directions = call.flag(7) ? 2 : 1;
  NPU_SUPPORTS(!call.flag(6) || call.number(5) == 0, "it has dropout");
  NPU_CHECK(sequence.rank() == 3, "expected a 3-D input, but got the shape ", to_string(sequence.shape()));
  if (call.flag(8)) sequence = transpose(sequence, 0, 1);
  for (const Value state : first) {
    NPU_CHECK(layers > 0 && state.rank() == 3 && state.size(0) == Size(layers) * directions &&
                  state.size(1) == sequence.size(1),
              "a first state of shape ", to_string(state.shape()), " does not fit the layers and the batch");
    require_same_type(state, sequence);
  }
  const size_t each = (call.flag(3) ? 4 : 2) + (first[0].size(2) != first.back().size(2) ? 1 : 0);
  NPU_CHECK(weights.size() == each * layers * directions, "expected ", each * layers * directions, " weights, but got ",
            weights.size());

  std::vector<std::vector<Value>> last(first.size());
  for (int64_t layer = 0; layer < layers; ++layer) {
    std::vector<Value> halves;
    for (int64_t index = layer * directions; index < (layer + 1) * directions; ++index) {
      CellState state;
      for (const Value states : first) state.push_back(pick(states, 0, index));
      const Direction direction{cell, gate_count, std::span(weights).subspan(index * each, each), call.flag(3),
                                !halves.empty()};
      halves.push_back(run_direction(call, direction, sequence, state));
      for (size_t part = 0; part < state.size(); ++part) last[part].push_back(unsqueeze(state[part], 0));
    }
    sequence = concatenate(halves, 2);
  }
  compiler::Results results(call.flag(8) ? transpose(sequence, 0, 1) : sequence);
  for (const std::vector<Value>& states : last) results.push_back(concatenate(states, 0));
  return results;
}

}  // namespace

compiler::Results lstm(const compiler::Call& call) {
  NPU_CHECK(call.tensors(1).size() == 2, "an LSTM has two first states");
  return run_stack(call, compiler::lstm_cell, 4, call.tensors(1));
}

compiler::Results gru(const compiler::Call& call) { return run_stack(call, compiler::gru_cell, 3, {call.tensor(1)}); }

}  // namespace npu::model
