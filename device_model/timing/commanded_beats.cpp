#include "device_model/timing/commanded_beats.h"

#include "device_model/timing/engine_costs.h"

namespace npu::timing {

double beat_seconds(double moving, double working, const Target& target) {
  const Target::Dram& dram = target.dram;
  const double shared = contention(target) * std::min(moving, working);
  if (!has_commanded_beats(target) || moving + working == 0) return std::max(moving, working) + shared;
  // The header gives the size of the rest, so the command takes two trips.
  const double fetch = 2 * dram.latency_seconds + static_cast<double>(dram.command_bytes) / dram.bytes_per_second;
  return fetch + dram.command_cycles / target.clock_hz +
         std::max(moving > 0 ? moving + dram.latency_seconds : 0, working) + shared;
}

double commanded_run_bytes(const Step& step, const Access& access, const Extents& extents) {
  double run_bytes = access.box.point_bytes;
  for (const Axis axis : {kColumns, kDepth, kBatch, kRows, kLines}) {
    if ((access.box.axes & axis_bit(axis)) == 0) continue;
    Range taken{0, extents[axis]};
    int64_t whole = step.nest->sizes[axis];
    if (access.box.is_windowed && (axis == kRows || axis == kLines)) {
      const SlideAxis& slide = axis == kRows ? step.nest->slide->x : step.nest->slide->y;
      taken = slide.sources(taken);
      whole = slide.images * slide.inputs;
    }
    if (taken.step > 1) break;
    run_bytes *= static_cast<double>(taken.count);
    if (taken.count < whole && access.run_bytes > 0) break;
  }
  return run_bytes;
}

}  // namespace npu::timing
