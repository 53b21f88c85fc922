#include "csrc/aten/lowered_plan.h"

#include <ATen/MemoryOverlap.h>
#include <ATen/core/jit_type.h>
#include <c10/core/DefaultDtype.h>

#include "compiler/limits.h"
#include "csrc/aten/device_check.h"
#include "csrc/aten/lowered_strides.h"
#include "csrc/backend/driver_instance.h"

namespace npu::aten {
namespace {

using compiler::OpKind, compiler::shape_of;

// Each is a word of the launch command, which must fit the ring.
constexpr size_t kMaxWords = 32768;

compiler::Options eager_options(bool has_weight) {
  // The bits of a result must not depend on whether its weight has been seen before. And constants folded for each
  // shape that passes by would only crowd out the weights.
  return has_weight ? compiler::Options{{"use_winograd"}} : compiler::Options{{"fold_constants"}};
}

// Turns a boxed argument into the op table's form, adding its tensors to the graph and to `tensors`.
struct AttributeReader {
  compiler::Graph& graph;
  std::vector<at::Tensor> tensors;
  std::unordered_map<compiler::NodeId, size_t> places;  // In `tensors`.

  std::optional<compiler::Value> input(const c10::IValue& value) {
    if (!value.isTensor() || !value.toTensor().defined()) return std::nullopt;
    places[graph.size()] = tensors.size();
    return add_input(graph, tensors.emplace_back(value.toTensor()), false);
  }

  compiler::Attribute late_number() const {
    return compiler::TensorArgument{add_input(graph, DType::kF64, {}, {}, compiler::op::Input::Kind::kImmediate), true};
  }

