#include "compiler/model/replay.h"

#include <numeric>

#include "compiler/guarding.h"

namespace npu::model {
namespace {

using compiler::Attribute, compiler::Shape, compiler::Size, compiler::TensorArgument, compiler::Value;
using InputKind = compiler::op::Input::Kind;

InputKind kind_in_graph(Input::Kind kind) {
  if (kind == Input::Kind::kVariable) return InputKind::kVariable;
  return kind == Input::Kind::kStatic ? InputKind::kStatic : InputKind::kImmediate;
}

bool checks_values(const Statement& statement) {
  const auto* call = std::get_if<Call>(&statement.what);
  return call != nullptr && call->op.starts_with("_assert");
}

}  // namespace

Replay::Replay(const Module& module, Dims point)
    : module_(module),
      point_(std::move(point)),
      evaluator_(module, graph_, [this](const Operand& operand) { return look_up(operand); }),
      control_flow_(module, graph_, evaluator_) {
  const Operand::List facts = module.facts();
  declare_variables(facts);
  std::vector<int> counts(module.sources().size());
  for (const Statement& statement : module.statements()) {
    graph_.origin = statement.source;
    try {
      results_.push_back(run(statement));
    } catch (const BrokenCondition&) {
      throw;
    } catch (const compiler::InvalidArgument& error) {
      compiler::fail<compiler::InvalidArgument>(module.sources()[statement.source].text(), ": ", error.what());
    } catch (const compiler::Unsupported& error) {
      compiler::fail<compiler::Unsupported>(module.sources()[statement.source].text(), ": ", error.what());
    }
    for (const Item& result : results_.back()) {
      const Value* tensor = tensor_in(result);
      const int index = counts[statement.source]++;
      if (tensor != nullptr) declare_value(*tensor, statement.source, index);
      if (tensor != nullptr && checks_values(statement)) control_flow_.keep(*tensor);
    }
    control_flow_.note_statement();
  }
  for (const Output& output : module.outputs()) finish(output);
  // Being an output keeps a check alive.
  for (const Value check : control_flow_.finish()) add_output(check, contiguous_strides(check.shape()));
  facts_ = evaluator_.sizes(facts);
}

void Replay::declare_variables(const Operand::List& facts) {
  const std::vector<Variable>& variables = module_.variables();
  NPU_CHECK(point_.size() == variables.size(), "the module has ", variables.size(), " variables, but got ",
            point_.size(), " values");
  Dims places(variables.size(), -1);
  for (int64_t place = std::ssize(facts); place-- > 0;) {
    const auto* extent = facts[place].as<Extent>();
    if (extent != nullptr && extent->dimension >= 0 && extent->scale == 1 && extent->offset == 0) {
      places[extent->dimension] = place;
    }
  }
  for (size_t index = 0; index < variables.size(); ++index) {
    const auto& [range, example, varies_from, is_read] = variables[index];
    const int64_t value = point_[index];
    NPU_CHECK(places[index] >= 0, "no fact gives the value of ", range.name);
    NPU_CHECK(range.least <= value && value <= range.most, range.name, " is from ", range.least, " to ", range.most,
              ", and cannot be ", value);
    variables_.push_back(value < varies_from ? Size(value) : sizes_.variable(places[index], value, varies_from));
  }
}

Item Replay::look_up(const Operand& operand) const {
  if (const auto* extent = operand.as<Extent>()) {
    return Attribute((extent->dimension < 0 ? Size() : variables_[extent->dimension] * extent->scale) + extent->offset);
  }
  const auto [statement, result] = *operand.as<Ref>();
  const std::vector<Item>& results = results_[statement];
  NPU_CHECK(result < std::ssize(results), "it uses result ", result, " of a call that has ", results.size());
  return control_flow_.brought_in(results[result], statement);
}

std::vector<Item> Replay::run(const Statement& statement) {
  if (const auto* call = std::get_if<Call>(&statement.what)) {
    std::optional<std::vector<Item>> results = control_flow_.visit(*call);
    return results ? *std::move(results) : evaluator_.evaluate(*call);
  }
  if (const auto* input = std::get_if<Input>(&statement.what); input != nullptr && input->like) {
    const Item item = look_up(*input->like);
    const Value* model = tensor_in(item);
    NPU_CHECK(model != nullptr, "it is not a tensor");
    const Shape shape = model->shape();
    return {Attribute(TensorArgument{add_input(graph_, model->dtype(), shape, contiguous_strides(shape))})};
  }
  if (const auto* input = std::get_if<Input>(&statement.what)) {
    const Shape shape = evaluator_.sizes(input->sizes);
    const Shape strides = input->strides ? evaluator_.sizes(*input->strides) : contiguous_strides(shape);
    NPU_CHECK(std::ranges::all_of(examples(shape), [](int64_t size) { return size >= 0; }), "a size is negative");
    const Value value = add_input(graph_, input->dtype, shape, strides, kind_in_graph(input->kind));
    return {Attribute(TensorArgument{value, input->kind == Input::Kind::kNumber})};
  }
  const Stored& stored = *std::get<std::shared_ptr<const Stored>>(statement.what);
  const Shape shape = compiler::shape_of(stored.type.sizes);
  const InputKind kind = stored.is_state ? InputKind::kVariable : InputKind::kStatic;
  return {Attribute(TensorArgument{add_input(graph_, stored.type.dtype, shape, contiguous_strides(shape), kind)})};
}

void Replay::finish(const Output& output) {
  if (const auto* ref = output.value.as<Ref>()) graph_.origin = module_.statements()[ref->statement].source;
  const Item item = evaluator_.item(output.value);
  const Size* integer = std::get_if<Size>(std::get_if<Attribute>(&item));
  NPU_CHECK(integer != nullptr || tensor_in(item) != nullptr, output.name, " is not a tensor or an integer");
  const Value value = integer != nullptr ? constant(graph_, *integer, DType::kI64) : *tensor_in(item);
  if (output.place) {
    const Value place = *tensor_in(look_up(*output.place));
    const auto input = *place.node().as<compiler::op::Input>();
    const Value copy = evaluator_.lower("copy", {TensorArgument{place}, TensorArgument{value}})[0];
    add_output(copy, input.strides, input.index);
    return;
  }
  Dims axes(value.rank());
  std::iota(axes.begin(), axes.end(), 0);
  NPU_CHECK(output.order.empty() || std::ranges::is_permutation(output.order, axes), "the order of ", output.name,
            " does not name each of its ", value.rank(), " axes once");
  add_output(value, dense_strides(value.shape(), output.order.empty() ? axes : output.order));
}

Compiled Replay::compile(const compiler::Options& options) const {
  compiler::Compilation compilation = compiler::compile(graph_, module_.sources(), options);
  if (options.dump) options.dump("guards", describe_guards(sizes_));
  const int64_t arena_bytes = compilation.arena_bytes.example();
  const int64_t live_bytes = compilation.peak_live_bytes;
  return {guarded(std::move(compilation), sizes_, facts_, evaluator_.random_words()), point_, arena_bytes, live_bytes};
}

}  // namespace npu::model
