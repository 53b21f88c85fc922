#include "csrc/aten/lowered_kernel.h"

#include <ATen/MemoryOverlap.h>
#include <ATen/ScalarOps.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/native/Resize.h>
#include <c10/core/DefaultDtype.h>

#include "csrc/aten/counted_results.h"
#include "csrc/aten/device_check.h"
#include "csrc/aten/fallback.h"
#include "csrc/aten/fusion/run.h"
#include "csrc/aten/lowered_copy.h"
#include "csrc/backend/driver_instance.h"
#include "csrc/backend/tensor_memory.h"

namespace npu::aten {
namespace {

using compiler::OpKind;
using Arguments = std::span<c10::IValue>;

constexpr size_t kCachedPlans = 4096;

enum Tag : uint64_t { kNone = uint64_t{1} << 40, kTensor, kInteger, kFloat, kLateNumber, kFlag, kText, kList, kOther };

bool has_same_elements(const at::Tensor& a, const at::Tensor& b) {
  return a.storage_offset() == b.storage_offset() && a.dtype() == b.dtype() && a.sizes() == b.sizes() &&
         a.strides() == b.strides();
}

// What one pass over the arguments finds.
struct Scan {
  Words key;
  Words words;  // The launch's arguments.
  c10::DeviceIndex device = -1;
  Circumstances circumstances;

  // False if a tensor is somewhere unexpected, or has a lazy sign.
  bool run(const OpForm& form, Arguments arguments) {
    key.append({reinterpret_cast<uint64_t>(&form), static_cast<uint64_t>(c10::get_default_dtype_as_scalartype())});
    for (size_t index = 0; index < arguments.size(); ++index) {
      if (form.is_late_number(arguments, arguments[index])) {
        key.push_back(kLateNumber);
        words.push_back(std::bit_cast<uint64_t>(arguments[index].toDouble()));
      } else if (!add(arguments[index], index < form.input_count)) {
        return false;
      }
    }
    for (const size_t written : form.destinations) {
      if (!arguments[written].toTensor().is_privateuseone()) return false;
      find_overlaps(form, arguments, written);
    }
    if (form.entry.weight_argument >= 0) {
      const at::Tensor& weight = arguments[form.entry.weight_argument].toTensor();
      circumstances.has_weight =
          weight.is_privateuseone() && backend::driver().seen_unchanged(backend::read_address(weight));
    }
    key.push_back((circumstances.overlaps ? 2 : 0) | (circumstances.has_weight ? 1 : 0));
    return device >= 0;
  }

 private:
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
      // The plan refuses or ignores these, whatever their value.
      key.push_back(value.isNone() || value.isTensor() || value.isDevice() || value.isGenerator() ? kNone : kOther);
    }
    return true;
  }

  void find_overlaps(const OpForm& form, Arguments arguments, size_t written) {
    const at::Tensor& destination = arguments[written].toTensor();
    const bool is_pointwise = form.entry.kind == OpKind::kPointwise;
    for (size_t index = 0; index < arguments.size(); ++index) {
      if (index == written) continue;
      for_each_tensor(arguments[index], [&](const at::Tensor& other) {
        if (!other.is_alias_of(destination) || other.numel() == 0) return;
        if (is_pointwise && has_same_elements(other, destination)) return;
        if (is_pointwise && !form.fills) at::assert_no_partial_overlap(destination, other);
        circumstances.overlaps = true;
      });
    }
  }
};

// Makes argument 1, the indices of advanced indexing, into integers on the device. One mask that is filled with one
// value stays, as that needs no wait for a count.
void prepare_indices(const c10::FunctionSchema& schema, Arguments arguments) {
  const auto is_given = [](const c10::IValue& index) { return index.isTensor() && index.toTensor().defined(); };
  const auto is_on_host = [&](const c10::IValue& index) { return is_given(index) && index.toTensor().is_cpu(); };
  const bool fills = arguments.size() > 3 && arguments[2].toTensor().numel() == 1 && !arguments[3].toBool() &&
                     std::ranges::count_if(arguments[1].toListRef(), is_given) == 1;
  if (!fills && std::ranges::any_of(arguments[1].toListRef(), is_mask)) {
    check_devices(schema, arguments);
    arguments[1] = without_masks(arguments[0].toTensor(), arguments[1].toListRef());
  }
  if (std::ranges::none_of(arguments[1].toListRef(), is_on_host)) return;
  const c10::Device device = check_devices(schema, arguments);
  c10::List<std::optional<at::Tensor>> moved;
  for (const c10::IValue& index : arguments[1].toListRef()) {
    moved.push_back(is_given(index) ? std::optional(index.toTensor().to(device)) : std::nullopt);
  }
  arguments[1] = std::move(moved);
}

