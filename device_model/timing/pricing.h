// The modelled time of a planned workload.
//
// A step is a pipeline over two sets of buffers. In each beat the engines work on one tile, while the DMA engine
// stores the tile before it and loads the one after. The buffers swap when both are done.
// A cascade is the same pipeline, with a stripe of all its layers for a tile.
#pragma once

#include "device_model/timing/chip_plan.h"
#include "device_model/timing/cost.h"

namespace npu::timing {

struct StepCost : Cost {
  double lead_seconds = 0;      // Before the engines start.
  double prefetched_bytes = 0;  // Of its dram_bytes, those that arrived during earlier steps.
};

std::vector<StepCost> price(const Workload& workload, const Target& target, const ChipPlan& plan);

// Of one step's beats alone, for comparing tilings.
double tiled_seconds(const Step& step, const Tiling& tiling, const Target& target, const ChipPlan& plan);

// What the host takes to start the program.
double call_seconds(const Workload& workload, const Target& target);

// Whole commands, each with its launch.
Cost launch_cost(const Workload& workload, std::span<const StepCost> steps, const Target& target);
Cost copy_cost(double size_bytes, bool crosses_host_link, const Target& target);

}  // namespace npu::timing
