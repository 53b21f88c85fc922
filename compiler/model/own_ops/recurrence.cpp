#include "compiler/ir/regions.h"
#include "compiler/model/composites.h"
#include "compiler/model/own_ops/own_ops.h"
#include "compiler/ops/axes.h"
#include "compiler/ops/families.h"
#include "compiler/ops/formulas.h"

namespace npu::compiler {
namespace {

// The hidden state, and then an LSTM's cell state.
using States = std::vector<Value>;

class Recurrence {
 public:
  explicit Recurrence(const Call& call) : call_(call), cell_(call.text(1)), activations_(call.text(12)) {
    const Value hidden = call.tensor(3);
    const int64_t gates = cell_ == "lstm" ? 4 : cell_ == "rnn" ? 1 : 3;
    NPU_CHECK(call.tensor(0).rank() == 3 && hidden.rank() == 2 && hidden.size(0) == hidden.size(1) * gates &&
                  call.tensor(2).rank() == 2 && call.tensor(2).size(0) == hidden.size(0),
              "the weights ", to_string(call.tensor(2).shape()), " and ", to_string(hidden.shape()),
              " do not fit the input ", to_string(call.tensor(0).shape()));
    NPU_CHECK(std::ssize(activations_) == std::max<int64_t>(gates - 1, 1),
              "the cell has another number of activations");
    width_ = hidden.size(1);
  }

  Results run() const {
    const Value input = require_float(call_.tensor(0));
    const Value from_inputs = model::linear(call_, widen(input), widen(call_.tensor(2)), wide(4));
    States states;
    for (size_t index = 6; index < (cell_ == "lstm" ? 8 : 7); ++index) {
      const Shape shape{input.size(1), width_};
      states.push_back(broadcast(wide(index).value_or(zeros(call_.graph, from_inputs.dtype(), {})), shape));
    }
    const auto is_running = [&](auto step) { return less(step, reshape(widen(call_.tensor(9)), {input.size(1), 1})); };
    const auto take_step = [&](States& now, const std::vector<Value>& elements) {
      const States next = advance(elements[0], now);
      for (size_t part = 0; part < next.size(); ++part) {
        now[part] = call_.has(9) ? select(is_running(elements[1]), next[part], now[part]) : next[part];
      }
      return call_.has(9) ? zero_unless(is_running(elements[1]), next[0]) : next[0];
    };
    const Value outputs =
        walk_steps({from_inputs, iota(call_.graph, input.size(0))}, call_.flag(10), states, take_step);
    Results results(convert(outputs, input.dtype()));
    for (const Value state : states)
      results.push_back(convert(call_.has(9) ? zero_unless(is_running(0.0), state) : state, input.dtype()));
    return results;
  }

 private:
  std::optional<Value> wide(size_t index) const {
    return call_.has(index) ? std::optional(widen(call_.tensor(index))) : std::nullopt;
  }
  Value gates(Value all, int64_t axis, int64_t first, int64_t count = 1) const {
    return slice(all, axis, width_ * first, width_ * count);
  }

  Value activated(size_t function, Value x, bool clips = true) const {
    if (clips && call_.has(11)) x = clamped(x, -call_.number(11), call_.number(11));
    return activations_[function] == 'r' ? maximum(x, 0) : map(activations_[function] == 's' ? kSigmoid : kTanh, {x});
  }

  Value from_hidden(Value hidden, int64_t first, int64_t count) const {
    const std::optional<Value> bias = wide(5);
    return model::linear(call_, hidden, gates(*wide(3), 0, first, count),
                         bias ? std::optional(gates(*bias, 0, first, count)) : bias);
  }

  States advance(Value from_input, const States& states) const {
    if (cell_ == "rnn") return {activated(0, from_input + from_hidden(states[0], 0, 1))};
    if (cell_ == "lstm") return advance_lstm(from_input + from_hidden(states[0], 0, 4), states[1]);
    const bool resets_last = cell_ != "gru";
    const Value recurrent = from_hidden(states[0], 0, resets_last ? 3 : 2);
    const auto gate = [&](int64_t index) {
      return activated(0, gates(from_input, 1, index) + gates(recurrent, 1, index));
    };
    const Value kept = resets_last ? gate(1) * gates(recurrent, 1, 2) : from_hidden(gate(1) * states[0], 2, 1);
    const Value candidate = activated(1, gates(from_input, 1, 2) + kept);
    return {candidate + gate(0) * (states[0] - candidate)};
  }

  States advance_lstm(Value sums, Value before) const {
    const auto gate = [&](int64_t index, Value cell) {
      const Value sum = gates(sums, 1, index);
      return activated(0, call_.has(8) ? sum + gates(*wide(8), 0, index) * cell : sum);
    };
    const Value cell = gate(2, before) * before + gate(0, before) * activated(1, gates(sums, 1, 3));
    return {gate(1, cell) * activated(2, cell, false), cell};
  }

  const Call& call_;
  std::string cell_;
  std::string activations_;
  Size width_;
};

}  // namespace
}  // namespace npu::compiler

void npu::model::add_recurrence(compiler::OpTable& table) {
  define(table, {"npu::recurrence"}, compiler::OpKind::kCompiledOnly,
         [](const compiler::Call& call) { return compiler::Recurrence(call).run(); });
}
