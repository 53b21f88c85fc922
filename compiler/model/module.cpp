#include "compiler/model/module.h"

#include "compiler/ir/errors.h"
#include "compiler/model/schema.h"
#include "compiler/ops/op_table.h"

namespace npu::model {
namespace {

bool is_free_form(const std::string& op) {
  const auto entry = compiler::op_table().find(op);
  return op.find("dequantize") != std::string::npos ||
         (entry != compiler::op_table().end() && entry->second.kind == compiler::OpKind::kView);
}

}  // namespace

Extent Module::variable(Variable variable) {
  const auto& [name, least, most] = variable.range;
  NPU_CHECK(0 <= least && least <= variable.example && variable.example <= most, "the example of ", name, ", ",
            variable.example, ", is not from ", least, " to ", most);
  variables_.push_back(std::move(variable));
  return {std::ssize(variables_) - 1, 1, 0};
}

SourceId Module::set_source(Source source) {
  sources_.push_back(std::move(source));
  return current_source_ = static_cast<SourceId>(sources_.size() - 1);
}

void Module::resume_source(SourceId source) {
  NPU_CHECK(source >= 0 && source < std::ssize(sources_), "the module has no source ", source);
  current_source_ = source;
}

Ref Module::input(Input input) {
  check(input.sizes);
  if (input.like) check(*input.like);
  if (input.strides) {
    check(*input.strides);
    NPU_CHECK(input.strides->size() == input.sizes.size(), input.name, " needs a stride for each of its sizes");
  }
  const std::string name = input.name;
  return add(std::move(input), name, "");
}

Ref Module::stored(std::shared_ptr<const Stored> tensor) {
  NPU_CHECK(tensor && tensor_bytes(tensor->type.dtype, tensor->type.sizes), tensor ? tensor->name : "a stored tensor",
            " has a shape that the device cannot hold");
  const std::string name = tensor->name;
  return add(std::move(tensor), name, "");
}

Ref Module::call(std::string op, Operand::List operands, const NamedOperands& named) {
  complete_operands(op, operands, named);
  for (const Operand& operand : operands) check(operand);
  const Source source{.name = op + '_' + std::to_string(statements_.size()), .op = op};
  return add(Call{std::move(op), std::move(operands)}, source.name, source.op);
}

Ref Module::read_size(Ref count, Operand most, Dimension range) {
  const auto earlier = std::ranges::count(variables_, true, &Variable::is_read);
  NPU_SUPPORTS(earlier < kMaxReads, "the program has over ", kMaxReads, " sizes that depend on the data");
  NPU_CHECK(0 <= range.least && range.least <= range.most, "the size ", range.name, " has an impossible range");
  // Each is under the one before, as a choice from an earlier choice is.
  const int64_t example = std::clamp<int64_t>(32 - earlier % 16, range.least, range.most);
  const Extent size = variable({.range = std::move(range), .example = example, .is_read = true});
  return call(std::string(kReadSize), {size, count, std::move(most)});
}

void Module::expect(Ref result, TensorType type) {
  check(result);
  auto* call = std::get_if<Call>(&statements_[result.statement].what);
  NPU_CHECK(call != nullptr, "only the result of a call has a type to expect");
  call->expected.emplace_back(result.result, std::move(type));
}

void Module::output(std::string name, Operand value, Dims order) {
  check(value);
  outputs_.push_back({std::move(name), std::move(value), std::move(order)});
}

void Module::update(Ref place, Ref value) {
  check(place);
  check(value);
  const Stored* state = stored_at(place);
  const auto* input = std::get_if<Input>(&statements_[place.statement].what);
  NPU_CHECK(input != nullptr || (state != nullptr && state->is_state), "only an input or a state can be updated");
  const std::string& name = input != nullptr ? input->name : state->name;
  NPU_CHECK(std::ranges::count(outputs_, place, &Output::place) == 0, name, " is updated twice");
  outputs_.push_back({name, value, {}, place});
}

void Module::set_facts(Operand::List facts) {
  for (const Operand& fact : facts) check(fact);
  facts_ = std::move(facts);
}

Dims Module::example() const {
  Dims values;
  for (const Variable& variable : variables_) values.push_back(variable.example);
  return values;
}

Operand::List Module::facts() const {
  if (facts_) return *facts_;
  Operand::List facts;
  for (int64_t index = 0; index < std::ssize(variables_); ++index) facts.emplace_back(Extent{index, 1, 0});
  return facts;
}

const Stored* Module::stored_at(Ref ref) const {
  const auto* stored = std::get_if<std::shared_ptr<const Stored>>(&statements_.at(ref.statement).what);
  return stored != nullptr ? stored->get() : nullptr;
}

Ref Module::add(decltype(Statement::what) what, const std::string& name, const std::string& op) {
  if (current_source_ < 0) sources_.push_back({.name = name, .op = op});
  const auto* input = std::get_if<Input>(&what);
  const auto* stored = std::get_if<std::shared_ptr<const Stored>>(&what);
  bool is_of_weights =
      input != nullptr ? input->kind == Input::Kind::kStatic : stored == nullptr || !(*stored)->is_state;
  if (const auto* call = std::get_if<Call>(&what)) {
    for (const Operand& operand : call->operands)
      for_each_ref(operand, [&](Ref ref) { is_of_weights &= is_weight(ref); });
    is_of_weights = is_of_weights && is_free_form(call->op);
  }
  is_weight_.push_back(is_of_weights);
  statements_.push_back(
      {std::move(what), current_source_ < 0 ? static_cast<SourceId>(sources_.size() - 1) : current_source_});
  return {static_cast<int>(statements_.size() - 1)};
}

void Module::check(const Operand& operand, int depth) const {
  if (const auto* ref = operand.as<Ref>()) {
    NPU_CHECK(ref->statement >= 0 && ref->statement < std::ssize(statements_) && ref->result >= 0,
              "an operand is not a value of this module");
  } else if (const auto* extent = operand.as<Extent>()) {
    NPU_CHECK(extent->dimension >= -1 && extent->dimension < std::ssize(variables_),
              "an operand is not a variable of this module");
  } else if (const auto* list = operand.as<Operand::List>()) {
    NPU_SUPPORTS(depth == 0, "an operand is a list of lists");
    for (const Operand& element : *list) check(element, depth + 1);
  }
}

}  // namespace npu::model
