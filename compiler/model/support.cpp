#include "compiler/model/support.h"

#include <map>
#include <set>

#include "compiler/limits.h"
#include "compiler/model/control_flow.h"
#include "device_model/targets/target.h"

namespace npu::model {
namespace {

using compiler::Attribute, compiler::TensorArgument, compiler::Value;

constexpr std::string_view kQuantizedOps = "quantized_decomposed::";

class Survey {
 public:
  Survey(const Module& module, const Target* target, std::optional<DType> floats_as)
      : module_(module),
        target_(target),
        floats_as_(floats_as),
        origins_(module.statements().size()),
        has_codes_(std::ranges::any_of(module.statements(), [](const Statement& statement) {
          const auto* call = std::get_if<Call>(&statement.what);
          return call != nullptr && (call->op.starts_with(kQuantizedOps) || call->op == "npu::quantize");
        })) {}

  // Throws InvalidArgument or Unsupported.
  void visit(int index) {
    const Statement& statement = module_.statements()[index];
    compiler::Graph graph;
    std::set<int> float_sources;
    Evaluator evaluator(module_, graph,
                        [&](const Operand& operand) { return stand_in(graph, operand, float_sources); });
    if (const auto* input = std::get_if<Input>(&statement.what)) {
      known_[{index}] = TensorType{input->dtype, examples(evaluator.sizes(input->sizes))};
      if (input->kind == Input::Kind::kStatic) origins_[index] = Origin::kWeights;
    } else if (const Stored* stored = module_.stored_at({index})) {
      known_[{index}] = stored->type;
      if (!stored->is_state) origins_[index] = Origin::kWeights;
    } else {
      const Call& call = std::get<Call>(statement.what);
      for (const auto& [result, type] : call.expected) known_[{index, result}] = type;
      if (is_control_edge(call.op)) return void(keep(index, call, types_of_edge(call, graph, evaluator)));
      if (call.op == kSeed) return;
      if (call.op == kGenerator) return void(known_[{index}] = TensorType{DType::kI64, {2}});
      const std::vector<Value> tensors = keep(index, call, evaluator.evaluate(call));
      if (target_ == nullptr || !target_->has_limits()) return;
      origins_[index] = origin_of(call, float_sources);
      check_against_target(graph, tensors, origins_[index], reads_one_code(call));
    }
  }

 private:
  // What the floats of a statement come from.
  enum class Origin : uint8_t { kOther, kWeights, kCodes };

  Item stand_in(compiler::Graph& graph, const Operand& operand, std::set<int>& float_sources) const {
    if (const auto* extent = operand.as<Extent>()) {
      const int64_t example = extent->dimension < 0 ? 0 : module_.variables()[extent->dimension].example;
      return Attribute(compiler::Size(example) * extent->scale + extent->offset);
    }
    const Ref ref = *operand.as<Ref>();
    const auto found = known_.find(ref);
    NPU_SUPPORTS(found != known_.end(), "it uses a result of ",
                 module_.sources()[module_.statements()[ref.statement].source].name, " whose type is not known");
    const auto* type = std::get_if<TensorType>(&found->second);
    if (type == nullptr) return std::get<Attribute>(found->second);
    if (is_float(type->dtype) && !type->sizes.empty()) float_sources.insert(ref.statement);
    const compiler::Shape shape = compiler::shape_of(type->sizes);
    const Call* call = module_.call_at(ref);
    const bool is_number = call != nullptr && is_arithmetic(call->op);
    return Attribute(TensorArgument{add_input(graph, type->dtype, shape, contiguous_strides(shape)), is_number});
  }

  // Returns the tensors among the results.
  std::vector<Value> keep(int index, const Call& call, const std::vector<Item>& results) {
    for (const auto& [result, type] : call.expected) {
      const Value* tensor = result < std::ssize(results) ? tensor_in(results[result]) : nullptr;
      NPU_SUPPORTS(tensor != nullptr && tensor->dtype() == type.dtype && examples(tensor->shape()) == type.sizes,
                   "the graph uses a result that the NPU does not compute as tracing predicts");
    }
    std::vector<Value> tensors;
    for (int result = 0; result < std::ssize(results); ++result) {
      if (const Value* tensor = tensor_in(results[result])) {
        known_[{index, result}] = TensorType{tensor->dtype(), examples(tensor->shape())};
        tensors.push_back(*tensor);
      } else {
        known_[{index, result}] = std::get<Attribute>(results[result]);
      }
    }
    return tensors;
  }

  Origin origin_of(const Call& call, const std::set<int>& float_sources) const {
    if (call.op.starts_with(kQuantizedOps) || call.op.ends_with("quantize") ||
        call.op.find("fake_quantize") != std::string::npos) {
      return Origin::kCodes;
    }
    const auto any_is = [&](Origin origin) {
      return std::ranges::any_of(float_sources, [&](int source) { return origins_[source] == origin; });
    };
    // A quantised program also computes floats from weights or integers alone, such as a mask.
    if (has_codes_ && !any_is(Origin::kOther)) return Origin::kCodes;
    if (float_sources.empty() || any_is(Origin::kOther)) return Origin::kOther;
    return any_is(Origin::kCodes) ? Origin::kCodes : Origin::kWeights;
  }

  // Whether its only tensor is codes of up to 16 bits, dequantised by a constant scale.
  bool reads_one_code(const Call& call) const {
    const auto is_ref = [](const Operand& operand) { return operand.as<Ref>() != nullptr; };
    if (std::ranges::count_if(call.operands, is_ref) != 1) return false;
    const Ref operand = *std::ranges::find_if(call.operands, is_ref)->as<Ref>();
    const auto* source = std::get_if<Call>(&module_.statements()[operand.statement].what);
    if (source == nullptr || source->op != "quantized_decomposed::dequantize_per_tensor") return false;
    const Ref* codes = source->operands[0].as<Ref>();
    const auto found = codes != nullptr ? known_.find(*codes) : known_.end();
    const auto* type = found != known_.end() ? std::get_if<TensorType>(&found->second) : nullptr;
    return type != nullptr && size_bytes(type->dtype) <= 2;
  }

  // Floats that come from codes and weights alone are what an integer chip keeps in its accumulators.
  void check_against_target(const compiler::Graph& graph, const std::vector<Value>& results, Origin origin,
                            bool is_table) const {
    try {
      check_limits(graph, results, *target_, floats_as_);
    } catch (const compiler::Unsupported&) {
      if (origin != Origin::kCodes) throw;
      check_limits(graph, results, *target_, DType::kI8, is_table);
    }
  }

  const Module& module_;
  const Target* target_;
  std::optional<DType> floats_as_;
  std::map<Ref, std::variant<Attribute, TensorType>> known_;
  std::vector<Origin> origins_;
  bool has_codes_;
};

}  // namespace

std::vector<Refusal> support(const Module& module, const Target* target, std::optional<DType> floats_as) {
  Survey survey(module, target, floats_as);
  std::vector<Refusal> refusals;
  for (int index = 0; index < std::ssize(module.statements()); ++index) {
    try {
      survey.visit(index);
    } catch (const compiler::InvalidArgument& error) {
      refusals.push_back({index, error.what()});
    } catch (const compiler::Unsupported& error) {
      refusals.push_back({index, error.what()});
    }
  }
  return refusals;
}

}  // namespace npu::model
