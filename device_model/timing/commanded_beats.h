// A chip with `dram.command_bytes`, as the RTL is: each beat is a command, which it fetches from DRAM and runs to its
// end.
#pragma once

#include "device_model/timing/tiling.h"

namespace npu::timing {

inline bool has_commanded_beats(const Target& target) { return target.dram.command_bytes > 0; }

// `moving` is the time that the beat's transfers take of DRAM's bus, and `working` that of its engines.
double beat_seconds(double moving, double working, const Target& target);

// What a step waits for DRAM, outside its beats, before a first load or after a last store.
inline double edge_latency_seconds(const Target& target) {
  return has_commanded_beats(target) ? 0 : target.dram.latency_seconds;
}

// The bytes of each run that such a chip's DMA engine moves, for a box of an operand of a step that has a window.
// Images are channels-last, and weights are laid out for their tiles.
double commanded_run_bytes(const Step& step, const Access& access, const Extents& extents);

}  // namespace npu::timing
