#include "compiler/onnx/walk.h"

#include <utility>

#include "compiler/model/control_flow.h"
#include "compiler/onnx/multiply_adds.h"

namespace npu::onnx {
namespace {

using model::kMaxNesting;
// An input's first axis is usually a batch, and any other a length.
constexpr int64_t kGuessedBatch = 1;
constexpr int64_t kGuessedLength = 64;

std::string name_or_output(const Node& node) {
  return node.name.empty() && !node.outputs.empty() ? node.outputs[0] : node.name;
}

std::string lack_of(Element element) { return "is " + name_of(element) + ", which the NPU does not have"; }

std::optional<model::TensorType> type_of(const std::optional<Array>& array) {
  return array ? std::optional(model::TensorType{array->dtype(), array->example()}) : std::nullopt;
}

void note_readers(const Node& node, size_t index, std::unordered_map<std::string, std::vector<size_t>>& readers,
                  size_t depth = 0) {
  for (const std::string& input : node.inputs) readers[input].push_back(index);
  for (const auto& [name, attribute] : node.attributes) {
    const auto* subgraph = std::get_if<std::shared_ptr<const Graph>>(&attribute);
    if (subgraph == nullptr || depth > kMaxNesting) continue;
    for (const Node& inner : (*subgraph)->nodes) note_readers(inner, index, readers, depth + 1);
    for (const ValueInfo& output : (*subgraph)->outputs) readers[output.name].push_back(index);
  }
}

}  // namespace

std::string label_of(const Node& node) { return '\'' + name_or_output(node) + "' (" + full_name(node) + ')'; }

Walk::Walk(const Graph& graph, const ImportOptions& options, Purpose purpose)
    : graph_(graph), options_(options), purpose_(purpose), recorder_(options.cache), scopes_(1) {
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    const Node& node = graph.nodes[index];
    module().set_source({.name = name_or_output(node), .op = node.op, .module_path = node.name});
    note_readers(node, index, readers_);
    owners_.push_back(index);
  }
  for (const ValueInfo& output : graph.outputs) readers_[output.name].push_back(graph.nodes.size());
  for (const auto* values : {&graph.values, &graph.outputs}) {
    for (const ValueInfo& value : *values) declared_.try_emplace(value.name, &value);
  }
  for (const ValueInfo& input : graph.inputs) add_input(input);
  add_initializers(graph);
  verdicts_.resize(graph.nodes.size());
  for (size_t index = 0; index < graph.nodes.size(); ++index) visit(index);
}

const Walk::Slot& Walk::slot(const std::string& name) const {
  for (auto scope = scopes_.rbegin(); scope != scopes_.rend(); ++scope) {
    if (const auto found = scope->find(name); found != scope->end()) return found->second;
  }
  compiler::fail<compiler::InvalidArgument>("no input, initializer or earlier node gives the value '", name, "'");
}

std::vector<Ref> Walk::results() const {
  std::vector<Ref> refs;
  for (size_t index = 0; index < owners_.size(); ++index) {
    for (const std::string& name : graph_.nodes[index].outputs) {
      if (name.empty() || owners_[index] != index) continue;
      if (const std::optional<Array>& array = slot(name).array; array && array->is_computed())
        refs.push_back(array->ref());
    }
  }
  return refs;
}

void Walk::define(const std::string& name, Slot slot) {
  const bool is_new = scopes_.back().emplace(name, std::move(slot)).second;
  NPU_CHECK(is_new, "the value '", name, "' is defined twice");
}

