#include "tests/compiler/event_simulation.h"

#include <algorithm>
#include <limits>

#include "device_model/tiles/tile_program.h"
#include "device_model/timing/engine_costs.h"

namespace npu::timing {
namespace {

struct SimulatedTile {
  std::vector<double> loads;  // Of the bus, by access, outside a cascade.
  double store_bytes = 0;
  double engine_seconds = 0;
};

class SimulatedChip {
 public:
  SimulatedChip(const Workload& workload, const Target& target, const ChipPlan& plan)
      : workload_(workload), target_(target), plan_(plan) {
    result.seconds = call_seconds(workload, target);
    const std::vector<tiles::Stage> stages = tiles::write_tiles(workload, target, plan).stages;
    for (size_t index = 0; index < stages.size(); ++index) {
      const tiles::Stage& stage = stages[index];
      std::vector<SimulatedTile> all = list_tiles(stage);
      for (const int access : stage.prefetched) subtract_prefetched(all[0].loads[access]);
      for (const tiles::Stage& later : std::span(stages).subspan(index + 1)) {
        if (later.prefetch && later.prefetch->first_step == stage.first_step) start_prefetch(later);
      }
      const bool is_first = index == 0 || stages[index - 1].first_step != stage.first_step;
      run(stage, all, is_first);
    }
  }

  Simulated result;

 private:
  static double total(const std::vector<double>& loads) {
    double size_bytes = 0;
    for (const double load : loads) size_bytes += load;
    return size_bytes;
  }

  static Extents extents_of(const tiles::Box& box) {
    Extents extents;
    std::ranges::transform(box, extents.begin(), &Range::count);
    return extents;
  }

  // A cascade moves whole lines.
  double burst_ratio(const tiles::Part& part, const tiles::Tile& tile) const {
    const Step& step = workload_.steps[part.step];
    const Tiling& tiling = plan_.steps[part.step].tiling;
    const Extents extents = plan_.steps[part.step].cascade < 0 ? extents_of(tile.passes[0].box) : tiling.sizes;
    return tiling.burst_ratio(step, step.accesses[part.access], extents, target_);
  }

  double bus_bytes(const tiles::Part& part, const tiles::Tile& tile) {
    result.dram_bytes += part.size_bytes;
    return part.size_bytes * burst_ratio(part, tile);
  }

  std::vector<SimulatedTile> list_tiles(const tiles::Stage& stage) {
    std::vector<SimulatedTile> all;
    for (const tiles::Tile& tile : stage.tiles) {
      SimulatedTile& next =
          all.emplace_back(SimulatedTile{std::vector<double>(workload_.steps[stage.first_step].accesses.size())});
      for (const tiles::Part& part : tile.loads)
        next.loads[part.step == stage.first_step ? part.access : 0] += bus_bytes(part, tile);
      for (const tiles::Part& part : tile.stores) next.store_bytes += bus_bytes(part, tile);
      for (const tiles::Pass& pass : tile.passes) {
        const Step& step = workload_.steps[pass.step];
        const Extents work = plan_.steps[pass.step].tiling.work(step, extents_of(pass.box), target_);
        const TileCycles cycles = tile_cycles(step, target_, work, pass.ends_sums);
        next.engine_seconds += std::max(cycles.matrix, cycles.vector) / target_.clock_hz;
      }
    }
    return all;
  }

  void start_prefetch(const tiles::Stage& stage) {
    auto room_bytes = static_cast<double>(stage.prefetch->size_bytes);
    to_prefetch_ = 0;
    for (const tiles::Part& part : stage.tiles[0].loads) {
      if (std::ranges::count(stage.prefetched, part.access) == 0) continue;
      to_prefetch_ += std::min(part.size_bytes, room_bytes) * burst_ratio(part, stage.tiles[0]);
      room_bytes -= std::min(part.size_bytes, room_bytes);
    }
  }

  void subtract_prefetched(double& load) {
    const double arrived = load <= prefetched_ + 1e-6 ? load : prefetched_;
    load -= arrived;
    prefetched_ = std::max(prefetched_ - arrived, 0.0);
    to_prefetch_ = 0;
  }

  // The images of a cascade follow each other with no new instructions, and with their transfers queued ahead.
  void run(const tiles::Stage& stage, const std::vector<SimulatedTile>& all, bool is_first) {
    const bool is_cascade = stage.last_step > stage.first_step;
    const auto loads = [](const SimulatedTile& tile) { return total(tile.loads) > 0; };
    const auto stores = [](const SimulatedTile& tile) { return tile.store_bytes > 0; };
    if (is_first) {
      result.seconds += (stage.last_step - stage.first_step + 1) * target_.instruction_cycles / target_.clock_hz;
      if (is_cascade ? !stage.weights.empty() || std::ranges::any_of(all, loads) : loads(all.front())) {
        result.seconds += target_.dram.latency_seconds;
      }
      if (std::ranges::any_of(all, stores)) result.seconds += target_.dram.latency_seconds;
    }
    for (const tiles::Part& part : stage.weights) run_until_both_end(bus_bytes(part, {}), 0);
    for (size_t swap = 0; swap < all.size() + 2; ++swap) {
      const double load_bytes = swap < all.size() ? total(all[swap].loads) : 0;
      run_until_both_end(load_bytes + (swap >= 2 ? all[swap - 2].store_bytes : 0),
                         swap >= 1 && swap <= all.size() ? all[swap - 1].engine_seconds : 0);
    }
    result.tiles += std::ssize(all);
  }

  // While the DMA engine and the others both work, their conflicts in SRAM slow them alike.
  void run_until_both_end(double size_bytes, double engine_seconds) {
    const double bandwidth = target_.dram.bytes_per_second;
    constexpr double kNever = std::numeric_limits<double>::infinity();
    double dma_seconds = size_bytes / bandwidth;
    while (dma_seconds > 0 || engine_seconds > 0) {
      const bool prefetches = dma_seconds == 0 && to_prefetch_ > 0;
      const double dma_left = prefetches ? to_prefetch_ / bandwidth : dma_seconds;
      const double progress = std::min(dma_left > 0 ? dma_left : kNever, engine_seconds > 0 ? engine_seconds : kNever);
      result.seconds += progress * (dma_left > 0 && engine_seconds > 0 ? 1 + contention(target_) : 1);
      dma_seconds = std::max(dma_seconds - progress, 0.0);
      engine_seconds = std::max(engine_seconds - progress, 0.0);
      if (!prefetches) continue;
      const double arrived = progress == dma_left ? to_prefetch_ : progress * bandwidth;
      to_prefetch_ -= arrived;
      prefetched_ += arrived;
    }
  }

  const Workload& workload_;
  const Target& target_;
  const ChipPlan& plan_;
  double to_prefetch_ = 0;
  double prefetched_ = 0;
};

}  // namespace

Simulated simulate(const Workload& workload, const Target& target, const ChipPlan& plan) {
  return SimulatedChip(workload, target, plan).result;
}

}  // namespace npu::timing
