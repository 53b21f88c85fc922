#include <algorithm>
#include <cmath>
#include <limits>
#include <tuple>

#include "device_model/isa/dims.h"
#include "device_model/timing/chip_plan.h"
#include "device_model/timing/commanded_beats.h"
#include "device_model/timing/pricing.h"

namespace npu::timing {
namespace {

constexpr double kSumBytes = 4;

using Order = decltype(Tiling::order);
constexpr std::array kOrders{Order{kBatch, kLines, kRows, kColumns, kDepth},
                             Order{kBatch, kColumns, kLines, kRows, kDepth}};

bool pads_taps(const Step& step, const Target& target) {
  const Target::Matrix& array = target.matrix;
  return step.taps > 1 && !array.packs_taps && array.dataflow == Target::Dataflow::kWeightStationary &&
         array.rates[static_cast<size_t>(step.dtype)] > 0;
}

int64_t box_extent(const Step& step, const Access& access, const Extents& extents, int axis) {
  if (!access.box.is_windowed || (axis != kLines && axis != kRows)) return extents[axis];
  return (axis == kLines ? step.nest->slide->y : step.nest->slide->x).span(extents[axis]);
}

// Of all the tiles along one axis, with their halos, over that of the axis as one tile.
double halo_ratio(const SlideAxis& slide, int64_t size, int64_t tile) {
  const int64_t whole_tiles = size / tile;
  const int64_t loaded = whole_tiles * slide.span(tile) + (size % tile != 0 ? slide.span(size % tile) : 0);
  return static_cast<double>(loaded) / static_cast<double>(slide.span(size));
}

// A tile is loaded again in each turn of a loop that it does not depend on, if a loop inside that one replaces it.
double traffic_bytes(const Step& step, const Tiling& tiling, const Target& target, const ChipPlan& plan) {
  double total = 0;
  for (const Access& access : step.accesses) {
    if (!plan.is_in_dram(access)) continue;
    const double burst_ratio = tiling.burst_ratio(step, access, tiling.tile, target);
    if (access.is_write) {
      total += access.size_bytes * (burst_ratio - 1);
      continue;
    }
    double size_bytes = tiling.share(step, access, tiling.sizes) * burst_ratio;
    if (tiling.has_boxes && access.box.is_windowed) {
      size_bytes *= halo_ratio(step.nest->slide->y, tiling.sizes[kLines], tiling.tile[kLines]) *
                    halo_ratio(step.nest->slide->x, tiling.sizes[kRows], tiling.tile[kRows]);
    }
    bool is_replaced = false;
    for (size_t level = tiling.order.size(); level-- > 0;) {
      const Axis axis = tiling.order[level];
      if ((tiling.axes_of(access) & axis_bit(axis)) != 0) {
        is_replaced |= tiling.count(axis) > 1;
      } else if (is_replaced) {
        size_bytes *= static_cast<double>(tiling.count(axis));
      }
    }
    total += size_bytes;
  }
  return total;
}

// The extents of even splits into 1, 2, 3, 4, 6, 9, ... tiles.
Dims even_splits(int64_t size, int64_t granule) {
  Dims extents{size};
  for (int64_t count = 2; extents.back() > granule; count += count / 2) {
    const int64_t extent = round_up(ceil_div(size, count), granule);
    if (extent < extents.back()) extents.push_back(extent);
  }
  return extents;
}

// A product of one row uses each weight once. Small tiles cost it no traffic, and let its loads overlap its work.
double area_bytes(const Step& step, const Target& target, const ChipPlan& plan) {
  const bool streams = target.sram.stream_bytes > 0 && step.kind == Step::Kind::kProduct && step.sizes[kRows] == 1;
  return static_cast<double>(streams ? std::min(target.sram.stream_bytes, plan.tile_area_bytes) : plan.tile_area_bytes);
}

// The lines and rows to try. An image is cut into stripes, or else into squares, which have the least halo.
std::vector<std::pair<int64_t, int64_t>> row_splits(const Step& step, const Tiling& tiling, int64_t granule) {
  std::vector<std::pair<int64_t, int64_t>> splits;
  const int64_t width = tiling.sizes[kRows];
  if (!tiling.has_boxes || !step.nest->slide) {
    for (const int64_t rows : even_splits(width, granule)) splits.emplace_back(1, rows);
    return splits;
  }
  const SlideAxis& down = step.nest->slide->y;
  const auto add = [&](int64_t lines, int64_t rows) {
    if (lines * rows >= granule || splits.empty()) splits.emplace_back(lines, rows);
  };
  for (const int64_t images : even_splits(down.images, ceil_div(granule, down.results * width)))
    add(images * down.results, width);
  for (const int64_t lines : even_splits(down.results, 1)) {
    if (lines < down.results) add(lines, width);
  }
  for (const int64_t rows : even_splits(width, 1)) {
    if (rows < width) add(std::min(rows, down.results), rows);
  }
  return splits;
}

std::optional<Tiling> search(const Step& step, Tiling tiling, const Extents& granules, const Target& target,
                             const ChipPlan& plan) {
  const double room_bytes = area_bytes(step, target, plan);
  // Gives `axis` its greatest extent that fits, if one does.
  const auto fit = [&](Tiling& trial, Axis axis, const Dims& extents) {
    const auto found = std::ranges::partition_point(extents, [&](int64_t extent) {
      trial.tile[axis] = extent;
      return tile_footprint_bytes(step, trial, plan) > room_bytes;
    });
    if (found != extents.end()) trial.tile[axis] = *found;
    return found != extents.end();
  };
  const auto splits = [&](Axis axis) { return even_splits(tiling.sizes[axis], granules[axis]); };
  tiling.tile = tiling.sizes;
  if (fit(tiling, kBatch, splits(kBatch))) return tiling;

  const Dims depths = splits(kDepth);
  const Dims widths = tiling.has_boxes && step.nest->has_whole_rows ? Dims{tiling.sizes[kColumns]} : splits(kColumns);
  std::optional<Tiling> best;
  std::tuple<double, int64_t, int64_t> least{std::numeric_limits<double>::infinity(), 0, 0};
  for (const auto& [lines, rows] : row_splits(step, tiling, granules[kRows])) {
    for (const int64_t columns : widths) {
      tiling.tile = {1, rows, columns, tiling.sizes[kDepth], lines};
      // The whole depth needs no partial sums, so it may fit where a part does not.
      if (!fit(tiling, kDepth, {depths[0]}) && !fit(tiling, kDepth, depths)) continue;
      for (const Order& order : kOrders) {
        tiling.order = order;
        const double size_bytes = traffic_bytes(step, tiling, target, plan);
        const std::tuple cost{tiling.has_boxes ? std::round(size_bytes) : size_bytes, tiling.count(kDepth),
                              tiling.count(kLines) * tiling.count(kRows) * tiling.count(kColumns)};
        if (cost < least) std::tie(least, best) = std::pair(cost, tiling);
      }
    }
  }
  return best;
}

std::optional<Tiling> fitted(const Step& step, const Tiling& whole, const Target& target, const ChipPlan& plan) {
  if (tile_footprint_bytes(step, whole, plan) <= area_bytes(step, target, plan)) return whole;
  // Whole passes of the array if those fit, else the largest parts of one that do.
  Extents granules{1, target.matrix.rows, target.matrix.columns, target.matrix.rows, 1};
  while (true) {
    if (std::optional<Tiling> found = search(step, whole, granules, target, plan)) return found;
    if (granules == kOnePoint) return std::nullopt;
    for (int64_t& granule : granules) granule = ceil_div(granule, 2);
  }
}

// The even splits, and the granule times each power of two.
Dims fine_splits(int64_t size, int64_t granule) {
  Dims extents = even_splits(size, granule);
  for (int64_t extent = granule; extent < size; extent *= 2) {
    if (std::ranges::count(extents, extent) == 0) extents.push_back(extent);
  }
  return extents;
}

// The least traffic is not always the least time. A layer that fits whole overlaps none of its transfers with its work,
// and shallow tiles fill and drain the array too often.
Tiling quickest(const Step& step, const Tiling& least_traffic, const Target& target, const ChipPlan& plan) {
  Tiling best = least_traffic;
  double least_seconds = tiled_seconds(step, best, target, plan);
  const Dims widths = fine_splits(best.sizes[kColumns], target.matrix.columns);
  const Dims depths = fine_splits(best.sizes[kDepth], target.matrix.rows);
  Tiling trial = best;
  for (const auto& [lines, rows] : row_splits(step, best, target.matrix.rows)) {
    for (const int64_t columns : widths) {
      for (const int64_t depth : depths) {
        trial.tile = {least_traffic.tile[kBatch], rows, columns, depth, lines};
        if (tile_footprint_bytes(step, trial, plan) > area_bytes(step, target, plan)) continue;
        for (const Order& order : kOrders) {
          trial.order = order;
          // Rounding alone is no reason to move more bytes.
          const double seconds = tiled_seconds(step, trial, target, plan);
          if (seconds < least_seconds * (1 - 1e-9)) std::tie(least_seconds, best) = std::pair(seconds, trial);
        }
      }
    }
  }
  return best;
}

}  // namespace

Axes Tiling::split_axes() const {
  Axes axes = 0;
  for (int axis = 0; axis < kAxisCount; ++axis) axes |= tile[axis] < sizes[axis] ? axis_bit(axis) : 0;
  return axes;
}

double Tiling::share(const Step& step, const Access& access, const Extents& extents) const {
  double size_bytes = has_boxes ? access.box.point_bytes : access.size_bytes;
  for (int axis = 0; axis < kAxisCount; ++axis) {
    if ((axes_of(access) & axis_bit(axis)) == 0) continue;
    if (!has_boxes) {
      if (extents[axis] != sizes[axis])
        size_bytes *= static_cast<double>(extents[axis]) / static_cast<double>(sizes[axis]);
    } else {
      size_bytes *= static_cast<double>(box_extent(step, access, extents, axis));
    }
  }
  return size_bytes;
}

double Tiling::burst_ratio(const Step& step, const Access& access, const Extents& extents, const Target& target) const {
  const bool is_commanded = has_commanded_beats(target) && has_boxes && step.nest->slide;
  if (target.dram.burst_bytes == 1 || (access.run_bytes == 0 && !is_commanded)) return 1;
  double run_bytes = access.run_bytes;
  if (is_commanded) {
    run_bytes = commanded_run_bytes(step, access, extents);
  } else if (const std::optional<Axis> inner = access.box.inner_axis;
             has_boxes && inner && extents[*inner] < sizes[*inner]) {
    run_bytes =
        std::min(run_bytes, static_cast<double>(box_extent(step, access, extents, *inner) * size_bytes(access.dtype)));
  }
  const auto burst_bytes = static_cast<double>(target.dram.burst_bytes);
  return std::ceil(run_bytes / burst_bytes) * burst_bytes / run_bytes;
}

Extents Tiling::work(const Step& step, const Extents& extents, const Target& target) const {
  if (!has_boxes) return extents;
  const int64_t channels = pads_taps(step, target) ? round_up(extents[kDepth], target.matrix.rows) : extents[kDepth];
  return {extents[kBatch], extents[kLines] * extents[kRows], extents[kColumns], step.taps * channels, 1};
}

double Tiling::sum_bytes(const Step& step) const {
  const auto [batch, rows, columns, depth, lines] = tile;
  if (step.kind == Step::Kind::kAttention) return kSumBytes * rows * (depth + step.value_width);
  return depth < sizes[kDepth] ? kSumBytes * batch * rows * columns * lines : 0;
}

Tiling whole_tiling(const Step& step, const Target& target, bool has_boxes) {
  Extents sizes = has_boxes ? step.nest->sizes : step.sizes;
  if (!has_boxes && pads_taps(step, target))
    sizes[kDepth] = step.taps * round_up(sizes[kDepth] / step.taps, target.matrix.rows);
  return {sizes, sizes, has_boxes};
}

double tile_footprint_bytes(const Step& step, const Tiling& tiling, const ChipPlan& plan) {
  const Axes split = tiling.split_axes();
  double total = 0;
  for (const Access& access : step.accesses) {
    if (!plan.is_in_dram(access)) continue;
    const double size_bytes = tiling.share(step, access, tiling.tile);
    total += size_bytes * ((tiling.axes_of(access) & split) != 0 ? 2 : 1);
  }
  return total + tiling.sum_bytes(step);
}

Tiling choose_tiling(const Step& step, const Target& target, const ChipPlan& plan) {
  if (step.nest && target.sram.tiles != Target::Tiles::kFlat) {
    if (const std::optional<Tiling> found = fitted(step, whole_tiling(step, target, true), target, plan)) {
      const bool is_priced = target.sram.prices_tiles && step.kind == Step::Kind::kProduct;
      return is_priced ? quickest(step, *found, target, plan) : *found;
    }
  }
  const Tiling whole = whole_tiling(step, target, false);
  return fitted(step, whole, target, plan).value_or(Tiling{whole.sizes});
}

}  // namespace npu::timing
