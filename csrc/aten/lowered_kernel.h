// The one eager kernel. It compiles a graph of one op through the op table, and keeps it for the next call with the
// same shapes and attributes, which then costs a lookup, an allocation and a submission.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/boxing/OperatorKernel.h>
#include <ATen/core/function_schema.h>
#include <ATen/core/stack.h>

#include <span>

namespace c10 {
class OperatorHandle;
}
namespace npu::compiler {
struct OpEntry;
}

namespace npu::aten {

class LoweredKernel final : public c10::OperatorKernel {
 public:
  // `schema` is the entry's own, or that of its in-place or `out` form.
  LoweredKernel(const compiler::OpEntry& entry, const c10::FunctionSchema& schema);

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack);

 private:
  struct Scan;
  struct Plan;

  bool scan(std::span<const c10::IValue> arguments, Scan& scan) const;
  Plan make_plan(const c10::FunctionSchema& schema, std::span<const c10::IValue> arguments, const Scan& scan) const;

  const compiler::OpEntry& entry_;
  size_t argument_count_;
  size_t input_count_ = 0;            // The arguments before the `out` tensors.
  std::vector<size_t> destinations_;  // The arguments that receive the results. None in the functional form.
  bool is_in_place_ = false;
  bool fills_ = false;  // Every element gets the same value, so the destination may overlap itself.
};

}  // namespace npu::aten
