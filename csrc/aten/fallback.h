#pragma once

#include <ATen/core/stack.h>

#include <string_view>

namespace c10 {
class OperatorHandle;
}

namespace npu::aten {

// Runs `op` with its CPU kernel, replacing the arguments on `stack` with results on the device. Checks the arguments'
// devices, then obeys the fallback policy; `reason` says why the NPU cannot do it, as in "it has no NPU kernel".
// Raises NotImplementedError if the CPU has no kernel either.
void fall_back(const c10::OperatorHandle& op, torch::jit::Stack* stack, std::string_view reason);

}  // namespace npu::aten
