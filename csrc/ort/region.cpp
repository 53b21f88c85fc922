#include "csrc/ort/region.h"

#include "device_model/timing/engine_costs.h"
#include "device_model/timing/pricing.h"

namespace npu::ort {

LaunchCost price_launch(const Executable& executable, std::span<const runtime::TensorType> inputs,
                        std::span<const runtime::TensorType> outputs, const Target& target) {
  LaunchCost total;
  const auto add = [&](const timing::Cost& cost) {
    total.seconds += cost.seconds;
    total.energy_joules += cost.dynamic_joules + cost.seconds * timing::leakage_watts(target);
  };
  const timing::Workload workload = timing::describe(executable);
  add(timing::launch_cost(workload, timing::price(workload, target, timing::plan_chip(workload, target)), target));
  for (const std::span<const runtime::TensorType> tensors : {inputs, outputs}) {
    int64_t size_bytes = 0;
    for (const auto& [dtype, sizes] : tensors) size_bytes += tensor_bytes(dtype, sizes).value_or(0);
    if (size_bytes > 0) add(timing::copy_cost(static_cast<double>(size_bytes), true, target));
  }
  return total;
}

}  // namespace npu::ort
