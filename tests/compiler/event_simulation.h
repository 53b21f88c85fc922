#pragma once

#include "device_model/timing/pricing.h"

namespace npu::timing {

struct Simulated {
  double seconds = 0;
  double dram_bytes = 0;
  int64_t tiles = 0;
};

// The chip of docs/internals/timing-model.md, running the tile program one event at a time. Of the fast model it
// shares only the plan, and the cycles and bursts of one tile.
Simulated simulate(const Workload& workload, const Target& target, const ChipPlan& plan);

}  // namespace npu::timing