  compiler::Attribute read(const c10::Argument& declared, const c10::IValue& value) {
    if (const auto tensor = input(value)) {
      return compiler::TensorArgument{*tensor, value.toTensor().unsafeGetTensorImpl()->is_wrapped_number()};
    }
    c10::TypePtr type = declared.real_type();
    if (const auto optional = type->cast<c10::OptionalType>()) type = optional->getElementType();
    if (value.isNone() || value.isTensor() || value.isDevice() || value.isGenerator() ||
        type->kind() == c10::TypeKind::LayoutType || type->kind() == c10::TypeKind::MemoryFormatType) {
      return {};
    }
    if (type->kind() == c10::TypeKind::ScalarTypeType) return to_dtype(value.toScalarType());
    if (value.isBool()) return value.toBool();
    if (value.isInt()) return compiler::Size(value.toInt());
    if (value.isDouble()) return value.toDouble();
    if (value.isString()) return value.toStringRef();
    NPU_SUPPORTS(value.isList(), "the NPU has no use for the ", value.tagKind(), " in argument '", declared.name(),
                 "'");
    const c10::ArrayRef<c10::IValue> elements = value.toListRef();
    if (value.isDoubleList()) return value.toDoubleVector();
    if (elements.empty() || elements[0].isInt() || elements[0].isBool()) {
      compiler::Shape integers;
      for (const c10::IValue& element : elements) integers.push_back(element.toScalar().toLong());
      return integers;
    }
    std::vector<std::optional<compiler::Value>> values;
    for (const c10::IValue& element : elements) values.push_back(input(element));
    return values;
  }
};

// Returns whether the program can write each result straight to its destination.
bool check_destinations(const OpForm& form, std::span<const c10::IValue> arguments, const compiler::Results& results) {
  NPU_SUPPORTS(form.destinations.size() == results.size() &&
                   std::ranges::count(results, compiler::Call::kOmitted, &compiler::Value::id) == 0,
               "it has a result that the NPU omits");
  const bool is_pointwise = form.entry.kind == OpKind::kPointwise;
  bool fits = true;
  for (size_t index = 0; index < results.size(); ++index) {
    const at::Tensor& destination = arguments[form.destinations[index]].toTensor();
    const at::ScalarType dtype = to_scalar_type(results[index].dtype());
    const bool has_shape = destination.sizes() == examples(results[index].node().shape);
    NPU_CHECK(has_shape || !form.is_in_place, "output with shape ", destination.sizes(),
              " doesn't match the broadcast shape ", to_string(results[index].shape()));
    NPU_CHECK(!is_pointwise || c10::canCast(dtype, destination.scalar_type()), "result type ", dtype,
              " can't be cast to the desired output type ", destination.scalar_type());
    // Each of the other ops has its own rule, which its CPU kernel knows.
    NPU_SUPPORTS(is_pointwise || dtype == destination.scalar_type(), "its result is ", dtype,
                 " and its destination is ", destination.scalar_type());
    if (!form.fills) at::assert_no_internal_overlap(destination);
    fits &= has_shape || destination.numel() == 0;
  }
  return fits;
}

void make_static(compiler::Node& input) {
  std::get<compiler::op::Input>(input.op).kind = compiler::op::Input::Kind::kStatic;
}

// Fills `graph`, and returns all of the plan but its programs.
Plan lower(const OpForm& form, const c10::FunctionSchema& schema, std::span<const c10::IValue> arguments,
           Circumstances circumstances, bool is_in_network, compiler::Graph& graph) {
  AttributeReader reader{graph};
  compiler::Call call{graph, {}, to_dtype(c10::get_default_dtype_as_scalartype())};
  for (size_t index = 0; index < form.input_count; ++index) {
    call.arguments.push_back(form.is_late_number(arguments, arguments[index])
                                 ? reader.late_number()
                                 : reader.read(schema.arguments()[index], arguments[index]));
  }
  const bool has_destinations = !form.destinations.empty();
  if (has_destinations) call.out_dtype = to_dtype(arguments[form.destinations[0]].toTensor().scalar_type());
  NPU_SUPPORTS(reader.tensors.size() <= kMaxWords, "it has more than ", kMaxWords, " tensors");
  // For one op, only the passes learn of a weight. A lowering would choose for it a form that suits a whole network.
  const auto mark_weight = [&] {
    if (circumstances.has_weight) make_static(graph.nodes[call.tensor(form.entry.weight_argument).id()]);
  };
  if (is_in_network) mark_weight();
  const compiler::Results results = form.entry.lower(call);
  mark_weight();
  check_limits(graph, results, backend::config().chip());
  NPU_SUPPORTS(call.effects.updates.size() <= kMaxWords - 64, "it changes too many tensors");

  Plan plan{.writes_destinations =
                has_destinations && check_destinations(form, arguments, results) && !circumstances.overlaps,
            .random_words = call.effects.random_words.fixed()};
  for (size_t index = 0; index < results.size(); ++index) {
    compiler::Value result = results[index];
    if (plan.is_omitted.emplace_back(result.id() == compiler::Call::kOmitted)) continue;
    const Dims shape = examples(result.node().shape);
    Dims strides = result_strides(form.entry.kind, index, shape, reader.tensors);
    if (has_destinations) {
      const at::Tensor& destination = arguments[form.destinations[index]].toTensor();
      result = convert(result, to_dtype(destination.scalar_type()));
      if (plan.writes_destinations && destination.sizes() == shape) strides = destination.strides().vec();
    }
    add_output(result, shape_of(strides), form.is_in_place && plan.writes_destinations ? 0 : -1);
  }
  for (const auto& [argument, value] : call.effects.updates) {
    const at::Tensor& tensor = reader.tensors[plan.updated.emplace_back(reader.places.at(argument.id()))];
    if (tensor.is_cpu()) throw_mixed_devices(schema, reader.tensors[0].device(), tensor.device());
    at::assert_no_internal_overlap(tensor);
    add_output(value, shape_of(tensor.strides()), argument.node().as<compiler::op::Input>()->index);
  }
  return plan;
}

std::shared_ptr<const Piece> make_piece(const OpForm& form, const c10::FunctionSchema& schema,
                                        std::span<const c10::IValue> arguments, Circumstances circumstances) {
  compiler::Graph graph;
  const Plan plan = lower(form, schema, arguments, circumstances, /*is_in_network=*/true, graph);
  // The vectors that a layer takes are its biases and statistics, which last as its weights do.
  if (circumstances.has_weight || form.entry.kind == OpKind::kImage) {
    for (compiler::Node& node : graph.nodes) {
      if (node.is<compiler::op::Input>() && node.rank() == 1) make_static(node);
    }
  }
  return Piece::of(std::move(graph), circumstances.has_weight, plan.writes_destinations);
}

Plan compile(const OpForm& form, const c10::FunctionSchema& schema, std::span<const c10::IValue> arguments,
             Circumstances circumstances) {
  compiler::Graph graph;
  Plan plan = lower(form, schema, arguments, circumstances, /*is_in_network=*/false, graph);
  if (plan.updated.empty() && plan.random_words == 0 && Piece::can_be(graph)) {
    plan.piece = make_piece(form, schema, arguments, circumstances);
  }
  plan.program =
      std::make_shared<LoweredProgram>(std::move(graph), schema.name(), eager_options(circumstances.has_weight));
  return plan;
}

}  // namespace

bool take_the_same(const c10::FunctionSchema& a, const c10::FunctionSchema& b) {
  const auto inputs = [](const c10::FunctionSchema& schema) {
    const std::vector<c10::Argument>& all = schema.arguments();
    return std::span(all.begin(), std::ranges::find_if(all, &c10::Argument::is_out));
  };
  return std::ranges::equal(inputs(a), inputs(b), [](const c10::Argument& first, const c10::Argument& second) {
    return *first.real_type() == *second.real_type();
  });
}

OpForm::OpForm(const compiler::OpEntry& entry, const c10::FunctionSchema& schema)
    : entry(entry),
      argument_count(schema.arguments().size()),
      fills(schema.name() == "aten::fill_" || schema.name() == "aten::zero_") {
  for (size_t index = 0; index < argument_count; ++index) {
    const c10::Argument& argument = schema.arguments()[index];
    if (!argument.is_out()) ++input_count;
    takes_indices |= index == 1 && *argument.type() == *c10::ListType::ofOptionalTensors();
    is_in_place |= index == 0 && !argument.is_out() && is_written(argument) && !schema.returns().empty();
    if (argument.is_out() || (index == 0 && is_in_place)) destinations.push_back(index);
  }
}

Plan make_plan(const OpForm& form, const c10::FunctionSchema& schema, std::span<const c10::IValue> arguments,
               Circumstances circumstances) {
  try {
    return compile(form, schema, arguments, circumstances);
  } catch (const compiler::Unsupported& refusal) {
    return {refusal.what()};
  } catch (const compiler::OutOfRange& error) {
    TORCH_CHECK_INDEX(false, error.what(), " (in ", schema.name(), ")");
  } catch (const compiler::InvalidArgument& error) {
    TORCH_CHECK(false, error.what(), " (in ", schema.name(), ")");
  }
}

}  // namespace npu::aten
