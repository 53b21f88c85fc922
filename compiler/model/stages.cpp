#include "compiler/model/stages.h"

#include <map>
#include <set>

#include "compiler/model/evaluator.h"

namespace npu::model {
namespace {

// What a stage needs of the module.
struct Needs {
  std::vector<bool> values;  // By statement: whether the stage computes it.
  std::vector<bool> shapes;  // Whether the stage replays it, for that or for its shapes alone.
  std::set<Ref> carried;
};

class Splitter {
 public:
  explicit Splitter(const Module& module) : module_(module) {
    for (int index = 0; index < std::ssize(module.statements()); ++index) {
      if (is_call(index, kReadSize)) reads_.push_back(index);
      stage_of_.push_back(static_cast<int>(reads_.size()));
    }
    carried_count_ = std::ssize(reads_);
    for (int stage = 0; stage <= std::ssize(reads_); ++stage) needs_.push_back(needs_of(stage));
    NPU_SUPPORTS(carried_count_ <= kMaxCarried, "over ", kMaxCarried, " tensors outlive a size that is read");
  }

  std::vector<Stage> stages() const {
    std::vector<Stage> all;
    all.reserve(needs_.size());
    for (int stage = 0; stage < std::ssize(needs_); ++stage) all.push_back(build(stage));
    return all;
  }

 private:
  bool is_call(int index, std::string_view op) const {
    return module_.call_at({index}) != nullptr && module_.call_at({index})->op == op;
  }

  // Numbers and forms of weights are computed again by each stage that uses them.
  bool is_carried(Ref ref, int stage) const {
    const Call* call = module_.call_at(ref);
    return call != nullptr && stage_of_[ref.statement] < stage && !module_.is_weight(ref) && !is_arithmetic(call->op) &&
           call->op != kReadSize && call->op != kGenerator;
  }

  bool gives(const Output& output, int stage) const {
    const auto* ref = output.value.as<Ref>();
    if (ref != nullptr && is_call(ref->statement, kGenerator)) return true;
    return stage == (output.place ? std::ssize(reads_) : ref != nullptr ? stage_of_[ref->statement] : 0);
  }

  // The count and the bound are for the stage before.
  std::span<const Operand> operands_of(const Call& call) const {
    return std::span(call.operands).first(call.op == kReadSize ? 1 : call.operands.size());
  }

  Needs needs_of(int stage) {
    Needs needs{std::vector<bool>(stage_of_.size()), std::vector<bool>(stage_of_.size())};
    const auto need_shape = [&](Ref ref) { needs.shapes[ref.statement] = true; };
    const auto need_value = [&](Ref ref) {
      need_shape(ref);
      if (!is_carried(ref, stage)) return void(needs.values[ref.statement] = true);
      needs.carried.insert(ref);
      if (numbers_.try_emplace(ref, carried_count_).second) ++carried_count_;
    };
    for (const Output& output : module_.outputs()) {
      if (!gives(output, stage)) continue;
      for_each_ref(output.value, need_value);
      if (output.place) need_value(*output.place);
    }
    if (stage < std::ssize(reads_)) {
      for (const Operand& operand : module_.call_at({reads_[stage]})->operands) for_each_ref(operand, need_value);
    }
    for (int index = static_cast<int>(stage_of_.size()); index-- > 0;) {
      const Call* call = module_.call_at({index});
      if (call == nullptr) continue;
      if ((stage_of_[index] == stage && call->op != kReadSize) || call->op == kSeed) {
        needs.values[index] = needs.shapes[index] = true;
      }
      const bool reads_values = needs.values[index] && call->op != "sym_size.int" && call->op != "sym_numel";
      for (const Operand& operand : operands_of(*call)) {
        if (reads_values) for_each_ref(operand, need_value);
        if (needs.shapes[index]) for_each_ref(operand, need_shape);
      }
    }
    return needs;
  }

  void declare_variables(const Needs& needs, int stage, Module& part) const {
    std::vector<bool> is_used(module_.variables().size());
    const auto note = [&](std::span<const Operand> operands) {
      for (const Operand& operand : operands) {
        const auto* list = operand.as<Operand::List>();
        for (const Operand& element : list != nullptr ? std::span(*list) : std::span(&operand, 1)) {
          const auto* extent = element.as<Extent>();
          if (extent != nullptr && extent->dimension >= 0) is_used[extent->dimension] = true;
        }
      }
    };
    for (int index = 0; index < std::ssize(stage_of_); ++index) {
      if (!needs.shapes[index]) continue;
      if (const Call* call = module_.call_at({index})) note(operands_of(*call));
      if (const auto* input = std::get_if<Input>(&module_.statements()[index].what)) note(input->sizes);
    }
    for (const Output& output : module_.outputs()) note({&output.value, gives(output, stage) ? 1U : 0U});
    if (stage < std::ssize(reads_)) note(std::span(module_.call_at({reads_[stage]})->operands).subspan(1));
    for (size_t index = 0; index < is_used.size(); ++index) {
      part.variable(is_used[index] ? module_.variables()[index] : Variable{{"", 0, 0}, 0, 0});
    }
  }

