// Autocast with CUDA's op lists. One boxed kernel for each policy serves all of its ops.
#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include <span>

#include "autocast_op_lists.h"  // Cut from <ATen/autocast_mode.h> by cmake/extension.cmake.
#include "csrc/backend/streams.h"

// Declared here because their header includes all of ATen, which triples this file's compile time.
namespace at::autocast {
TORCH_API ScalarType get_autocast_dtype(DeviceType device_type);
TORCH_API Tensor cached_cast(ScalarType to_type, const Tensor& arg, DeviceType device_type);
}  // namespace at::autocast

namespace npu::backend {
namespace {

using Arguments = std::span<c10::IValue>;

bool is_eligible(const at::Tensor& tensor) {
  return tensor.defined() && tensor.is_privateuseone() && tensor.is_floating_point() &&
         tensor.scalar_type() != at::kDouble;
}

void cast_all(Arguments arguments, at::ScalarType dtype) {
  for (c10::IValue& argument : arguments) {
    if (argument.isTensor()) {
      argument = at::autocast::cached_cast(dtype, argument.toTensor(), kNpu);
    } else if (argument.isTensorList()) {
      std::vector<at::Tensor> tensors = argument.toTensorVector();
      for (at::Tensor& tensor : tensors) tensor = at::autocast::cached_cast(dtype, tensor, kNpu);
      argument = tensors;
    }
  }
}

void to_lower_precision(const c10::FunctionSchema& /*schema*/, Arguments arguments) {
  cast_all(arguments, at::autocast::get_autocast_dtype(kNpu));
}

void to_float32(const c10::FunctionSchema& /*schema*/, Arguments arguments) { cast_all(arguments, at::kFloat); }

void to_widest(const c10::FunctionSchema& /*schema*/, Arguments arguments) {
  at::ScalarType widest = at::autocast::get_autocast_dtype(kNpu);
  for (const c10::IValue& argument : arguments) {
    if (argument.isTensor() && is_eligible(argument.toTensor())) {
      widest = c10::promoteTypes(widest, argument.toTensor().scalar_type());
    }
  }
  cast_all(arguments, widest);
}

void default_to_float32_result(const c10::FunctionSchema& schema, Arguments arguments) {
  const std::optional<int> position = schema.argumentIndexWithName("dtype");
  if (position && arguments[*position].isNone() && is_eligible(arguments[0].toTensor())) {
    arguments[*position] = at::kFloat;
  }
}

void refuse(const c10::FunctionSchema& /*schema*/, Arguments /*arguments*/) {
  TORCH_CHECK(false,
              "binary_cross_entropy and BCELoss are unsafe to autocast, as their gradients overflow float16. "
              "Use binary_cross_entropy_with_logits or BCEWithLogitsLoss.");
}

template <void (*Policy)(const c10::FunctionSchema&, Arguments)>
void autocast_kernel(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::DispatchKey::AutocastPrivateUse1);
  Policy(op.schema(), Arguments(*stack).last(op.schema().arguments().size()));
  op.callBoxed(stack);
}

template <void (*Policy)(const c10::FunctionSchema&, Arguments)>
void apply_policy(torch::Library& library, std::initializer_list<const char*> ops) {
  for (const char* op : ops) library.impl(op, torch::CppFunction::makeFromBoxedFunction<autocast_kernel<Policy>>());
}

TORCH_LIBRARY_IMPL(_, AutocastPrivateUse1, library) { library.fallback(torch::CppFunction::makeFallthrough()); }

#define NPU_OP_NAME(op, ...) #op __VA_OPT__("." #__VA_ARGS__),

TORCH_LIBRARY_IMPL(aten, AutocastPrivateUse1, library) {
  apply_policy<to_lower_precision>(library, {AT_FORALL_LOWER_PRECISION_FP(NPU_OP_NAME)});
  apply_policy<to_float32>(library, {AT_FORALL_FP32(NPU_OP_NAME) "norm.Scalar", "norm.ScalarOpt_dim"});
  apply_policy<default_to_float32_result>(library, {AT_FORALL_FP32_SET_OPT_DTYPE(NPU_OP_NAME)});
  apply_policy<to_widest>(library, {AT_FORALL_PROMOTE(NPU_OP_NAME)});
  apply_policy<refuse>(library, {"binary_cross_entropy"});
}

}  // namespace
}  // namespace npu::backend