Operand Walk::size_of(const ValueInfo& input, size_t axis, bool& is_guess) {
  const auto& [size, symbol] = (*input.shape)[axis];
  if (size >= 0) return size;
  const std::string name = symbol.empty() ? input.name + '[' + std::to_string(axis) + ']' : symbol;
  const auto range =
      std::ranges::find(options_.ranges, name, [](const model::Variable& each) { return each.range.name; });
  const bool has_range = range != options_.ranges.end();
  NPU_CHECK(has_range || purpose_ != Purpose::kImport, "axis ", axis, " of the input '", input.name,
            "' is dynamic, and needs a range under the name '", name, "'");
  is_guess |= !has_range;
  if (const auto found = axes_.find(name); found != axes_.end()) return found->second;
  model::Variable variable = has_range ? *range : model::Variable{{name}, axis == 0 ? kGuessedBatch : kGuessedLength};
  const bool is_fixed =
      !has_range || variable.range.least == variable.range.most || purpose_ == Purpose::kSurveyOfRegions;
  // An example of 1 would hide which sizes follow this one.
  if (purpose_ == Purpose::kImport && !is_fixed)
    variable.example = std::max(variable.example, std::min<int64_t>(2, variable.range.most));
  if (has_range && variable.range.least == variable.range.most) variable.example = variable.range.least;
  symbols_[name] = variable.example;
  return axes_[name] = is_fixed ? Operand(variable.example) : Operand(recorder_.variable(variable));
}

void Walk::add_input(const ValueInfo& input) {
  const std::optional<DType> dtype = dtype_of(input.element);
  const auto bound = options_.bindings.find(input.name);
  const bool is_bound = bound != options_.bindings.end();
  if (!dtype && input.element != Element::kUnknown) return define(input.name, {.problem = lack_of(input.element)});
  if (!dtype || (!input.shape && !is_bound)) {
    NPU_CHECK(purpose_ != Purpose::kImport, "the input '", input.name, "' has no declared type and rank");
    return define(input.name, {});
  }
  Slot slot;
  Operand::List sizes;
  for (size_t axis = 0; axis < (is_bound ? bound->second.sizes.size() : input.shape->size()); ++axis) {
    sizes.push_back(is_bound ? Operand(bound->second.sizes[axis]) : size_of(input, axis, slot.is_guess));
  }
  module().set_source({.name = input.name});
  try {
    slot.array = Array(recorder_, recorder_.input({input.name, *dtype, std::move(sizes)}));
  } catch (const compiler::Unsupported& error) {
    slot.problem = std::string("is beyond the NPU: ") + error.what();
  }
  if (is_bound && bound->second.content) {
    slot.array = Array(recorder_, *dtype, read_known(*dtype, bound->second.sizes, *bound->second.content));
  }
  define(input.name, std::move(slot));
}

void Walk::add_initializers(const Graph& graph) {
  for (const std::shared_ptr<const Tensor>& tensor : graph.initializers) {
    define(tensor->name, holder_of(tensor->element) ? Slot{Array(recorder_, tensor, scope_name_ + tensor->name)}
                                                    : Slot{.problem = lack_of(tensor->element)});
  }
}

// A value of the type that the graph declares, for the output of a node that was not recorded.
Walk::Slot Walk::stand_in(const std::string& name) {
  const auto found = declared_.find(name);
  if (found == declared_.end() || found->second->element == Element::kUnknown) return {};
  const auto& [same_name, element, shape] = *found->second;
  if (!dtype_of(element)) return {.problem = lack_of(element)};
  if (!shape) return {};
  Slot slot;
  Operand::List sizes;
  for (const auto& [size, symbol] : *shape) {
    const auto seen = symbols_.find(symbol);
    sizes.emplace_back(size >= 0                ? size
                       : seen != symbols_.end() ? seen->second
                       : sizes.empty()          ? kGuessedBatch
                                                : kGuessedLength);
    slot.is_guess |= size < 0;
  }
  try {
    slot.array = Array(recorder_, recorder_.input({name, *dtype_of(element), std::move(sizes)}));
  } catch (const compiler::Unsupported& error) {
    slot.problem = std::string("is beyond the NPU: ") + error.what();
  } catch (const compiler::InvalidArgument&) {
    return {};
  }
  return slot;
}

