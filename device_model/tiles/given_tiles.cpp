#include "device_model/tiles/given_tiles.h"

#include <algorithm>
#include <stdexcept>

#include "device_model/timing/commanded_beats.h"
#include "device_model/timing/engine_costs.h"
#include "device_model/timing/pricing.h"

namespace npu::tiles {
namespace {

using namespace timing;

const Step& lone_product(const Workload& workload) {
  if (workload.steps.size() != 1 || workload.steps[0].kind != Step::Kind::kProduct || !workload.steps[0].nest)
    throw std::invalid_argument("the program is not one product");
  return workload.steps[0];
}

Extents counts_of(const Box& box) {
  Extents counts;
  std::ranges::transform(box, counts.begin(), &Range::count);
  return counts;
}

void check_box(const Step& step, const Box& box) {
  for (int axis = 0; axis < kAxisCount; ++axis) {
    const auto [first, count, stride] = box[axis];
    if (first < 0 || count < 1 || stride != 1 || count > step.nest->sizes[axis] - first)
      throw std::invalid_argument("a tile is out of bounds");
  }
}

void check_place(int64_t offset_bytes, double size_bytes, int64_t area_bytes) {
  if (offset_bytes < 0 || static_cast<double>(offset_bytes) + size_bytes > static_cast<double>(area_bytes))
    throw std::invalid_argument("a tile is outside its area of SRAM");
}

void measure_parts(const Step& step, int64_t area_bytes, std::vector<Part>& parts) {
  const Tiling whole{step.nest->sizes, step.nest->sizes, true};
  for (Part& part : parts) {
    check_box(step, part.box);
    part.size_bytes = whole.share(step, step.accesses.at(part.access), counts_of(part.box));
    check_place(part.offset_bytes, part.size_bytes, area_bytes);
  }
}

bool share_bytes(const Part& a, const Part& b) {
  const auto distance = static_cast<double>(a.offset_bytes - b.offset_bytes);
  return distance < b.size_bytes && -distance < a.size_bytes;
}

// Until the sums end, a pass uses only the factors.
bool touches(const Step& step, const Pass& pass, const Part& part) {
  return std::ranges::any_of(pass.operands, [&](const Part& operand) {
    const bool is_factor = (step.accesses[operand.access].box.axes & axis_bit(kDepth)) != 0;
    return (is_factor || pass.ends_sums) && share_bytes(operand, part);
  });
}

}  // namespace

TileProgram overlap_tiles(const Workload& workload, int64_t area_bytes, std::vector<Tile> tiles) {
  const Step& step = lone_product(workload);
  if (tiles.empty()) throw std::invalid_argument("the program has no tiles");
  Stage stage;
  for (Tile& tile : tiles) {
    Pass& pass = tile.passes.at(0);
    check_box(step, pass.box);
    check_place(pass.sums_offset_bytes, static_cast<double>(pass.sums_bytes), area_bytes);
    for (std::vector<Part>* parts : {&tile.loads, &pass.operands, &tile.stores})
      measure_parts(step, area_bytes, *parts);
    if (!stage.tiles.empty()) {
      const Tile& before = stage.tiles.back();
      const auto must_wait = [&](const Part& load) { return touches(step, before.passes[0], load); };
      if (std::ranges::any_of(tile.loads, must_wait) ||
          std::ranges::any_of(before.stores, [&](const Part& store) { return touches(step, pass, store); })) {
        Tile between{tile.loads};
        std::erase_if(between.loads, must_wait);
        std::erase_if(tile.loads, [&](const Part& load) { return !must_wait(load); });
        stage.tiles.push_back(std::move(between));
      }
    }
    stage.tiles.push_back(std::move(tile));
  }
  return {area_bytes, {}, {std::move(stage)}};
}

Cost price_tiles(const Workload& workload, const Target& target, const TileProgram& program) {
  const Step& step = lone_product(workload);
  const Tiling whole = whole_tiling(step, target, true);
  const std::vector<Tile>& tiles = program.stages.at(0).tiles;
  Cost cost{call_seconds(workload, target) + target.instruction_cycles / target.clock_hz +
            2 * edge_latency_seconds(target)};
  // By beat. The first tile is loaded in beat 0, worked on in 1, and stored in 2.
  std::vector<double> moving(tiles.size() + 2);
  std::vector<double> working(moving.size());
  const auto transfer = [&](std::span<const Part> parts, size_t beat) {
    for (const Part& part : parts) {
      const double ratio = whole.burst_ratio(step, step.accesses[part.access], counts_of(part.box), target);
      moving[beat] += part.size_bytes * ratio / target.dram.bytes_per_second;
      cost.dram_bytes += part.size_bytes;
    }
  };
  for (size_t index = 0; index < tiles.size(); ++index) {
    transfer(tiles[index].loads, index);
    transfer(tiles[index].stores, index + 2);
    for (const Pass& pass : tiles[index].passes) {
      const TileCycles cycles =
          tile_cycles(step, target, whole.work(step, counts_of(pass.box), target), pass.ends_sums);
      working[index + 1] += std::max(cycles.matrix, cycles.vector) / target.clock_hz;
    }
  }
  for (size_t beat = 0; beat < moving.size(); ++beat) cost.seconds += beat_seconds(moving[beat], working[beat], target);
  return cost;
}

}  // namespace npu::tiles
