#include "csrc/runtime/recording/program_costs.h"

#include "csrc/runtime/recording/json_text.h"
#include "device_model/targets/shortfalls.h"
#include "device_model/timing/engine_costs.h"
#include "device_model/timing/pricing.h"

namespace npu::runtime {

std::string program_costs(const Executable& executable, std::span<const uint64_t> addresses, const Target& target) {
  const timing::Workload workload = timing::describe(executable, addresses);
  const timing::ChipPlan plan = timing::plan_chip(workload, target);
  const std::vector<timing::StepCost> costs = timing::price(workload, target, plan);

  std::vector<std::array<double, 8>> steps;
  std::vector<std::array<int64_t, 4>> kept;
  std::vector<std::array<int64_t, 4>> prefetched;
  const auto add = [&](auto& rows, const std::optional<timing::Reservation>& held) {
    if (!held || costs.empty()) return;
    const auto instruction = [&](int step) {
      return workload.steps[std::clamp<int64_t>(step, 0, std::ssize(costs) - 1)].instruction;
    };
    rows.push_back({held->offset_bytes, held->size_bytes, instruction(held->first_step), instruction(held->last_step)});
  };
  for (size_t index = 0; index < costs.size(); ++index) {
    const timing::StepCost& cost = costs[index];
    steps.push_back({static_cast<double>(workload.steps[index].instruction), cost.seconds, cost.lead_seconds,
                     cost.busy_seconds[timing::kDram], cost.busy_seconds[timing::kMatrix],
                     cost.busy_seconds[timing::kVector], cost.dram_bytes,
                     cost.dynamic_joules + timing::leakage_watts(target) * cost.seconds});
    add(prefetched, plan.steps[index].prefetch);
    if (plan.steps[index].kept) add(kept, plan.steps[index].kept->place);
  }
  for (const std::optional<timing::Reservation>& held : plan.on_chip) add(kept, held);

  std::string lacking;
  for (const auto& [instruction, reason] : find_shortfalls(executable.main, target)) {
    lacking += (lacking.empty() ? "[" : ",[") + json_text(instruction) + ',' + json_text(reason) + ']';
  }
  return R"({"launch_seconds":)" + json_text(timing::call_seconds(workload, target)) + R"(,"steps":)" +
         json_text(steps) + R"(,"sram_bytes":)" + json_text(target.sram.size_bytes) + R"(,"tile_bytes":)" +
         json_text(plan.tile_area_bytes) + R"(,"kept":)" + json_text(kept) + R"(,"prefetched":)" +
         json_text(prefetched) + R"(,"lacking":[)" + lacking + "]}";
}

}  // namespace npu::runtime