  Stage build(int number) const {
    const Needs& needs = needs_[number];
    Stage stage{Module(module_.default_float())};
    Module& part = stage.module;
    declare_variables(needs, number, part);
    for (const Source& source : module_.sources()) part.set_source(source);
    std::vector<int> places(stage_of_.size());
    std::map<Ref, Ref> arrivals;
    const auto moved = [&](Operand operand, bool for_its_value = true) {
      for_each_ref(operand, [&](Ref& ref) {
        ref = for_its_value && arrivals.contains(ref) ? arrivals.at(ref) : Ref{places[ref.statement], ref.result};
      });
      return operand;
    };
    for (int index = 0, inputs = 0; index < std::ssize(stage_of_); ++index) {
      const auto& [what, source] = module_.statements()[index];
      const auto* input = std::get_if<Input>(&what);
      if (input != nullptr) ++inputs;
      if (!needs.shapes[index]) continue;
      part.resume_source(source);
      places[index] = static_cast<int>(part.statements().size());
      if (input != nullptr) {
        part.input(*input);
        stage.inputs.push_back({Binding::Kind::kInput, inputs - 1});
      } else if (const auto* call = std::get_if<Call>(&what)) {
        Operand::List operands;
        for (const Operand& operand : operands_of(*call)) operands.push_back(moved(operand, needs.values[index]));
        part.call(call->op, std::move(operands));
      } else {
        part.stored(std::get<std::shared_ptr<const Stored>>(what));
      }
      for (auto ref = needs.carried.lower_bound({index}); ref != needs.carried.lower_bound({index + 1}); ++ref) {
        arrivals[*ref] = part.input({.name = "carried", .like = Ref{places[index], ref->result}});
        stage.inputs.push_back({Binding::Kind::kCarried, numbers_.at(*ref)});
      }
    }
    add_outputs(number, stage, moved);
    return stage;
  }

  void add_outputs(int number, Stage& stage, const std::function<Operand(Operand)>& moved) const {
    Module& part = stage.module;
    int64_t outputs = 0;
    for (const auto& output : module_.outputs()) {
      if (!output.place) ++outputs;
      if (!gives(output, number)) continue;
      if (output.place) {
        part.update(*moved(*output.place).as<Ref>(), *moved(output.value).as<Ref>());
      } else {
        part.output(output.name, moved(output.value), output.order);
      }
      stage.outputs.push_back(output.place ? Binding() : Binding{Binding::Kind::kOutput, outputs - 1});
    }
    const auto give = [&](Operand value, Binding binding) {
      part.output("carried", std::move(value));
      stage.outputs.push_back(binding);
    };
    for (const auto& [ref, index] : numbers_) {
      if (stage_of_[ref.statement] == number) give(moved(ref), {Binding::Kind::kCarried, index});
    }
    if (number == std::ssize(reads_)) return;
    const Operand::List& read = module_.call_at({reads_[number]})->operands;
    part.resume_source(module_.statements()[reads_[number]].source);
    give(part.call("sym::trunc", {moved(read[1])}), {Binding::Kind::kCarried, number});
    give(part.call("zeros", {Operand::List{0, moved(read[2])}}), {});
  }

  const Module& module_;
  std::vector<int> reads_;     // Their statements. Each is the first of a stage.
  std::vector<int> stage_of_;  // By statement.
  std::vector<Needs> needs_;
  std::map<Ref, int64_t> numbers_;  // Of the carried tensors.
  int64_t carried_count_ = 0;
};

Stage only_stage(const Module& module) {
  Stage stage{module};
  for (const Statement& statement : module.statements()) {
    if (std::holds_alternative<Input>(statement.what))
      stage.inputs.push_back({Binding::Kind::kInput, std::ssize(stage.inputs)});
  }
  int64_t outputs = 0;
  for (const Output& output : module.outputs()) {
    stage.outputs.push_back(output.place ? Binding() : Binding{Binding::Kind::kOutput, outputs++});
  }
  return stage;
}

}  // namespace

std::vector<Stage> split_into_stages(const Module& module) {
  if (std::ranges::none_of(module.variables(), &Variable::is_read)) return {only_stage(module)};
  return Splitter(module).stages();
}

}  // namespace npu::model
