#include "compiler/ir/regions.h"

namespace npu::compiler {
namespace {

Value one_flag(Value condition) {
  NPU_CHECK(condition.dtype() == DType::kBool && condition.count() == 1, "a condition must be one bool, but is ",
            name_of(condition.dtype()), to_string(condition.shape()));
  return reshape(condition, {});
}

Value unrolled_steps(const std::vector<Value>& sequences, bool is_reversed, std::vector<Value>& states,
                     const StepFunction& step) {
  const int64_t count = sequences[0].size(0).fixed();
  std::vector<Value> outputs;
  for (int64_t done = 0; done < count; ++done) {
    std::vector<Value> elements;
    elements.reserve(sequences.size());
    for (const Value sequence : sequences) elements.push_back(pick(sequence, 0, is_reversed ? count - 1 - done : done));
    outputs.push_back(unsqueeze(step(states, elements), 0));
  }
  if (is_reversed) std::ranges::reverse(outputs);
  return concatenate(outputs, 0);
}

Value element_at(Value sequence, Value place) {
  Dims order = identity_view(sequence.rank()).sources;
  std::ranges::rotate(order, order.begin() + 1);
  return gather(permute(sequence, order), {place}, false);
}

}  // namespace

RegionBuilder::RegionBuilder(Value condition)
    : open_(emit(condition.graph(), op::Open{condition.graph().size()}, DType::kBool, {}, {one_flag(condition)})) {}

Value RegionBuilder::variable(Value first) {
  if (first.count() == 0) return variables_.emplace_back(first);
  return variables_.emplace_back(
      emit(first.graph(), op::Enter{stored_count_++}, first.dtype(), first.shape(), {first, open_}));
}

Value RegionBuilder::enter(Value outer) const {
  if (outer.node().is<op::Constant>() || outer.count() == 0) return outer;
  return emit(outer.graph(), op::Enter{}, outer.dtype(), outer.shape(), {outer, open_});
}

std::vector<Value> RegionBuilder::close_loop(Value again, const std::vector<Value>& next, Size trips) const {
  return close({true, trips}, again, next);
}

std::vector<Value> RegionBuilder::close_branch(const std::vector<Value>& next) const {
  return close({}, constant(open_.graph(), false, DType::kBool), next);
}

std::vector<Value> RegionBuilder::close(op::Close settings, Value again, const std::vector<Value>& next) const {
  NPU_CHECK(next.size() == variables_.size(), "expected ", variables_.size(), " results, but got ", next.size());
  std::vector<Value> inputs{open_, one_flag(again)};
  for (size_t index = 0; index < next.size(); ++index) {
    const Value before = variables_[index];
    NPU_CHECK(next[index].dtype() == before.dtype() && next[index].shape() == before.shape(),
              "the passes of a loop, and the arms of a branch, must give the same types and shapes, but one gives ",
              name_of(before.dtype()), to_string(before.shape()), " and another ", name_of(next[index].dtype()),
              to_string(next[index].shape()));
    if (before.count() > 0) inputs.insert(inputs.end(), {before, next[index]});
  }
  const Value closed = emit(open_.graph(), settings, DType::kBool, {}, inputs);
  std::vector<Value> last = variables_;
  for (Value& value : last) {
    if (value.count() == 0) continue;
    const op::Leave leave{value.node().as<op::Enter>()->variable};
    value = emit(value.graph(), leave, value.dtype(), value.shape(), {closed});
  }
  return last;
}

Value with_row(Value rows, Value place, Value row) {
  op::Scatter places{.walked = identity_view(rows.rank()).sources, .indexed = {0}};
  places.walked.erase(places.walked.begin());
  return rows.count() == 0 ? rows : scatter(rows, row, {place}, places);
}

Value walk_steps(const std::vector<Value>& sequences, bool is_reversed, std::vector<Value>& states,
                 const StepFunction& step) {
  const Size count = sequences[0].size(0);
  NPU_CHECK(count > 0, "the sequence is empty");
  if (count.is_fixed() && count <= kMaxUnrolledSteps) return unrolled_steps(sequences, is_reversed, states, step);

  Graph& graph = sequences[0].graph();
  RegionBuilder loop(constant(graph, true, DType::kBool));
  const Value done = loop.variable(constant(graph, 0, DType::kI64));
  for (Value& state : states) state = loop.variable(state);
  const Value place = is_reversed ? (count - 1) - done : done;
  std::vector<Value> elements;
  elements.reserve(sequences.size());
  for (const Value sequence : sequences) elements.push_back(element_at(sequence, place));
  const Value output = step(states, elements);
  Shape shape = output.shape();
  shape.insert(shape.begin(), count);
  const Value outputs = with_row(loop.variable(constant(graph, 0, output.dtype(), shape)), place, output);

  std::vector<Value> next{done + 1.0};
  next.insert(next.end(), states.begin(), states.end());
  next.push_back(outputs);
  const std::vector<Value> last =
      loop.close_loop(map(VectorOp::kLt, {next[0], constant_like(done, count)}), next, count);
  states.assign(last.begin() + 1, last.end() - 1);
  return last.back();
}

}  // namespace npu::compiler
