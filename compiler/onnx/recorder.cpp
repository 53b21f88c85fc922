#include "compiler/onnx/recorder.h"

#include "compiler/model/control_flow.h"

namespace npu::onnx {

Recorder::Recorder(StoredCache* cache)
    : cache_(cache != nullptr ? *cache : own_cache_),
      evaluator_(module_, graph_, [this](const Operand& operand) { return item(operand); }) {}

Extent Recorder::variable(const model::Variable& variable) {
  const Extent extent = module_.variable(variable);
  variables_.push_back(sizes_.variable(extent.dimension, variable.example, std::min<int64_t>(variable.example, 2)));
  return extent;
}

Ref Recorder::input(model::Input input) {
  add_source(input.dtype, evaluator_.sizes(input.sizes), varies(input.sizes));
  return module_.input(std::move(input));
}

Ref Recorder::stored(const std::string& key, model::Stored tensor) {
  if (const auto found = stored_.find(key); found != stored_.end()) return found->second;
  NPU_CHECK(tensor_bytes(tensor.type.dtype, tensor.type.sizes), tensor.name,
            " has a shape that the device cannot hold");
  add_source(tensor.type.dtype, compiler::shape_of(tensor.type.sizes), false);
  std::shared_ptr<const model::Stored>& shared = cache_[key];
  if (!shared) shared = std::make_shared<const model::Stored>(std::move(tensor));
  return stored_[key] = module_.stored(shared);
}

Ref Recorder::call(std::string op, Operand::List operands) {
  const bool does_vary = varies(operands);
  const Ref ref = module_.call(std::move(op), std::move(operands));
  statements_.push_back({{}, does_vary});
  const model::Call& recorded = *module_.call_at(ref);
  statements_.back().results =
      model::is_control_edge(recorded.op) ? types_of_edge(recorded, graph_, evaluator_) : evaluator_.evaluate(recorded);
  return ref;
}

Ref Recorder::read_size(Ref count, Operand most, Dimension range) {
  const Ref ref = module_.read_size(count, std::move(most), std::move(range));
  const int64_t example = module_.variables().back().example;
  variables_.push_back(sizes_.variable(std::ssize(variables_), example, std::min<int64_t>(example, 2)));
  statements_.push_back({{compiler::Attribute(variables_.back())}, true});
  return ref;
}

model::Item Recorder::item(const Operand& operand) const {
  if (const auto* extent = operand.as<Extent>()) return compiler::Attribute(variables_[extent->dimension]);
  const auto [statement, result] = *operand.as<Ref>();
  return statements_[statement].results.at(result);
}

bool Recorder::varies(const Operand::List& operands) const {
  return std::ranges::any_of(operands, [&](const Operand& operand) {
    if (const auto* list = operand.as<Operand::List>()) return varies(*list);
    return operand.as<Extent>() != nullptr || (operand.as<Ref>() != nullptr && varies(*operand.as<Ref>()));
  });
}

void Recorder::add_source(DType dtype, const compiler::Shape& shape, bool varies) {
  const compiler::Value value = add_input(graph_, dtype, shape, compiler::contiguous_strides(shape));
  statements_.push_back({{compiler::Attribute(compiler::TensorArgument{value})}, varies});
}

}  // namespace npu::onnx
