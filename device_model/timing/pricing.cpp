#include "device_model/timing/pricing.h"

#include <algorithm>
#include <utility>

#include "device_model/timing/commanded_beats.h"
#include "device_model/timing/engine_costs.h"

namespace npu::timing {
namespace {

// Bytes to move, and what they take of the bus in whole bursts.
struct Traffic {
  double size_bytes = 0;
  double bus_bytes = 0;

  void add(double more_bytes, double burst_ratio) {
    size_bytes += more_bytes;
    bus_bytes += more_bytes * burst_ratio;
  }
};

// Sums the beats of one step. A beat depends on three neighbouring tiles, so once a loop has turned twice, its other
// whole turns all cost the same. The sum is exact, from at most five turns of each loop, and five more over columns
// whose weights are kept.
class Beats {
 public:
  struct Sums {
    double seconds = 0;
    double dram_bytes = 0;
    double bus_bytes = 0;
    double matrix_cycles = 0;
    double vector_cycles = 0;
    double dma_idle_seconds = 0;
  };

  Beats(const Step& step, const StepPlan& own, const ChipPlan& plan, const Target& target)
      : step_(step), own_(own), tiling_(own.tiling), plan_(plan), target_(target) {
    run_loop(0, kAllNew, true);
    beat({});
    beat({});
  }

  const Sums& sums() const { return sums_; }
  const Traffic& first_load() const { return *first_load_; }

 private:
  static constexpr Axes kAllNew = 0xFF;

  struct Tile {
    Traffic load;
    Traffic store;
    TileCycles cycles;
  };

  // `moved` has the axes along which the loop's first tile differs from the tile before it.
  void run_loop(size_t level, Axes moved, bool ends_sums) {
    if (level == tiling_.order.size()) return beat(tile(moved, ends_sums));
    const Axis axis = tiling_.order[level];
    const int64_t count = tiling_.count(axis);
    Axes by_turning = 0;
    for (const Axis inner : std::span(tiling_.order).subspan(level)) {
      by_turning |= tiling_.count(inner) > 1 ? axis_bit(inner) : 0;
    }
    const int64_t kept = axis == kColumns && own_.kept ? own_.kept->columns / tiling_.tile[axis] : 0;
    for (int64_t turn = 0; turn < count; ++turn) {
      const Sums before = sums_;
      if (axis == kColumns) column_ = turn * tiling_.tile[axis];
      extents_[axis] = std::min(tiling_.tile[axis], tiling_.sizes[axis] - turn * tiling_.tile[axis]);
      run_loop(level + 1, turn == 0 ? moved : by_turning, ends_sums && (axis != kDepth || turn == count - 1));
      const auto [first, end] = turn < kept ? std::pair<int64_t, int64_t>(0, kept) : std::pair(kept, count);
      if (turn != first + 3 || end - first <= 5) continue;
      for (double Sums::* sum : {&Sums::seconds, &Sums::dram_bytes, &Sums::bus_bytes, &Sums::matrix_cycles,
                                 &Sums::vector_cycles, &Sums::dma_idle_seconds}) {
        sums_.*sum += (sums_.*sum - before.*sum) * static_cast<double>(end - first - 5);
      }
      turn = end - 2;
    }
  }

  Tile tile(Axes moved, bool ends_sums) {
    Tile next{.cycles = tile_cycles(step_, target_, tiling_.work(step_, extents_, target_), ends_sums)};
    for (int number = 0; number < std::ssize(step_.accesses); ++number) {
      const Access& access = step_.accesses[number];
      const bool is_due = access.is_write ? ends_sums : moved == kAllNew || (tiling_.axes_of(access) & moved) != 0;
      if (!is_due || !plan_.is_in_dram(access) || own_.keeps(number, column_)) continue;
      (access.is_write ? next.store : next.load)
          .add(tiling_.share(step_, access, extents_), tiling_.burst_ratio(step_, access, extents_, target_));
    }
    if (!first_load_) first_load_ = next.load;
    return next;
  }

  void beat(const Tile& next) {
    const double bus_bytes = next.load.bus_bytes + finished_store_.bus_bytes;
    const double moving = bus_bytes / target_.dram.bytes_per_second;
    const double working = std::max(current_.cycles.matrix, current_.cycles.vector) / target_.clock_hz;
    sums_.seconds += beat_seconds(moving, working, target_);
    sums_.dma_idle_seconds += std::max(working - moving, 0.0);
    sums_.dram_bytes += next.load.size_bytes + finished_store_.size_bytes;
    sums_.bus_bytes += bus_bytes;
    sums_.matrix_cycles += current_.cycles.matrix;
    sums_.vector_cycles += current_.cycles.vector;
    finished_store_ = current_.store;
    current_ = next;
  }

