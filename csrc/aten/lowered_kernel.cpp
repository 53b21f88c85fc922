#include "csrc/aten/lowered_kernel.h"

#include <ATen/MemoryOverlap.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/core/jit_type.h>
#include <ATen/native/Resize.h>
#include <c10/core/DefaultDtype.h>

#include "compiler/lower/op_table.h"
#include "csrc/aten/device_check.h"
#include "csrc/aten/fallback.h"
#include "csrc/aten/lowered_copy.h"
#include "csrc/aten/lowered_program.h"
#include "csrc/aten/lowered_strides.h"
#include "csrc/backend/driver_instance.h"
#include "csrc/backend/tensor_memory.h"

namespace npu::aten {
namespace {

using compiler::OpKind;

constexpr size_t kCachedPlans = 4096;
// Each is a word of the launch command, which must fit the ring.
constexpr size_t kMaxTensors = 32768;

enum Tag : uint64_t { kNone = uint64_t{1} << 40, kTensor, kInteger, kFloat, kFlag, kText, kList, kOther };

compiler::Options eager_options(bool has_weight) {
  // The bits of a result must not depend on whether its weight has been seen before. And constants folded for each
  // shape that passes by would only crowd out the weights.
  return has_weight ? compiler::Options{{"use_winograd"}} : compiler::Options{{"fold_constants"}};
}

// Turns a boxed argument into the op table's form, adding its tensors to the graph and to `tensors`.
struct AttributeReader {
  compiler::Graph& graph;
  std::vector<at::Tensor> tensors;

  std::optional<compiler::Value> input(const c10::IValue& value, bool is_static) {
    if (!value.isTensor() || !value.toTensor().defined()) return std::nullopt;
    return add_input(graph, tensors.emplace_back(value.toTensor()), is_static);
  }

  compiler::Attribute read(const c10::Argument& declared, const c10::IValue& value, bool is_static) {
    if (const auto tensor = input(value, is_static)) {
      return compiler::TensorArgument{*tensor, value.toTensor().unsafeGetTensorImpl()->is_wrapped_number()};
    }
    c10::TypePtr type = declared.real_type();
    if (const auto optional = type->cast<c10::OptionalType>()) type = optional->getElementType();
    if (value.isNone() || value.isTensor() || value.isDevice() || type->kind() == c10::TypeKind::LayoutType ||
        type->kind() == c10::TypeKind::MemoryFormatType) {
      return {};
    }
    if (type->kind() == c10::TypeKind::ScalarTypeType) return to_dtype(value.toScalarType());
    if (value.isBool()) return value.toBool();
    if (value.isInt()) return value.toInt();
    if (value.isDouble()) return value.toDouble();
    if (value.isString()) return value.toStringRef();
    NPU_SUPPORTS(value.isList(), "the NPU has no use for the ", value.tagKind(), " in argument '", declared.name(),
                 "'");
    const c10::ArrayRef<c10::IValue> elements = value.toListRef();
    if (value.isDoubleList()) return value.toDoubleVector();
    if (elements.empty() || elements[0].isInt() || elements[0].isBool()) {
      Dims integers;
      for (const c10::IValue& element : elements) integers.push_back(element.toScalar().toLong());
      return integers;
    }
    std::vector<std::optional<compiler::Value>> values;
    for (const c10::IValue& element : elements) values.push_back(input(element, false));
    return values;
  }
};

bool has_same_elements(const at::Tensor& a, const at::Tensor& b) {
  return a.storage_offset() == b.storage_offset() && a.dtype() == b.dtype() && a.sizes() == b.sizes() &&
         a.strides() == b.strides();
}

void move_indices_to_device(std::span<c10::IValue> arguments, c10::Device device) {
  for (c10::IValue& argument : arguments) {
    if (!argument.isOptionalTensorList()) continue;
    c10::List<std::optional<at::Tensor>> moved;
    for (const c10::IValue& index : argument.toListRef()) {
      const bool is_given = index.isTensor() && index.toTensor().defined();
      moved.push_back(is_given ? std::optional(index.toTensor().to(device)) : std::nullopt);
    }
    argument = std::move(moved);
  }
}

}  // namespace

// What one pass over the arguments finds.
struct LoweredKernel::Scan {
  Words key;
  Words words;  // The launch's arguments.
  c10::DeviceIndex device = -1;
  bool has_weight = false;
  bool overlaps = false;  // A destination shares memory with an input in a way that the device cannot overwrite.

