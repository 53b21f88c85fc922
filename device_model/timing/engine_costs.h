// The cycles and the energy that the engines spend on a step.
#pragma once

#include "device_model/timing/chip_plan.h"

namespace npu::timing {

struct TileCycles {
  double matrix = 0;
  double vector = 0;
};

// `extents` are those of Tiling::work. An engine that SRAM cannot feed fast enough is busy for longer.
// The epilogue runs in the tile that `ends_sums`. A product whose type has no rate runs on the vector engine.
TileCycles tile_cycles(const Step& step, const Target& target, const Extents& extents, bool ends_sums);

// How much the DMA engine and the others slow each other. They meet in one of SRAM's banks by chance.
double contention(const Target& target);

// Without padding.
double multiply_adds(const Step& step);
// Those of the engine that does them.
double peak_multiply_adds_per_cycle(const Step& step, const Target& target);
double vector_ops(const Step& step, const Target& target);

// Of the engines and SRAM, at the target's voltage, and of DRAM. Leakage is apart.
double dynamic_joules(const Step& step, const Target& target, double dram_bytes);
double transfer_joules(const Target& target, double dram_bytes);
double leakage_watts(const Target& target);

}  // namespace npu::timing