void Walk::visit(size_t index) {
  const Node& node = graph_.nodes[index];
  Verdict& verdict = verdicts_[index];
  module().resume_source(static_cast<SourceId>(index));
  std::optional<Arrays> results;
  try {
    results = attempt(index, verdict);
  } catch (const compiler::Unsupported& error) {
    verdict.refusal = error.what();
  } catch (const compiler::InvalidArgument& error) {
    // Guessed sizes need not fit together.
    if (!verdict.is_guess) verdict.refusal = error.what();
  }
  scopes_.resize(1);
  scope_name_.clear();
  open_regions_ = 0;
  verdict.is_guess |= has_counted_output(node);
  verdict.is_folded = results && verdict.needs.empty();
  for (size_t output = 0; output < node.outputs.size(); ++output) {
    const std::string& name = node.outputs[output];
    Slot slot;
    if (!name.empty() && (!results || (!verdict.needs.empty() && node.op != "Range"))) slot = stand_in(name);
    if (!name.empty() && results && !slot.array) {
      const Array& result = (*results)[output];
      // What follows from guessed elements is not known.
      const auto hidden = [&] { return Array(recorder_, result.op("clone").ref()); };
      slot.array = verdict.needs.empty() ? result : hidden();
      verdict.is_folded &= result.constant() || result.known() != nullptr;
      const auto declared = declared_.find(name);
      if (declared != declared_.end() && declared->second->shape &&
          std::ssize(*declared->second->shape) == result.rank()) {
        for (int64_t axis = 0; axis < result.rank(); ++axis) {
          const std::string& symbol = (*declared->second->shape)[axis].symbol;
          if (!symbol.empty()) symbols_.try_emplace(symbol, result.example()[axis]);
        }
      }
    }
    if (!slot.problem.empty() && verdict.refusal.empty()) verdict.refusal = "its output '" + name + "' " + slot.problem;
    verdict.is_guess |= slot.is_guess;
    slot.is_guess = verdict.is_guess;
    verdict.outputs.push_back(type_of(slot.array));
    if (!name.empty()) define(name, std::move(slot));
  }
  std::vector<std::optional<model::TensorType>> inputs;
  for (const std::string& name : node.inputs) {
    const auto found = scopes_[0].find(name);
    inputs.push_back(found != scopes_[0].end() ? type_of(found->second.array) : std::nullopt);
  }
  verdict.multiply_adds = multiply_adds(node, inputs, verdict.outputs);
}

const Operator& Walk::entry_of(const Node& node) const {
  const auto found = operator_table().find(full_name(node));
  NPU_SUPPORTS(found != operator_table().end(), why_missing(node));
  const std::string reason = purpose_ == Purpose::kSurveyOfRegions ? why_only_in_packages(node) : "";
  NPU_SUPPORTS(reason.empty(), reason);
  NPU_SUPPORTS(open_regions_ == 0 || !has_counted_output(node),
               "the size of its output depends on the data, which it may not inside a loop or a branch");
  for (const auto& [name, value] : node.attributes) {
    NPU_SUPPORTS(found->second.has_attribute(name), "its attribute '", name, "' is not supported");
  }
  return found->second;
}

std::optional<NodeView> Walk::view_of(const Node& node, const Operator& entry, bool& is_guess) {
  const bool is_standard = full_name(node) == node.op;
  const auto version = graph_.opsets.find(is_standard ? "" : node.domain);
  NPU_SUPPORTS(version != graph_.opsets.end() || !is_standard, "the model declares no opset");
  NodeView view{node, version != graph_.opsets.end() ? version->second : 1, recorder_, {}, scope_name_};
  NPU_SUPPORTS(view.opset <= (is_standard ? kNewestOpset : 1), "opset ", view.opset, " is newer than the importer");
  bool is_typed = true;
  bool reads_guess = false;
  for (const std::string& name : node.inputs) {
    const char kind = entry.kind_of(view.inputs.size());
    std::optional<Array>& input = view.inputs.emplace_back();
    if (name.empty()) continue;
    NPU_SUPPORTS(kind != '-', "its input ", view.inputs.size() - 1, ", '", name, "', is not supported");
    const Slot& given = slot(name);
    NPU_SUPPORTS(given.problem.empty(), "its input '", name, "' ", given.problem);
    input = given.array;
    NPU_SUPPORTS(!input || kind == 'q' || dtype_of(input->element()), "its input '", name, "' ",
                 lack_of(input->element()));
    is_typed &= input.has_value();
    reads_guess |= given.is_guess;
  }
  is_guess = reads_guess || !is_typed;
  return is_typed ? std::optional(std::move(view)) : std::nullopt;
}

