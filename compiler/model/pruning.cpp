#include "compiler/model/pruning.h"

#include "compiler/model/control_flow.h"

namespace npu::model {

std::vector<bool> find_live_statements(const Module& module, const std::vector<Ref>& roots) {
  std::vector<bool> is_live(module.statements().size());
  const auto mark = [&](Ref ref) { is_live[ref.statement] = true; };
  std::ranges::for_each(roots, mark);
  for (size_t index = is_live.size(); index-- > 0;) {
    const auto& what = module.statements()[index].what;
    const auto* call = std::get_if<Call>(&what);
    if (std::holds_alternative<Input>(what) ||
        (call != nullptr && (call->op.starts_with("_assert") || call->op == kReadSize || is_control_edge(call->op))))
      is_live[index] = true;
    if (call == nullptr || !is_live[index]) continue;
    for (const Operand& operand : call->operands) for_each_ref(operand, mark);
  }
  return is_live;
}

Module without_dead_statements(const Module& module) {
  std::vector<Ref> roots;
  for (const Output& output : module.outputs()) for_each_ref(output.value, [&](Ref ref) { roots.push_back(ref); });
  const std::vector<bool> is_live = find_live_statements(module, roots);
  Module pruned(module.default_float());
  for (const Variable& variable : module.variables()) pruned.variable(variable);
  for (const Source& source : module.sources()) pruned.set_source(source);
  std::vector<int> places(is_live.size());
  const auto renumber = [&](Ref& ref) { ref.statement = places[ref.statement]; };
  for (size_t index = 0; index < is_live.size(); ++index) {
    if (!is_live[index]) continue;
    auto [what, source] = module.statements()[index];
    pruned.resume_source(source);
    places[index] = static_cast<int>(pruned.statements().size());
    if (auto* input = std::get_if<Input>(&what)) {
      pruned.input(std::move(*input));
    } else if (auto* call = std::get_if<Call>(&what)) {
      for (Operand& operand : call->operands) for_each_ref(operand, renumber);
      pruned.call(std::move(call->op), std::move(call->operands));
    } else {
      pruned.stored(std::get<std::shared_ptr<const Stored>>(what));
    }
  }
  for (Output output : module.outputs()) {
    for_each_ref(output.value, renumber);
    pruned.output(std::move(output.name), std::move(output.value), std::move(output.order));
  }
  return pruned;
}

}  // namespace npu::model
