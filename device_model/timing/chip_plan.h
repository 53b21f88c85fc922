// The last stage of compilation, which fits a workload to one target. It runs when a program is first launched, since
// only then are its sizes known, and so one executable serves every target. A plan changes time, never results.
//
// Unless the target `prices_tiles`, no choice here looks at a bandwidth or a clock. So a faster chip has the same plan,
// and is never slower.
#pragma once

#include "device_model/timing/cascades.h"
#include "device_model/timing/tiling.h"

namespace npu::timing {

// SRAM that is held from one step to another, both included.
struct Reservation {
  int64_t offset_bytes = 0;
  int64_t size_bytes = 0;
  int first_step = 0;
  int last_step = 0;
};

// The first columns of a weight that is too large to stay on the chip whole. They are a whole number of tiles.
struct KeptColumns {
  int access = 0;
  int64_t columns = 0;
  Reservation place;
};

struct StepPlan {
  Tiling tiling;
  // Part of the first tile, which the DMA engine may load whenever it is idle during the reservation's earlier steps.
  std::optional<Reservation> prefetch;
  std::vector<int> prefetched;  // The accesses that it comes from.
  std::optional<KeptColumns> kept;
  int cascade = -1;  // In a cascade, the tiling is the whole step, and stripes take the place of tiles.

  bool keeps(int access, int64_t column) const { return kept && kept->access == access && column < kept->columns; }
};

struct ChipPlan {
  int64_t tile_area_bytes = 0;  // The start of SRAM, which each step has for its tiles.
  std::vector<StepPlan> steps;
  std::vector<std::optional<Reservation>> on_chip;  // By value. The others are in DRAM, or in rings.
  std::vector<Cascade> cascades;

  bool is_in_dram(const Access& access) const { return !on_chip[access.value]; }
};

// Two buffers for what changes from tile to tile, one for what does not, and the partial sums.
double tile_footprint_bytes(const Step& step, const Tiling& tiling, const ChipPlan& plan);
// The tiling that fits the tile area with the least DRAM traffic, and then with the fewest tiles. If the
// target `prices_tiles`, a product gets the one with the least modelled time.
Tiling choose_tiling(const Step& step, const Target& target, const ChipPlan& plan);

// The result is verified.
ChipPlan plan_chip(const Workload& workload, const Target& target);
// Whether the two differ in nothing that a plan depends on.
bool share_plans(const Target& a, const Target& b);

std::vector<Reservation> reservations(const ChipPlan& plan);
// The most that is in use at once.
double peak_sram_bytes(const Workload& workload, const ChipPlan& plan);

// Throws std::logic_error if SRAM overflows, two things share it at once, or data is used when it is not there.
// A tile of one point is taken to fit.
void verify(const Workload& workload, const Target& target, const ChipPlan& plan);

std::string dump(const Workload& workload, const ChipPlan& plan);

}  // namespace npu::timing
