// Replays a plan step by step, sharing none of the planner's choices.
#include <algorithm>
#include <map>
#include <stdexcept>

#include "device_model/timing/chip_plan.h"

namespace npu::timing {
namespace {

void require(bool holds, const char* problem, int step) {
  if (!holds) throw std::logic_error("the chip plan has a fault at step " + std::to_string(step) + ": " + problem);
}

void check_capacity(const Workload& workload, const Target& target, const ChipPlan& plan) {
  const int step_count = static_cast<int>(workload.steps.size());
  std::vector<Reservation> all = reservations(plan);
  for (int index = 0; index < step_count; ++index) {
    const Step& step = workload.steps[index];
    const StepPlan& own = plan.steps[index];
    const Tiling& tiling = own.tiling;
    require(step.nest || !tiling.has_boxes, "the step has no boxes", index);
    for (int axis = 0; axis < kAxisCount; ++axis) {
      require(tiling.tile[axis] >= 1 && tiling.tile[axis] <= tiling.sizes[axis] &&
                  tiling.sizes[axis] >= (tiling.has_boxes ? step.nest->sizes : step.sizes)[axis],
              "the tiles do not cover the work", index);
    }
    require(own.cascade >= 0 ? plan.cascades.at(own.cascade).size_bytes <= plan.tile_area_bytes
                             : tiling.tile == kOnePoint || tile_footprint_bytes(step, tiling, plan) <=
                                                               static_cast<double>(plan.tile_area_bytes),
            "the tiles overflow their area", index);
  }
  require(plan.tile_area_bytes <= target.sram.size_bytes, "the tile area overflows SRAM", 0);
  std::ranges::sort(all, {}, &Reservation::first_step);
  std::map<int64_t, Reservation> held;  // By end.
  for (const Reservation& next : all) {
    const int64_t end = next.offset_bytes + next.size_bytes;
    require(next.offset_bytes >= plan.tile_area_bytes && end <= target.sram.size_bytes,
            "a reservation is outside the free SRAM", next.first_step);
    auto other = held.upper_bound(next.offset_bytes);
    for (; other != held.end() && other->second.offset_bytes < end; other = held.erase(other)) {
      require(other->second.last_step < next.first_step, "two reservations share SRAM", next.first_step);
    }
    held.emplace(end, next);
  }
}

void check_order(const Workload& workload, const ChipPlan& plan) {
  const int step_count = static_cast<int>(workload.steps.size());
  std::vector<int> last_writes(workload.values.size(), -1);
  int prefetches_until = 0;
  for (int index = 0; index < step_count; ++index) {
    const std::vector<Access>& accesses = workload.steps[index].accesses;
    if (const std::optional<Reservation>& prefetch = plan.steps[index].prefetch) {
      require(prefetch->first_step >= prefetches_until && prefetch->first_step < index && prefetch->last_step == index,
              "a prefetch is out of turn", index);
      prefetches_until = index;
      for (const int number : plan.steps[index].prefetched) {
        const Access& access = accesses.at(number);
        require(!access.is_write && plan.is_in_dram(access) && last_writes[access.value] < prefetch->first_step,
                "a value is prefetched before it is in DRAM", index);
      }
    }
    for (const Access& access : accesses) {
      const Value& value = workload.values[access.value];
      const std::optional<Reservation>& place = plan.on_chip[access.value];
      if (access.is_write) last_writes[access.value] = index;
      if (!place) continue;
      require(value.kind != Value::Kind::kArgument, "an input or an output is not in DRAM", index);
      require(static_cast<double>(place->size_bytes) >= value.size_bytes, "a value overflows its reservation", index);
      require(place->first_step <= index && index <= place->last_step, "a value is used outside its reservation",
              index);
      if (value.kind != Value::Kind::kTemporary) {
        require(place->first_step == 0 && place->last_step == step_count - 1, "a weight does not stay on chip", index);
      } else {
        require(last_writes[access.value] >= 0, "a value is read on chip before it is written", index);
      }
    }
  }
}

}  // namespace

void verify(const Workload& workload, const Target& target, const ChipPlan& plan) {
  require(plan.steps.size() == workload.steps.size() && plan.on_chip.size() == workload.values.size(),
          "it is for another workload", 0);
  check_capacity(workload, target, plan);
  check_order(workload, plan);
}

}  // namespace npu::timing
