// The walk's way through If, Loop and Scan.
#include <limits>
#include <utility>

#include "compiler/model/control_flow.h"
#include "compiler/onnx/walk.h"

namespace npu::onnx {
namespace {

Arrays some_of(const Arrays& arrays, size_t first, size_t end) {
  return {arrays.begin() + static_cast<int64_t>(first), arrays.begin() + static_cast<int64_t>(end)};
}

Operand list_of_refs(const std::vector<Array>& arrays) { return Argument(arrays).operand; }

Arrays results_of_edge(Recorder& recorder, Ref edge, size_t count) {
  Arrays results;
  for (int index = 1; index <= count; ++index) results.emplace_back(recorder, edge[index]);
  return results;
}

void require_same_types(const Arrays& first, const Arrays& second, const char* what) {
  NPU_CHECK(first.size() == second.size(), what, " differ in number");
  for (size_t index = 0; index < first.size(); ++index) {
    const Array& a = first[index];
    const Array& b = second[index];
    NPU_SUPPORTS(a.dtype() == b.dtype() && a.example() == b.example(), what,
                 " must have one type and shape, but one is ", name_of(a.element()), to_string(a.example()),
                 " and the other ", name_of(b.element()), to_string(b.example()));
  }
}

Array one_element(const Array& array) {
  NPU_CHECK(array.is_single(), "a condition or a count must have one element");
  return reshape(array, {});
}

const std::string& first_output_of(const Node& node) {
  const auto named = std::ranges::find_if_not(node.outputs, &std::string::empty);
  NPU_CHECK(named != node.outputs.end(), "it has no output");
  return *named;
}

Array reversed_rows(const Array& rows) { return rows.op("flip", Dims{0}); }

Array with_axis_moved(const Array& array, int64_t from, int64_t to) {
  Dims order = axis_range(0, array.rank());
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  return array.op("permute", order);
}

// As the body of a `for` loop does, which PyTorch's exporter gives a condition that is always true.
bool only_passes_condition(const Graph& body) {
  const std::string& given = body.inputs[1].name;
  const std::string& result = body.outputs[0].name;
  return given == result || std::ranges::any_of(body.nodes, [&](const Node& node) {
           return node.op == "Identity" && node.inputs == std::vector{given} && node.outputs == std::vector{result};
         });
}

int64_t setting_at(const Dims& settings, size_t index) { return index < settings.size() ? settings[index] : 0; }

}  // namespace

Arrays Walk::import_subgraphs(const NodeView& view) {
  NPU_SUPPORTS(scopes_.size() <= model::kMaxNesting, "branches are nested more than ", model::kMaxNesting, " deep");
  if (view.node.op == "If" && view[0].known() != nullptr) {
    return import_graph_of(view, view.element(0).decide("the condition") ? "then_branch" : "else_branch");
  }
  return view.node.op == "If" ? import_branch(view) : view.node.op == "Loop" ? import_loop(view) : import_scan(view);
}

Arrays Walk::import_graph_of(const NodeView& view, const char* attribute, const Arrays& inputs) {
  const Graph& inner = view.graph(attribute);
  NPU_CHECK(inner.inputs.size() == inputs.size(), "its ", attribute, " takes ", inner.inputs.size(),
            " inputs, and not ", inputs.size());
  const std::string outer_name =
      std::exchange(scope_name_, scope_name_ + first_output_of(view.node) + '/' + attribute + '/');
  scopes_.emplace_back();
  for (size_t index = 0; index < inputs.size(); ++index) define(inner.inputs[index].name, {inputs[index]});
  add_initializers(inner);
  for (const Node& node : inner.nodes) {
    try {
      const Operator& entry = entry_of(node);
      bool is_guess = false;
      const std::optional<NodeView> part = view_of(node, entry, is_guess);
      NPU_SUPPORTS(part, "the type of an input is not known");
      const Arrays results = import_node(*part, entry);
      for (size_t output = 0; output < node.outputs.size(); ++output) {
        if (part->wants(output)) define(node.outputs[output], {results[output]});
      }
    } catch (const compiler::Unsupported& error) {
      compiler::fail<compiler::Unsupported>("in its ", attribute, ", ", label_of(node), ": ", error.what());
    } catch (const compiler::InvalidArgument& error) {
      compiler::fail<compiler::Unsupported>("in its ", attribute, ", ", label_of(node), ": ", error.what());
    }
  }
  Arrays results;
  for (const ValueInfo& output : inner.outputs) {
    NPU_SUPPORTS(slot(output.name).array, "the NPU does not have the type of '", output.name, "'");
    results.push_back(*slot(output.name).array);
  }
  scopes_.pop_back();
  scope_name_ = outer_name;
  return results;
}

Arrays Walk::import_branch(const NodeView& view) {
  ++open_regions_;
  const Ref test = recorder_.call("npu::if", {one_element(view[0]).ref()});
  const Arrays first = import_graph_of(view, "then_branch");
  const Ref other = recorder_.call("npu::else", {test, list_of_refs(first)});
  const Arrays second = import_graph_of(view, "else_branch");
  require_same_types(first, second, "the data decides its condition, so the results of its branches");
  --open_regions_;
  return results_of_edge(recorder_, recorder_.call("npu::end", {other, list_of_refs(second)}), second.size());
}

// The variables are the count of passes, the body's own condition, and then the node's.
Arrays Walk::import_loop(const NodeView& view) {
  NPU_SUPPORTS(view.has(size_t{0}) || view.has(1), "it has no count and no condition, so it would never end");
  const std::optional<Array> limit = view.has(size_t{0}) ? std::optional(one_element(view[0])) : std::nullopt;
  const Array always = filled(recorder_, DType::kBool, {}, 1);
  // The body's condition counts even if the node has none: the standard says otherwise, but no runtime does.
  const auto goes_on = [&](const Array& passes, const Array& holds) {
    return (limit ? passes.op("lt.Tensor", *limit).op("logical_and", holds) : holds).ref();
  };
  Arrays first{filled(recorder_, DType::kI64, {}, 0), view.has(1) ? one_element(view[1]) : always};
  for (size_t input = 2; input < view.inputs.size(); ++input) first.push_back(view[input]);

  ++open_regions_;
  const Ref loop = recorder_.call("npu::loop", {goes_on(first[0], first[1]), list_of_refs(first)});
  const Arrays now = results_of_edge(recorder_, loop, first.size());
  const Arrays given = import_graph_of(view, "body", now);
  NPU_CHECK(given.size() + 1 >= first.size(), "its body has too few outputs");
  Arrays next{now[0] + Scalar(1), one_element(given[0])};
  next.insert(next.end(), given.begin() + 1, given.begin() + std::ssize(first) - 1);
  require_same_types(first, next, "the values that a pass takes and gives");
  const Arrays rows = some_of(given, first.size() - 1, given.size());
  const bool is_bounded = limit && view[0].known() != nullptr;
  NPU_SUPPORTS(rows.empty() || is_bounded, "it stacks its passes' outputs, so its count must not depend on the data");
  const Scalar most = is_bounded ? greater_of(view.element(0), 0) : Scalar(0);
  NPU_SUPPORTS(rows.empty() || most.example() <= std::numeric_limits<int32_t>::max(),
               "it stacks its passes' outputs, so it needs a true count of them, and not one that stands for no limit");
  const bool makes_all = is_bounded && (!view.has(1) || view[1].literal() == 1.0) &&
                         (given[0].literal() == 1.0 || only_passes_condition(view.graph("body")));
  const Ref end = recorder_.call("npu::repeat", {loop, goes_on(next[0], next[1]), list_of_refs(next),
                                                 list_of_refs(rows), most.operand(), makes_all});
  --open_regions_;

  const Arrays last = results_of_edge(recorder_, end, next.size() + rows.size());
  Arrays results = some_of(last, 2, last.size());
  if (rows.empty() || makes_all) return results;
  NPU_SUPPORTS(open_regions_ == 0,
               "the length of its outputs depends on the data, which it may not inside a loop or a branch");
  const Scalar passes = read_size(view, last[0], most);
  for (Array& stack : std::span(results).last(rows.size())) stack = stack.op("slice.Tensor", 0, 0, passes, 1);
  return results;
}

Arrays Walk::import_scan(const NodeView& view) {
  NPU_SUPPORTS(view.opset >= 9, "its form in opset 8 is not supported");
  const Arrays inputs = view.all();
  const int64_t scanned = view.integer("num_scan_inputs");
  NPU_CHECK(scanned >= 1 && scanned <= std::ssize(inputs), "it cannot scan ", scanned, " of its inputs");
  const size_t state_count = inputs.size() - scanned;
  Arrays sequences;
  for (size_t index = 0; index < scanned; ++index) {
    const Array& given = inputs[state_count + index];
    const Array rows = with_axis_moved(given, given.axis(setting_at(view.integers("scan_input_axes"), index)), 0);
    sequences.push_back(setting_at(view.integers("scan_input_directions"), index) != 0 ? reversed_rows(rows) : rows);
    const Operand is_as_long = calculate("eq", {rows.size(0), sequences[0].size(0)}).operand();
    recorder_.call("_assert_scalar", {is_as_long, std::string("the inputs of a Scan have one length")});
  }
  const Scalar length = sequences[0].size(0);
  Arrays first = filled(recorder_, DType::kI64, {}, 0);
  first.insert(first.end(), inputs.begin(), inputs.end() - scanned);

  ++open_regions_;
  const Ref loop = recorder_.call("npu::loop", {first[0].op("lt.Scalar", length).ref(), list_of_refs(first)});
  const Arrays now = results_of_edge(recorder_, loop, first.size());
  Arrays arguments = some_of(now, 1, now.size());
  for (const Array& rows : sequences) arguments.push_back(rows.op("index_select", 0, now[0]).op("select.int", 0, 0));
  const Arrays given = import_graph_of(view, "body", arguments);
  NPU_CHECK(given.size() >= state_count, "its body has too few outputs");
  Arrays next = now[0] + Scalar(1);
  next.insert(next.end(), given.begin(), given.begin() + static_cast<int64_t>(state_count));
  require_same_types(first, next, "the states that a step takes and gives");
  const Ref end =
      recorder_.call("npu::repeat", {loop, next[0].op("lt.Scalar", length).ref(), list_of_refs(next),
                                     list_of_refs(some_of(given, state_count, given.size())), length.operand(), true});
  --open_regions_;

  Arrays results = some_of(results_of_edge(recorder_, end, 1 + given.size()), 1, 1 + given.size());
  for (size_t index = 0; state_count + index < results.size(); ++index) {
    Array& stack = results[state_count + index];
    if (setting_at(view.integers("scan_output_directions"), index) != 0) stack = reversed_rows(stack);
    stack = with_axis_moved(stack, 0, stack.axis(setting_at(view.integers("scan_output_axes"), index)));
  }
  return results;
}

}  // namespace npu::onnx
