#include "csrc/runtime/driver/modelled_clock.h"

#include "csrc/runtime/memory/loaded_executable.h"
#include "device_model/timing/engine_costs.h"
#include "device_model/timing/pricing.h"

namespace npu::runtime {

ModelledClock::ModelledClock(const Config& config)
    : target_(config.chip()),
      timeline_({config.device_count, kStreamsPerDevice, kFirstUrgentStream}, timing::leakage_watts(target_)) {}

void ModelledClock::launch(const LoadedExecutable& executable, std::span<const uint64_t> arguments, Stream stream) {
  if (executable.unpriced) {
    const timing::Workload workload = timing::describe(*executable.unpriced, arguments);
    const timing::ChipPlan plan = timing::plan_chip(workload, target_);
    executable.demand = timing::Demand(timing::launch_cost(workload, timing::price(workload, target_, plan), target_));
    executable.unpriced.reset();
  }
  timeline_.add(stream.queue(), executable.demand);
}

void ModelledClock::add_copy(uint64_t size_bytes, bool crosses_host_link, Stream stream) {
  timeline_.add(stream.queue(),
                timing::Demand(timing::copy_cost(static_cast<double>(size_bytes), crosses_host_link, target_)));
}

ModelledTotals ModelledClock::totals() {
  const auto [seconds, energy_joules, dram_bytes] = timeline_.totals();
  return {seconds, energy_joules, dram_bytes};
}

}  // namespace npu::runtime
