// One step of an LSTM or a GRU, after its two products.
#pragma once

#include <vector>

#include "compiler/ir/builder.h"

namespace npu::compiler {

// The hidden state, and then an LSTM's cell state.
using CellState = std::vector<Value>;
// The next state, from the gates that the input and the hidden state give. All are of a compute type.
using Cell = CellState (*)(Value from_input, Value from_hidden, const CellState& state);

// Both read only the state's last part.
CellState lstm_cell(Value from_input, Value from_hidden, const CellState& state);
CellState gru_cell(Value from_input, Value from_hidden, const CellState& state);

}  // namespace npu::compiler
