#include "compiler/model/control_flow.h"

namespace npu::model {
namespace {

using compiler::Attribute, compiler::TensorArgument, compiler::Value;

constexpr std::string_view kLoop = "npu::loop";
constexpr std::string_view kRepeat = "npu::repeat";
constexpr std::string_view kIf = "npu::if";
constexpr std::string_view kElse = "npu::else";
constexpr std::string_view kEnd = "npu::end";

const Operand& edge_operand(const Call& call, size_t index) {
  NPU_CHECK(index < call.operands.size(), call.op, " lacks an operand");
  return call.operands[index];
}

std::vector<Item> results_of(const std::vector<Value>& values) {
  std::vector<Item> items{Attribute()};
  for (const Value value : values) items.emplace_back(Attribute(TensorArgument{value}));
  return items;
}

std::vector<Value> list_in(const Call& call, size_t index, compiler::Graph& graph, Evaluator& evaluator) {
  return compiler::Call{graph, {known_at_launch(evaluator.item(edge_operand(call, index)))}}.tensors(0);
}

Value empty_stack(Value row, compiler::Size count) {
  NPU_CHECK(count >= 0, "a loop cannot make ", count, " passes");
  compiler::Shape shape = row.shape();
  shape.insert(shape.begin(), count);
  return constant(row.graph(), 0, row.dtype(), shape);
}

}  // namespace

bool is_control_edge(std::string_view op) {
  return op == kLoop || op == kRepeat || op == kIf || op == kElse || op == kEnd;
}

std::vector<Item> types_of_edge(const Call& call, compiler::Graph& graph, Evaluator& evaluator) {
  if (call.op == kIf || call.op == kElse) return results_of({});
  std::vector<Value> values = list_in(call, call.op == kRepeat ? 2 : 1, graph, evaluator);
  if (call.op == kRepeat) {
    const compiler::Size most = evaluator.sizes({edge_operand(call, 4)})[0];
    for (const Value row : list_in(call, 3, graph, evaluator)) values.push_back(empty_stack(row, most));
  }
  // What is known of a first value does not hold for later ones.
  for (Value& value : values) value = add_input(graph, value.dtype(), value.shape(), contiguous_strides(value.shape()));
  return results_of(values);
}

std::optional<std::vector<Item>> ControlFlow::visit(const Call& call) {
  const std::vector<Item> nothing{Attribute()};
  if (!frames_.empty() && frames_.back().is_skipped && (skipped_depth_ > 0 || (call.op != kElse && call.op != kEnd))) {
    if (call.op == kLoop || call.op == kIf) ++skipped_depth_;
    if (call.op == kRepeat || call.op == kEnd) --skipped_depth_;
    return std::vector<Item>();
  }
  if (call.op == kLoop) return begin_loop(call);
  if (call.op == kRepeat) return end_loop(call);
  if (call.op == kEnd) return results_of(close_arm(call, kElse));
  if (call.op == kIf) begin_first_arm(call);
  if (call.op == kElse) begin_second_arm(call);
  return is_control_edge(call.op) ? std::optional(nothing) : std::nullopt;
}

Item ControlFlow::brought_in(Item item, int statement) const {
  const int owner = module_.call_at({statement}) != nullptr ? owners_[statement] : -1;
  // Weights stay as they are, so that they are packed and folded as they would be outside.
  auto* tensor = module_.is_weight({statement}) ? nullptr : std::get_if<TensorArgument>(std::get_if<Attribute>(&item));
  for (auto frame = frames_.rbegin(); tensor != nullptr && frame != frames_.rend() && frame->edge != owner; ++frame) {
    if (!frame->region) continue;
    tensor->value = frame->region->enter(tensor->value);
    break;
  }
  return item;
}

void ControlFlow::keep(Value check) {
  const auto frame =
      std::find_if(frames_.rbegin(), frames_.rend(), [](const Frame& each) { return each.region.has_value(); });
  (frame != frames_.rend() ? frame->checks : outer_checks_).push_back(check);
}

const std::vector<Value>& ControlFlow::finish() const {
  NPU_CHECK(frames_.empty(), "a loop or a branch does not end");
  return outer_checks_;
}

ControlFlow::Frame& ControlFlow::begin(std::optional<Value> condition) {
  NPU_SUPPORTS(frames_.size() < kMaxNesting, "loops and branches are nested over ", kMaxNesting, " deep");
  Frame& frame = frames_.emplace_back(Frame{static_cast<int>(owners_.size())});
  frame.condition = condition;
  if (!condition) return frame;
  frame.region.emplace(*condition);
  if (const std::optional<Value> position = evaluator_.position()) {
    evaluator_.set_position(frame.region->variable(*position));
  }
  return frame;
}

Value ControlFlow::condition_of(const Operand& operand) {
  const compiler::Call reader{graph_, {known_at_launch(evaluator_.item(operand))}};
  return convert(reader.tensor(0), DType::kBool);
}

// Before the module's own variables comes the generator's position. After them comes a flag that holds the checks.
ControlFlow::Values ControlFlow::with_hidden_variables(Values values) {
  if (const std::optional<Value> position = evaluator_.position()) values.insert(values.begin(), *position);
  Frame& frame = frames_.back();
  if (frame.checks.empty()) return values;
  values.push_back(frame.region->variable(constant(graph_, true, DType::kBool)));
  for (const Value check : frame.checks)
    values.back() = compiler::map(VectorOp::kAnd, {values.back(), reshape(check, {})});
  return values;
}

std::vector<Item> ControlFlow::begin_loop(const Call& call) {
  Values values = list_in(call, 1, graph_, evaluator_);
  Frame& frame = begin(condition_of(edge_operand(call, 0)));
  for (Value& value : values) value = frame.region->variable(value);
  return results_of(values);
}

std::vector<Item> ControlFlow::end_loop(const Call& call) {
  require_partner(call, kLoop);
  const Value again = condition_of(edge_operand(call, 1));
  const compiler::Size most = evaluator_.sizes({edge_operand(call, 4)})[0];
  const bool* makes_all = edge_operand(call, 5).as<bool>();
  compiler::RegionBuilder& region = *frames_.back().region;
  Values next = list_in(call, 2, graph_, evaluator_);
  const Values rows = list_in(call, 3, graph_, evaluator_);
  const size_t count = next.size();
  if (!rows.empty()) next.push_back(region.variable(constant(graph_, 0, DType::kI64)));
  for (const Value row : rows) next.push_back(with_row(region.variable(empty_stack(row, most)), next[count], row));
  if (!rows.empty()) next[count] = next[count] + 1.0;
  Values last = region.close_loop(again, with_hidden_variables(next), makes_all != nullptr && *makes_all ? most : 0);
  leave(last);
  if (!rows.empty()) last.erase(last.begin() + static_cast<int64_t>(count));
  return results_of(last);
}

void ControlFlow::begin_first_arm(const Call& call) {
  const Item condition = evaluator_.item(edge_operand(call, 0));
  const bool* known = std::get_if<bool>(std::get_if<Attribute>(&condition));
  begin(known != nullptr ? std::nullopt : std::optional(condition_of(call.operands[0]))).is_skipped =
      known != nullptr && !*known;
}

// The results are variables of both arms' regions: the second starts with what the first leaves.
ControlFlow::Values ControlFlow::close_arm(const Call& call, std::string_view partner) {
  require_partner(call, partner);
  Frame& frame = frames_.back();
  Values results = frame.is_skipped ? frame.first_arm : list_in(call, 1, graph_, evaluator_);
  if (frame.region) {
    for (size_t index = 0; partner == kIf && index < results.size(); ++index) {
      frame.first_arm.push_back(constant(graph_, 0, results[index].dtype(), results[index].shape()));
    }
    for (const Value before : frame.first_arm) frame.region->variable(before);
    results = frame.region->close_branch(with_hidden_variables(results));
  }
  leave(results);
  return results;
}

void ControlFlow::begin_second_arm(const Call& call) {
  require_partner(call, kIf);
  const std::optional<Value> condition = frames_.back().condition;
  const bool was_skipped = frames_.back().is_skipped;
  const Values results = close_arm(call, kIf);
  Frame& frame = begin(condition ? std::optional(compiler::map(VectorOp::kNot, {*condition})) : std::nullopt);
  frame.is_skipped = !condition && !was_skipped;
  frame.first_arm = results;
}

void ControlFlow::require_partner(const Call& call, std::string_view partner) const {
  const auto* ref = edge_operand(call, 0).as<Ref>();
  NPU_CHECK(ref != nullptr && !frames_.empty() && frames_.back().edge == ref->statement &&
                module_.call_at(*ref)->op == partner,
            call.op, " does not end the innermost ", partner);
}

void ControlFlow::leave(Values& last) {
  const Frame frame = std::move(frames_.back());
  frames_.pop_back();
  if (!frame.region) return;
  if (evaluator_.position()) {
    evaluator_.set_position(last.front());
    last.erase(last.begin());
  }
  if (frame.checks.empty()) return;
  keep(last.back());
  last.pop_back();
}

}  // namespace npu::model
