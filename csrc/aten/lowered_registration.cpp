// Registers the eager kernel for each entry of the op table, and for the in-place and `out` forms that ATen has of it.
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include "compiler/ops/op_table.h"
#include "csrc/aten/lowered_kernel.h"

namespace npu::aten {
namespace {

bool writes_only_tensors(const c10::FunctionSchema& schema) {
  return std::ranges::all_of(schema.arguments(), [](const c10::Argument& argument) {
    return !argument.is_out() || argument.type()->kind() == c10::TypeKind::TensorType;
  });
}

// torch.jit.trace does not record `convolution`, but the `_convolution` that PyTorch's kernel for it calls. Of the ops
// that it passes over in this way, no other has a kernel of the device's own.
class TraceableConvolution final : public c10::OperatorKernel {
 public:
  TraceableConvolution(const compiler::OpEntry& entry, const c10::FunctionSchema& schema) : lowered_(entry, schema) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
    if (!c10::impl::tls_is_dispatch_key_included(c10::DispatchKey::Tracer)) return lowered_(op, keys, stack);
    op.callBoxedForDispatchKey(c10::DispatchKey::CompositeExplicitAutograd, *stack);
  }

 private:
  LoweredKernel lowered_;
};

// A lowering gives dense tensors. PyTorch's form for a sparse gradient is made of other ops.
class BagGradient final : public c10::OperatorKernel {
 public:
  BagGradient(const compiler::OpEntry& entry, const c10::FunctionSchema& schema) : lowered_(entry, schema) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
    const auto argument = [&](const char* name) {
      return stack->end() - std::ssize(op.schema().arguments()) + *op.schema().argumentIndexWithName(name);
    };
    if (!argument("sparse")->toBool()) return lowered_(op, keys, stack);
    const auto winners = argument("maximum_indices");
    stack->erase(argument("sparse"));
    stack->erase(winners);
    c10::Dispatcher::singleton().findSchemaOrThrow("aten::_embedding_bag_sparse_backward", "").callBoxed(stack);
  }

 private:
  LoweredKernel lowered_;
};

// A fused observer of each channel learns how many there are from its first input.
class SelfSizingObserver final : public c10::OperatorKernel {
 public:
  SelfSizingObserver(const compiler::OpEntry& entry, const c10::FunctionSchema& schema) : lowered_(entry, schema) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
    const auto arguments = torch::jit::last(*stack, op.schema().arguments().size());
    if (arguments[11].toBool() && arguments[3].toTensor().numel() == 0) {
      const int64_t channels = arguments[0].toTensor().size(arguments[10].toInt());
      const std::array<double, 4> first_values{INFINITY, -INFINITY, 1, 0};
      for (size_t index = 0; index < first_values.size(); ++index) {
        arguments[3 + index].toTensor().resize_({channels}).fill_(first_values[index]);
      }
    }
    lowered_(op, keys, stack);
  }

 private:
  LoweredKernel lowered_;
};

torch::CppFunction make_kernel(const compiler::OpEntry& entry, const c10::FunctionSchema& schema) {
  if (schema.name() == "aten::_embedding_bag_backward") {
    return torch::CppFunction::makeFromBoxedFunctor(std::make_unique<BagGradient>(entry, schema));
  }
  if (schema.name() == "aten::convolution") {
    return torch::CppFunction::makeFromBoxedFunctor(std::make_unique<TraceableConvolution>(entry, schema));
  }
  if (schema.name() == "aten::_fused_moving_avg_obs_fq_helper" && schema.overload_name().empty()) {
    return torch::CppFunction::makeFromBoxedFunctor(std::make_unique<SelfSizingObserver>(entry, schema));
  }
  return torch::CppFunction::makeFromBoxedFunctor(std::make_unique<LoweredKernel>(entry, schema));
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  std::unordered_multimap<std::string, c10::OperatorName> overloads;
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) overloads.emplace(name.name, name);

  for (const auto& [key, entry] : compiler::op_table()) {
    if (entry.kind == compiler::OpKind::kView || entry.kind == compiler::OpKind::kCompiledOnly) continue;
    const size_t dot = std::min(key.find('.'), key.size());
    const std::string name = "aten::" + key.substr(0, dot);
    const auto own = dispatcher.findSchema({name, key.substr(std::min(dot + 1, key.size()))});
    if (!own) continue;  // This release of PyTorch lacks it.
    for (const std::string& family : {name, name + '_'}) {
      for (auto [next, end] = overloads.equal_range(family); next != end; ++next) {
        const auto form = dispatcher.findSchema(next->second);
        // Only a form that PyTorch gives a kernel of its own: autograd sees through the others, and TorchScript's
        // operators on numbers have none.
        if (!form || form->hasKernelForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd) ||
            form->hasKernelForDispatchKey(c10::DispatchKey::PrivateUse1) ||
            !take_the_same(own->schema(), form->schema()) || !writes_only_tensors(form->schema()) ||
            (*form != *own && !form->schema().is_mutable())) {
          continue;
        }
        library.impl(toString(next->second).c_str(), make_kernel(entry, form->schema()));
      }
    }
  }
}

TORCH_LIBRARY_FRAGMENT(npu, library) {
  const std::string cell =
      "(Tensor input_gates, Tensor hidden_gates, Tensor state, Tensor? input_bias, Tensor? hidden_bias)";
  const std::array<std::pair<std::string, std::string>, 3> signatures{
      {{"npu::sparse_matmul", "(Tensor starts, Tensor columns, Tensor values, Tensor dense) -> Tensor"},
       {"npu::_lstm_step", cell + " -> (Tensor, Tensor)"},
       {"npu::_gru_step", cell + " -> Tensor"}}};
  for (const auto& [name, signature] : signatures) {
    library.def((name + signature).c_str());
    const c10::OperatorHandle op = c10::Dispatcher::singleton().findSchemaOrThrow(name.c_str(), "");
    library.impl(name.c_str(), c10::DispatchKey::PrivateUse1, make_kernel(compiler::op_table().at(name), op.schema()));
  }
}

}  // namespace
}  // namespace npu::aten