std::optional<Arrays> Walk::attempt(size_t index, Verdict& verdict) {
  const Node& node = graph_.nodes[index];
  const Operator& entry = entry_of(node);
  std::optional<NodeView> view = view_of(node, entry, verdict.is_guess);
  std::vector<size_t> needs;
  for (size_t input = 0; input < node.inputs.size(); ++input) {
    if (entry.kind_of(input) != 'k' || node.inputs[input].empty()) continue;
    if (!entry.import && purpose_ != Purpose::kSurveyOfRegions) continue;  // The device can decide a branch.
    const std::optional<Array>& array = slot(node.inputs[input]).array;
    if (array && array->known() != nullptr) continue;
    needs.push_back(input);
    verdict.needs.push_back(node.inputs[input]);
    NPU_SUPPORTS(
        !array || (purpose_ == Purpose::kSurveyOfRegions && element_count(array->example()) <= kMaxKnownElements),
        "its input '", node.inputs[input], "' decides a shape or a setting, but depends on the data");
  }
  if (!entry.import && purpose_ == Purpose::kSurveyOfRegions) {
    NPU_SUPPORTS(needs.empty() && !verdict.is_guess, "its condition depends on the data or on the sizes");
  }
  if (!view) return std::nullopt;
  if (!needs.empty()) {
    verdict.is_guess = true;
    return attempt_with_guesses(*view, entry, needs);
  }
  Arrays results = import_node(*view, entry);
  check_codes(node, results);
  if (!options_.finds_idioms || results.empty() || !results[0].is_computed()) return results;
  if (const std::optional<Idiom> idiom = find_idiom(*view, lineage_)) {
    results[0] = idiom->result;
    absorb(index, *idiom);
  }
  lineage_.add(results[0], *view, index);
  return results;
}

// Any elements will do that the op accepts, since its types and attributes decide whether it is supported.
std::optional<Arrays> Walk::attempt_with_guesses(NodeView view, const Operator& entry,
                                                 const std::vector<size_t>& needs) {
  for (const int64_t start : {1, 0}) {
    for (const size_t input : needs) {
      const Array given = view[input];
      Array::Known guess{given.example()};
      for (int64_t at = 0; at < element_count(guess.sizes); ++at) {
        const int64_t value = view.node.op == "Range" && input == 1 ? kGuessedLength : start == 1 ? 1 : at;
        guess.elements.push_back(Scalar(value).cast(DType::kI64, given.dtype()));
      }
      view.inputs[input] = Array(recorder_, given.dtype(), std::move(guess));
    }
    try {
      return import_node(view, entry);
    } catch (const compiler::InvalidArgument&) {
      if (start == 0) throw;
    }
  }
  return std::nullopt;
}

Arrays Walk::import_node(const NodeView& view, const Operator& entry) {
  Arrays results = entry.import ? entry.import(view) : import_subgraphs(view);
  for (size_t output = results.size(); output < view.node.outputs.size(); ++output) {
    NPU_SUPPORTS(!view.wants(output), "its output ", output, ", '", view.node.outputs[output], "', is not supported");
  }
  return results;
}

// Codes in a wider type than their own must not leave the NPU.
void Walk::check_codes(const Node& node, const Arrays& results) const {
  if (results.empty() || dtype_of(results[0].element()) || results[0].constant() || node.outputs.empty()) return;
  const auto readers = readers_.find(node.outputs[0]);
  const auto dequantizes = [&](size_t reader) {
    return reader < graph_.nodes.size() && graph_.nodes[reader].op == "DequantizeLinear";
  };
  NPU_SUPPORTS(readers == readers_.end() || std::ranges::all_of(readers->second, dequantizes), "its output ",
               lack_of(results[0].element()));
}

// A piece that something else reads stays a node of its own.
void Walk::absorb(size_t last, const Idiom& idiom) {
  verdicts_[last].idiom = idiom.name;
  for (auto piece = idiom.pieces.rbegin(); piece != idiom.pieces.rend(); ++piece) {
    const auto is_absorbed = [&](size_t reader) { return reader < owners_.size() && owners_[reader] == last; };
    if (!std::ranges::all_of(readers_[graph_.nodes[*piece].outputs[0]], is_absorbed)) continue;
    owners_[*piece] = last;
    verdicts_[*piece].idiom = idiom.name;
  }
}

}  // namespace npu::onnx