  const Step& step_;
  const StepPlan& own_;
  const Tiling& tiling_;
  const ChipPlan& plan_;
  const Target& target_;
  Extents extents_{};
  int64_t column_ = 0;
  Tile current_;
  Traffic finished_store_;
  std::optional<Traffic> first_load_;
  Sums sums_;
};

// The layers take turns on the engines within a beat.
void price_cascade(const Workload& workload, const Target& target, const ChipPlan& plan, const Cascade& cascade,
                   std::span<StepCost> costs) {
  const double bandwidth = target.dram.bytes_per_second;
  const auto images = static_cast<double>(cascade.images);
  // By beat. The first stripe is loaded in beat 0, worked on in 1, and stored in 2.
  std::vector<double> moving(cascade.last_stripe - cascade.first_stripe + 3);
  std::vector<double> working(moving.size());
  double seconds = 0;
  bool loads = false;
  bool stores = false;
  for (size_t layer = 0; layer < costs.size(); ++layer) {
    const Step& step = workload.steps[cascade.first_step + layer];
    const Tiling& tiling = plan.steps[cascade.first_step + layer].tiling;
    StepCost& cost = costs[layer];
    Extents extents = tiling.sizes;
    TileCycles cycles;
    for (size_t beat = 0; beat + 2 < moving.size(); ++beat) {
      const int64_t lines = cascade.layers[layer].pace.at(cascade.first_stripe + static_cast<int64_t>(beat)).count;
      if (lines == 0) continue;
      if (std::exchange(extents[kLines], lines) != lines || cycles.matrix + cycles.vector == 0) {
        cycles = tile_cycles(step, target, tiling.work(step, extents, target), true);
      }
      const double work_seconds = std::max(cycles.matrix, cycles.vector) / target.clock_hz;
      working[beat + 1] += work_seconds;
      cost.seconds += images * work_seconds;
      cost.busy_seconds[kMatrix] += images * cycles.matrix / target.clock_hz;
      cost.busy_seconds[kVector] += images * cycles.vector / target.clock_hz;
    }
    for (size_t number = 0; number < step.accesses.size(); ++number) {
      const Access& access = step.accesses[number];
      const Ring& ring = cascade.layers[layer].rings[number];
      if (ring.is_inner || !plan.is_in_dram(access)) continue;
      (access.is_write ? stores : loads) = true;
      const double line_seconds = ring.line_bytes * tiling.burst_ratio(step, access, tiling.sizes, target) / bandwidth;
      const double lines = ring.lines == 0 ? 1 : images * static_cast<double>(ring.pace.lines);
      cost.dram_bytes += lines * ring.line_bytes;
      cost.busy_seconds[kDram] += lines * line_seconds;
      if (ring.lines == 0) seconds += line_seconds;
      for (size_t beat = 0; ring.lines != 0 && beat + 2 < moving.size(); ++beat) {
        const Range stripe = ring.pace.at(cascade.first_stripe + static_cast<int64_t>(beat));
        moving[beat + (access.is_write ? 2 : 0)] += static_cast<double>(stripe.count) * line_seconds;
      }
    }
  }
  for (size_t beat = 0; beat < moving.size(); ++beat)
    seconds += images * beat_seconds(moving[beat], working[beat], target);
  seconds += ((loads ? 1 : 0) + (stores ? 1 : 0)) * edge_latency_seconds(target);
  // Each row has its engines' work, and a share of the time by which the transfers outlast that.
  double all_moving = 0;
  for (const StepCost& cost : costs) {
    seconds -= cost.seconds;
    all_moving += cost.busy_seconds[kDram];
  }
  for (StepCost& cost : costs) {
    const double waiting = all_moving > 0 ? std::max(seconds, 0.0) * cost.busy_seconds[kDram] / all_moving : 0;
    cost.lead_seconds = target.instruction_cycles / target.clock_hz + waiting;
    cost.seconds += cost.lead_seconds;
  }
}

}  // namespace

std::vector<StepCost> price(const Workload& workload, const Target& target, const ChipPlan& plan) {
  const double bandwidth = target.dram.bytes_per_second;
  const double issue_seconds = target.instruction_cycles / target.clock_hz;
  std::vector<StepCost> costs(workload.steps.size());
  for (const Cascade& cascade : plan.cascades) {
    price_cascade(workload, target, plan, cascade, std::span(costs).subspan(cascade.first_step, cascade.layers.size()));
  }
  std::vector<double> idle_seconds(costs.size());  // Of the DMA engine.
  for (size_t index = 0; index < costs.size(); ++index) {
    const Step& step = workload.steps[index];
    const StepPlan& own = plan.steps[index];
    if (own.cascade >= 0) continue;
    const Beats beats(step, own, plan, target);
    const auto [seconds, dram_bytes, bus_bytes, matrix_cycles, vector_cycles, dma_idle_seconds] = beats.sums();
    StepCost& cost = costs[index];
    double early_bus_bytes = 0;
    if (own.prefetch) {
      double spare_seconds = 0;
      for (size_t earlier = own.prefetch->first_step; earlier < index; ++earlier)
        spare_seconds += idle_seconds[earlier];
      for (const int number : own.prefetched) {
        const double ratio = own.tiling.burst_ratio(step, step.accesses[number], own.tiling.tile, target);
        const double size_bytes = std::min({own.tiling.share(step, step.accesses[number], own.tiling.tile),
                                            static_cast<double>(own.prefetch->size_bytes) - cost.prefetched_bytes,
                                            std::max(spare_seconds * bandwidth - early_bus_bytes, 0.0) / ratio});
        cost.prefetched_bytes += size_bytes;
        early_bus_bytes += size_bytes * ratio;
      }
    }
    // Transfers are queued ahead, so only the first load and the last store wait out the latency.
    const bool waits_to_load = beats.first_load().size_bytes > cost.prefetched_bytes;
    const bool stores = std::ranges::any_of(
        step.accesses, [&](const Access& access) { return access.is_write && plan.is_in_dram(access); });
    const double saved_seconds = (1 - contention(target)) * early_bus_bytes / bandwidth;
    const double start_seconds = issue_seconds + (waits_to_load ? edge_latency_seconds(target) : 0) - saved_seconds;
    cost.lead_seconds = start_seconds + beats.first_load().bus_bytes / bandwidth;
    cost.seconds = start_seconds + seconds + (stores ? edge_latency_seconds(target) : 0);
    cost.busy_seconds = {bus_bytes / bandwidth, matrix_cycles / target.clock_hz, vector_cycles / target.clock_hz};
    cost.dram_bytes = dram_bytes;
    idle_seconds[index] = dma_idle_seconds;
  }
  for (size_t index = 0; index < costs.size(); ++index) {
    StepCost& cost = costs[index];
    cost.dynamic_joules = dynamic_joules(workload.steps[index], target, cost.dram_bytes);
  }
  return costs;
}

double tiled_seconds(const Step& step, const Tiling& tiling, const Target& target, const ChipPlan& plan) {
  const StepPlan own{tiling};
  return Beats(step, own, plan, target).sums().seconds;
}

double call_seconds(const Workload& workload, const Target& target) {
  const double rate = target.staging_bytes_per_second;
  return target.launch_seconds + (rate > 0 ? workload.staged_bytes / rate : 0);
}

Cost launch_cost(const Workload& workload, std::span<const StepCost> steps, const Target& target) {
  Cost total{call_seconds(workload, target)};
  for (const Cost& step : steps) {
    total.seconds += step.seconds;
    total.dram_bytes += step.dram_bytes;
    total.dynamic_joules += step.dynamic_joules;
    for (size_t resource = 0; resource < total.busy_seconds.size(); ++resource) {
      total.busy_seconds[resource] += step.busy_seconds[resource];
    }
  }
  return total;
}

Cost copy_cost(double size_bytes, bool crosses_host_link, const Target& target) {
  Cost cost{.dram_bytes = crosses_host_link ? size_bytes : 2 * size_bytes};
  cost.busy_seconds[kDram] = cost.dram_bytes / target.dram.bytes_per_second;
  cost.busy_seconds[kHostLink] = crosses_host_link ? size_bytes / target.host_bytes_per_second : 0;
  cost.seconds = target.launch_seconds + target.dram.latency_seconds + std::ranges::max(cost.busy_seconds);
  cost.dynamic_joules = transfer_joules(target, cost.dram_bytes);
  return cost;
}

}  // namespace npu::timing