  // False if a tensor is somewhere unexpected, or has a lazy sign.
  bool add(const c10::IValue& value, bool is_input) {
    if (value.isTensor() && value.toTensor().defined()) {
      const at::Tensor& tensor = value.toTensor();
      key.push_back(kTensor);
      describe(tensor, key);
      if (tensor.is_privateuseone() && device < 0) device = tensor.device().index();
      const bool is_here =
          tensor.is_privateuseone() ? tensor.device().index() == device : is_input && is_host_scalar(tensor);
      if (!is_here || tensor.is_neg()) return false;
      if (is_input) words.push_back(argument_word(tensor));
    } else if (value.isInt()) {
      key.append({kInteger, static_cast<uint64_t>(value.toInt())});
    } else if (value.isDouble()) {
      key.append({kFloat, std::bit_cast<uint64_t>(value.toDouble())});
    } else if (value.isBool()) {
      key.append({kFlag, uint64_t{value.toBool()}});
    } else if (value.isString()) {
      key.append({kText, value.toStringRef().size()});
      key.append(value.toStringRef().begin(), value.toStringRef().end());
    } else if (value.isList()) {
      key.append({kList, value.toListRef().size()});
      return std::ranges::all_of(value.toListRef(), [&](const c10::IValue& element) { return add(element, is_input); });
    } else {
      // The reader refuses or ignores these, whatever their value.
      key.push_back(value.isNone() || value.isTensor() || value.isDevice() ? kNone : kOther);
    }
    return true;
  }
};

struct LoweredKernel::Plan {
  std::string refusal;
  std::unique_ptr<LoweredProgram> program;
  bool writes_destinations = false;  // If not, the results are new tensors, which are then copied there.
};

LoweredKernel::LoweredKernel(const compiler::OpEntry& entry, const c10::FunctionSchema& schema)
    : entry_(entry),
      argument_count_(schema.arguments().size()),
      fills_(schema.name() == "aten::fill_" || schema.name() == "aten::zero_") {
  for (size_t index = 0; index < argument_count_; ++index) {
    const c10::Argument& argument = schema.arguments()[index];
    if (!argument.is_out()) ++input_count_;
    is_in_place_ |= index == 0 && !argument.is_out() && is_written(argument);
    if (argument.is_out() || (index == 0 && is_in_place_)) destinations_.push_back(index);
  }
}

bool LoweredKernel::scan(std::span<const c10::IValue> arguments, Scan& scan) const {
  scan.key.append({reinterpret_cast<uint64_t>(this), static_cast<uint64_t>(c10::get_default_dtype_as_scalartype())});
  for (size_t index = 0; index < arguments.size(); ++index) {
    if (!scan.add(arguments[index], index < input_count_)) return false;
  }
  for (const size_t written : destinations_) {
    const at::Tensor& destination = arguments[written].toTensor();
    if (!destination.is_privateuseone()) return false;
    for (size_t index = 0; index < arguments.size(); ++index) {
      for_each_tensor(arguments[index], [&](const at::Tensor& other) {
        if (index == written && index >= input_count_) return;
        if (!other.is_alias_of(destination) || other.numel() == 0) return;
        if (entry_.kind == OpKind::kPointwise && has_same_elements(other, destination)) return;
        if (entry_.kind == OpKind::kPointwise && !fills_) at::assert_no_partial_overlap(destination, other);
        scan.overlaps = true;
      });
    }
  }
  if (entry_.weight_argument >= 0) {
    const at::Tensor& weight = arguments[entry_.weight_argument].toTensor();
    scan.has_weight = weight.is_privateuseone() && backend::driver().seen_unchanged(backend::read_address(weight));
  }
  scan.key.push_back((scan.overlaps ? 2 : 0) | (scan.has_weight ? 1 : 0));
  return scan.device >= 0;
}

LoweredKernel::Plan LoweredKernel::make_plan(const c10::FunctionSchema& schema, std::span<const c10::IValue> arguments,
                                             const Scan& scan) const {
  compiler::Graph graph;
  AttributeReader reader{graph};
  compiler::Call call{graph, {}, to_dtype(c10::get_default_dtype_as_scalartype())};
  for (size_t index = 0; index < input_count_; ++index) {
    const bool is_static = scan.has_weight && index == entry_.weight_argument;
    call.arguments.push_back(reader.read(schema.arguments()[index], arguments[index], is_static));
  }
  if (!destinations_.empty()) call.out_dtype = to_dtype(arguments[destinations_[0]].toTensor().scalar_type());
  NPU_SUPPORTS(reader.tensors.size() <= kMaxTensors, "it has more than ", kMaxTensors, " tensors");
  const compiler::Results results = entry_.lower(call);
  NPU_SUPPORTS(destinations_.empty() || destinations_.size() == results.size(), "it has a result that the NPU omits");

  Plan plan{.writes_destinations = !destinations_.empty() && !scan.overlaps};
  for (size_t index = 0; index < destinations_.size(); ++index) {
    const at::Tensor& destination = arguments[destinations_[index]].toTensor();
    const at::ScalarType dtype = to_scalar_type(results[index].dtype());
    const bool has_shape = destination.sizes() == results[index].node().shape;
    NPU_CHECK(has_shape || !is_in_place_, "output with shape ", destination.sizes(),
              " doesn't match the broadcast shape ", to_string(results[index].shape()));
    NPU_CHECK(entry_.kind != OpKind::kPointwise || c10::canCast(dtype, destination.scalar_type()), "result type ",
              dtype, " can't be cast to the desired output type ", destination.scalar_type());
    // Each of the other ops has its own rule, which its CPU kernel knows.
    NPU_SUPPORTS(entry_.kind == OpKind::kPointwise || dtype == destination.scalar_type(), "its result is ", dtype,
                 " and its destination is ", destination.scalar_type());
    if (!fills_) at::assert_no_internal_overlap(destination);
    plan.writes_destinations &= has_shape || destination.numel() == 0;
  }
  for (size_t index = 0; index < results.size(); ++index) {
    compiler::Value result = results[index];
    Dims strides = result_strides(entry_.kind, index, result.node().shape, reader.tensors);
    if (!destinations_.empty()) {
      const at::Tensor& destination = arguments[destinations_[index]].toTensor();
      result = convert(result, to_dtype(destination.scalar_type()));
      if (plan.writes_destinations && destination.sizes() == result.node().shape) strides = destination.strides().vec();
    }
    add_output(result, std::move(strides));
  }
  plan.program = std::make_unique<LoweredProgram>(std::move(graph), compiler::OriginNames{schema.name()},
                                                  eager_options(scan.has_weight));
  return plan;
}

void LoweredKernel::operator()(const c10::OperatorHandle& op, c10::DispatchKeySet /*keys*/, torch::jit::Stack* stack) {
  // Never destroyed, as other threads may still run ops at exit.
  static auto& plans = *new ProgramCache<Plan>(kCachedPlans);
  const c10::FunctionSchema& schema = op.schema();
  const std::span<c10::IValue> arguments = std::span(*stack).last(argument_count_);
  Scan found;
  if (!scan(arguments, found)) {
    move_indices_to_device(arguments, check_devices(schema, arguments));
    found = {};
    if (!scan(arguments, found)) return fall_back(op, stack, "an argument is on the host or has a lazy sign");
  }
  const std::shared_ptr<const Plan> plan = plans.find_or_make(found.key, [&] {
    try {
      return std::make_shared<const Plan>(make_plan(schema, arguments, found));
    } catch (const compiler::Unsupported& refusal) {
      return std::make_shared<const Plan>(Plan{refusal.what()});
    } catch (const compiler::OutOfRange& error) {
      TORCH_CHECK_INDEX(false, error.what(), " (in ", schema.name(), ")");
    } catch (const compiler::InvalidArgument& error) {
      TORCH_CHECK(false, error.what(), " (in ", schema.name(), ")");
    }
  });
  if (!plan->program) return fall_back(op, stack, plan->refusal);

  c10::SmallVector<at::Tensor, 4> results;
  for (const ResultLayout& layout : plan->program->results()) {
    const at::Tensor& result =
        results.emplace_back(plan->writes_destinations ? arguments[destinations_[results.size()]].toTensor()
                                                       : layout.allocate(found.device));
    if (plan->writes_destinations && result.sizes() != layout.sizes) {
      backend::set_geometry(result, layout.sizes, layout.strides, result.storage_offset());
    }
    found.words.push_back(backend::write_address(result));
  }
  plan->program->launch(found.words, found.device);
  for (size_t index = 0; !plan->writes_destinations && index < destinations_.size(); ++index) {
    const at::Tensor& destination = arguments[destinations_[index]].toTensor();
    if (at::native::resize_output(destination, results[index].sizes())) {
      backend::set_geometry(destination, results[index].sizes(), results[index].strides(),
                            destination.storage_offset());
    }
    copy_on_device(destination, results[index]);
    results[index] = destination;
  }

  torch::jit::drop(*stack, argument_count_);
  auto* next = results.begin();
  for (const c10::Argument& declared : schema.returns()) {
    if (declared.type()->kind() == c10::TypeKind::TensorType) {
      stack->emplace_back(std::move(*next++));
    } else if (declared.type()->kind() == c10::TypeKind::ListType) {
      stack->emplace_back(std::vector(next, results.end()));
    } else {
      stack->emplace_back(0);
    }
  }
}

}  // namespace npu::aten