// For the types that the device only stores, such as complex numbers: the number is one element to copy.
bool fill_by_copying(Arguments arguments) {
  if (arguments.size() > 1 && !arguments[1].isScalar()) return false;
  const at::Tensor& self = arguments[0].toTensor();
  if (!self.is_complex() && !c10::isFloat8Type(self.scalar_type()) &&
      !c10::isBarebonesUnsignedType(self.scalar_type())) {
    return false;
  }
  const at::Scalar number = arguments.size() > 1 ? arguments[1].toScalar() : 0;
  const at::Tensor element = at::detail::scalar_tensor_static(number, self.scalar_type(), at::kCPU);
  copy_on_device(self, element.to(self.device(), self.scalar_type(), /*non_blocking=*/true));
  return true;
}

using Tensors = c10::SmallVector<at::Tensor, 4>;

Tensors run(const OpForm& form, const std::shared_ptr<const Plan>& plan, Arguments arguments, Scan& scan) {
  Tensors results(plan->is_omitted.size());
  const ResultLayout* layout = plan->program->results().data();
  for (size_t index = 0; index < results.size(); ++index) {
    if (plan->is_omitted[index]) continue;
    at::Tensor& result = results[index];
    result =
        plan->writes_destinations ? arguments[form.destinations[index]].toTensor() : allocate(*layout, scan.device);
    if (plan->writes_destinations && result.sizes() != layout->sizes) {
      backend::set_geometry(result, layout->sizes, layout->strides, result.storage_offset());
    }
    scan.words.push_back(backend::write_address(result));
    ++layout;
  }
  if (!plan->updated.empty()) {
    std::vector<const at::Tensor*> tensors;
    for (const c10::IValue& argument : arguments) {
      for_each_tensor(argument, [&](const at::Tensor& tensor) { tensors.push_back(&tensor); });
    }
    for (const size_t place : plan->updated) scan.words.push_back(backend::write_address(*tensors[place]));
  }
  if (plan->random_words > 0) {
    const auto given = std::ranges::find_if(arguments, &c10::IValue::isGenerator);
    plan->program->launch(scan.words, scan.device, plan->random_words,
                          given != arguments.end() ? std::optional(given->toGenerator()) : std::nullopt);
  } else if (plan->piece) {
    launch_in_run(*plan->program, plan->piece, scan.words, scan.device);
  } else {
    plan->program->launch(scan.words, scan.device);
  }
  for (size_t index = 0; !plan->writes_destinations && index < form.destinations.size(); ++index) {
    const at::Tensor& destination = arguments[form.destinations[index]].toTensor();
    if (at::native::resize_output(destination, results[index].sizes())) {
      backend::set_geometry(destination, results[index].sizes(), results[index].strides(),
                            destination.storage_offset());
    }
    copy_on_device(destination, results[index]);
    results[index] = destination;
  }
  return results;
}

std::shared_ptr<const Plan> plan_for(const OpForm& form, const c10::FunctionSchema& schema, Arguments arguments,
                                     const Scan& scan) {
  // Never destroyed, as other threads may still run ops at exit.
  static auto& plans = *new ProgramCache<Plan>(kCachedPlans);
  return plans.find_or_make(
      scan.key, [&] { return std::make_shared<const Plan>(make_plan(form, schema, arguments, scan.circumstances)); });
}

}  // namespace

std::optional<std::vector<at::Tensor>> run_if_lowered(const OpForm& form, const c10::FunctionSchema& schema,
                                                      Arguments arguments) {
  Scan scan;
  if (!scan.run(form, arguments)) return std::nullopt;
  const std::shared_ptr<const Plan> plan = plan_for(form, schema, arguments, scan);
  if (!plan->program) return std::nullopt;
  const Tensors results = run(form, plan, arguments, scan);
  return std::vector(results.begin(), results.end());
}

void LoweredKernel::operator()(const c10::OperatorHandle& op, c10::DispatchKeySet /*keys*/, torch::jit::Stack* stack) {
  const c10::FunctionSchema& schema = op.schema();
  const Arguments arguments = std::span(*stack).last(form_.argument_count);
  if (form_.takes_indices) {
    if (move_fill_value(schema, arguments)) return op.callBoxed(stack);
    prepare_indices(schema, arguments);
  }
  Scan scan;
  if (!scan.run(form_, arguments)) {
    if (move_fill_value(schema, arguments)) return op.callBoxed(stack);
    return fall_back(op, stack, "an argument is on the host or has a lazy sign");
  }
  const std::shared_ptr<const Plan> plan = plan_for(form_, schema, arguments, scan);
  if (!plan->program && form_.fills && fill_by_copying(arguments))
    return torch::jit::drop(*stack, arguments.size() - 1);
  if (!plan->program) return fall_back(op, stack, plan->refusal);

  Tensors results = run(form_, plan, arguments, scan);
  torch::jit::drop(*stack, form_.argument_count);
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
