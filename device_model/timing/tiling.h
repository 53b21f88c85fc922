// How one step is cut into tiles, and the bytes under each.
#pragma once

#include "device_model/targets/target.h"
#include "device_model/timing/workload.h"

namespace npu::timing {

struct Tiling {
  Extents sizes = kOnePoint;  // Those of the step's nest, or else its own with the padding that the array needs.
  Extents tile = kOnePoint;   // The last along an axis may be smaller.
  // Whether a tile takes a box of each operand. If not, it takes its share of their bytes, whichever those are.
  bool has_boxes = false;
  std::array<Axis, kAxisCount> order{kBatch, kLines, kRows, kColumns, kDepth};  // Of the loops, from the outermost.

  int64_t count(int axis) const { return (sizes[axis] + tile[axis] - 1) / tile[axis]; }
  Axes split_axes() const;
  Axes axes_of(const Access& access) const { return has_boxes ? access.box.axes : access.axes; }

  // The bytes of `access` under a tile of these extents.
  double share(const Step& step, const Access& access, const Extents& extents) const;
  // The bytes of DRAM's bursts for each of those bytes.
  double burst_ratio(const Step& step, const Access& access, const Extents& extents, const Target& target) const;
  // The extents as the engines see them: pixels are rows, and the depth has every tap.
  Extents work(const Step& step, const Extents& extents, const Target& target) const;
  // Of the partial sums, and of an attention's scores.
  double sum_bytes(const Step& step) const;
};

// The step as one tile.
Tiling whole_tiling(const Step& step, const Target& target, bool has_boxes);

}  // namespace npu::timing
