#include "compiler/model/evaluator.h"

#include "compiler/model/composites.h"
#include "compiler/model/control_flow.h"
#include "compiler/model/device_numbers.h"
#include "compiler/model/schema.h"

namespace npu::model {
namespace {

using compiler::Attribute, compiler::Size, compiler::TensorArgument, compiler::Value;

const compiler::OpEntry* find_entry(std::string_view op) {
  for (const compiler::OpTable* table : {&compiler::op_table(), &composite_table()}) {
    if (const auto found = table->find(op); found != table->end()) return &found->second;
  }
  return nullptr;
}

bool is_late(const Item& item) { return std::holds_alternative<LateFloat>(item); }

Attribute known_now(const Item& item) {
  return is_late(item) ? Attribute(std::get<LateFloat>(item).fixed()) : std::get<Attribute>(item);
}

template <class Code>
bool all_between(std::span<const std::byte> codes, int64_t least, int64_t most) {
  return std::ranges::all_of(codes, [&](std::byte byte) {
    const auto code = static_cast<Code>(byte);
    return least <= code && code <= most;
  });
}

}  // namespace

bool has_op(std::string_view op) { return is_arithmetic(op) || is_control_edge(op) || find_entry(op) != nullptr; }

Attribute known_at_launch(const Item& item) {
  return is_late(item) ? Attribute(TensorArgument{std::get<LateFloat>(item).value, true}) : std::get<Attribute>(item);
}

const Value* tensor_in(const Item& item) {
  const auto* tensor = std::get_if<TensorArgument>(std::get_if<Attribute>(&item));
  return tensor != nullptr ? &tensor->value : nullptr;
}

Evaluator::Evaluator(const Module& module, compiler::Graph& graph, Lookup lookup)
    : module_(module), graph_(graph), lookup_(std::move(lookup)) {}

Item Evaluator::item(const Operand& operand) {
  return std::visit(
      [&]<class Kind>(const Kind& given) -> Item {
        if constexpr (std::is_same_v<Kind, Ref> || std::is_same_v<Kind, Extent>) {
          return lookup_(operand);
        } else if constexpr (std::is_same_v<Kind, Operand::List>) {
          return list(given);
        } else if constexpr (std::is_same_v<Kind, int64_t>) {
          return Attribute(Size(given));
        } else {
          return Attribute(std::in_place_type<Kind>, given);
        }
      },
      operand.value);
}

Attribute Evaluator::list(const Operand::List& operands) {
  compiler::Shape integers;
  std::vector<Attribute> numbers;
  std::vector<std::optional<Value>> tensors;
  for (const Operand& operand : operands) {
    const Attribute element = known_now(item(operand));
    if (const auto* flag = std::get_if<bool>(&element)) integers.emplace_back(*flag ? 1 : 0);
    if (const auto* size = std::get_if<Size>(&element)) integers.push_back(*size);
    if (std::holds_alternative<Size>(element) || std::holds_alternative<double>(element)) numbers.push_back(element);
    if (std::holds_alternative<std::monostate>(element)) tensors.emplace_back();
    if (const auto* tensor = std::get_if<TensorArgument>(&element)) tensors.emplace_back(tensor->value);
  }
  if (integers.size() == operands.size()) return integers;
  if (tensors.size() == operands.size()) return tensors;
  NPU_SUPPORTS(numbers.size() == operands.size(), "a list mixes kinds of element");
  const compiler::Call reader{graph_, std::move(numbers)};
  std::vector<double> floats(operands.size());
  for (size_t index = 0; index < operands.size(); ++index) floats[index] = reader.number(index);
  return floats;
}

compiler::Shape Evaluator::sizes(const Operand::List& operands) {
  Attribute elements = list(operands);
  NPU_CHECK(std::holds_alternative<compiler::Shape>(elements), "a size is not an integer");
  return std::get<compiler::Shape>(std::move(elements));
}

std::vector<Value> Evaluator::lower(const std::string& op, std::vector<Attribute> arguments) {
  const compiler::OpEntry* entry = find_entry(op);
  NPU_SUPPORTS(entry != nullptr, "the compiler has no lowering for it");
  const compiler::Call call{graph_, std::move(arguments), module_.default_float(), std::nullopt, effects_};
  std::vector<Value> results = entry->lower(call);
  NPU_SUPPORTS(call.effects.updates.empty(), "it changes an argument");
  effects_ = call.effects;
  return results;
}

// Stored codes that keep to their stated bounds may be held in 4 bits.
bool Evaluator::are_codes_in_bounds(const Call& call) const {
  if (!call.op.starts_with("quantized_decomposed::dequantize")) return false;
  const auto* ref = call.operands[0].as<Ref>();
  const Stored* codes = ref != nullptr ? module_.stored_at(*ref) : nullptr;
  const auto* least = call.operands[operand_position(call.op, "quant_min")].as<int64_t>();
  const auto* most = call.operands[operand_position(call.op, "quant_max")].as<int64_t>();
  if (codes == nullptr || codes->is_state || !codes->content || !compiler::is_byte(codes->type.dtype)) return false;
  if (least == nullptr || most == nullptr || Size(*most) - *least >= 16) return false;
  const Bytes content = codes->content();
  return (codes->type.dtype == DType::kI8 ? all_between<int8_t> : all_between<uint8_t>)(content.view, *least, *most);
}

std::optional<Value> Evaluator::position() const {
  if (!has_generator_) return std::nullopt;
  return effects_.random_inputs[1] + effects_.random_words;
}

void Evaluator::set_position(Value position) {
  effects_.random_inputs[1] = position;
  effects_.random_words = 0;
}

std::optional<std::vector<Item>> Evaluator::evaluate_own(const Call& call, const std::vector<Item>& operands) {
  const auto tensor = [](Value value) { return std::vector<Item>{Attribute(TensorArgument{value})}; };
  if (call.op == kReadSize) return std::vector{operands.at(0)};
  if (call.op == kSeed) {
    const Value* state = operands.size() == 1 ? tensor_in(operands[0]) : nullptr;
    NPU_CHECK(state != nullptr && state->dtype() == DType::kI64 && state->shape() == compiler::Shape{2} &&
                  effects_.random_inputs.empty(),
              "a generator is two int64, and comes before any draw");
    effects_.random_inputs = {pick(*state, 0, 0), pick(*state, 0, 1)};
    has_generator_ = true;
    return std::vector<Item>();
  }
  if (call.op == kGenerator) {
    NPU_CHECK(has_generator_, "the module has no generator");
    const Value state = compiler::concatenate({unsqueeze(effects_.random_inputs[0], 0), unsqueeze(*position(), 0)}, 0);
    set_position(*position());
    return tensor(state);
  }
  if (!is_arithmetic(call.op)) return std::nullopt;
  if (!needs_the_device(call.op, operands)) return std::vector{calculate(graph_, call.op, operands)};
  if (call.op != "_assert_scalar") return std::vector{calculate_on_device(graph_, call.op, operands)};
  return tensor(lower("_assert_async.msg", {known_now(operands.at(0)), known_now(operands.at(1))})[0]);
}

std::vector<Item> Evaluator::evaluate(const Call& call) {
  std::vector<Item> operands;
  operands.reserve(call.operands.size());
  for (const Operand& operand : call.operands) operands.push_back(item(operand));
  if (std::optional<std::vector<Item>> results = evaluate_own(call, operands)) return *std::move(results);
  if (are_codes_in_bounds(call)) operands.emplace_back(Attribute(true));

  const auto lower_with = [&](Attribute (*resolve)(const Item&)) {
    std::vector<Attribute> arguments;
    std::ranges::transform(operands, std::back_inserter(arguments), resolve);
    std::vector<Item> results;
    for (const Value result : lower(call.op, std::move(arguments))) {
      results.emplace_back(result.id() == compiler::Call::kOmitted ? Attribute() : Attribute(TensorArgument{result}));
    }
    return results;
  };
  if (std::ranges::none_of(operands, is_late)) return lower_with(known_now);
  try {
    return lower_with(known_at_launch);
  } catch (const compiler::Unsupported&) {  // The lowering needs the number now.
    return lower_with(known_now);
  } catch (const compiler::InvalidArgument&) {
    return lower_with(known_now);
  }
}

}  // namespace npu::model
