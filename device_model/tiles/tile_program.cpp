#include "device_model/tiles/tile_program.h"

#include <stdexcept>
#include <utility>

namespace npu::tiles {
namespace {

using namespace timing;

Box box_of(const Extents& extents) {
  Box box;
  for (int axis = 0; axis < kAxisCount; ++axis) box[axis].count = extents[axis];
  return box;
}

class TileWriter {
 public:
  TileWriter(const Workload& workload, const Target& target, const ChipPlan& plan)
      : workload_(workload), plan_(plan), program_{target.sram.size_bytes} {
    for (int index = 0; index < std::ssize(plan.steps); ++index) {
      add_resident(index);
      const int cascade = plan.steps[index].cascade;
      if (cascade < 0) {
        add_step(index);
      } else if (plan.cascades[cascade].first_step == index) {
        for (int64_t image = 0; image < plan.cascades[cascade].images; ++image)
          add_image(plan.cascades[cascade], image);
      }
    }
  }

  TileProgram finish() { return std::move(program_); }

 private:
  // What a box of the step's loops needs of an operand. Its place is set only if the plan keeps it.
  Part part_of(int index, int number, const Box& loops) const {
    const Step& step = workload_.steps[index];
    const Access& access = step.accesses[number];
    const StepPlan& own = plan_.steps[index];
    Part part{index, number};
    Extents extents;
    for (int axis = 0; axis < kAxisCount; ++axis) {
      extents[axis] = loops[axis].count;
      if ((own.tiling.axes_of(access) & axis_bit(axis)) != 0) part.box[axis] = loops[axis];
    }
    if (own.tiling.has_boxes && access.box.is_windowed) {
      part.box[kLines] = step.nest->slide->y.sources(loops[kLines]);
      part.box[kRows] = step.nest->slide->x.sources(loops[kRows]);
    }
    part.size_bytes = own.tiling.share(step, access, extents);
    part.is_kept = !plan_.is_in_dram(access) || own.keeps(number, loops[kColumns].first);
    if (part.is_kept)
      part.offset_bytes = (plan_.is_in_dram(access) ? own.kept->place : *plan_.on_chip[access.value]).offset_bytes;
    return part;
  }

  void add_resident(int index) {
    const StepPlan& own = plan_.steps[index];
    for (int number = 0; number < std::ssize(workload_.steps[index].accesses); ++number) {
      Box loops = box_of(own.tiling.sizes);
      if (own.keeps(number, 0)) loops[kColumns].count = own.kept->columns;
      const Part part = part_of(index, number, loops);
      const Value& value = workload_.values[workload_.steps[index].accesses[number].value];
      if (part.is_kept && value.kind != Value::Kind::kTemporary) program_.resident.push_back(part);
    }
  }

  Tile& add_tile(Stage& stage) {
    if (++tile_count_ > kMaxTiles)
      throw std::length_error("the program has over " + std::to_string(kMaxTiles) + " tiles");
    return stage.tiles.emplace_back();
  }

  // An operand that changes from tile to tile has two buffers, which take turns.
  void add_step(int index) {
    struct Buffers {
      std::array<int64_t, 2> offsets_bytes;
      size_t turn = 1;
      std::optional<Box> loops;  // Those that the present one was filled for.
    };
    const Step& step = workload_.steps[index];
    const StepPlan& own = plan_.steps[index];
    const Tiling& tiling = own.tiling;
    Stage stage{index, index, tiling.has_boxes, {}, {}, own.prefetched, own.prefetch};
    std::vector<Buffers> buffers;
    int64_t free_offset = 0;
    for (const Access& access : step.accesses) {
      const auto size_bytes =
          plan_.is_in_dram(access) ? static_cast<int64_t>(tiling.share(step, access, tiling.tile)) : 0;
      const int64_t second_offset =
          free_offset + ((tiling.axes_of(access) & tiling.split_axes()) != 0 ? size_bytes : 0);
      buffers.push_back({{free_offset, second_offset}});
      free_offset = second_offset + size_bytes;
    }
    Box loops = box_of(tiling.tile);
    do {
      Tile& tile = add_tile(stage);
      const bool ends_sums = loops[kDepth].first + loops[kDepth].count == tiling.sizes[kDepth];
      Pass& pass = tile.passes.emplace_back(Pass{index,
                                                 loops,
                                                 {},
                                                 loops[kDepth].first == 0,
                                                 ends_sums,
                                                 free_offset,
                                                 static_cast<int64_t>(tiling.sum_bytes(step))});
      for (int number = 0; number < std::ssize(step.accesses); ++number) {
        const Access& access = step.accesses[number];
        Part& part = pass.operands.emplace_back(part_of(index, number, loops));
        Buffers& pair = buffers[number];
        Box followed;
        for (int axis = 0; axis < kAxisCount; ++axis) {
          if ((tiling.axes_of(access) & axis_bit(axis)) != 0) followed[axis] = loops[axis];
        }
        const bool is_new = std::exchange(pair.loops, followed) != followed;
        if (part.is_kept) continue;
        if (is_new) pair.turn ^= 1;
        part.offset_bytes = pair.offsets_bytes[pair.turn];
        if (access.is_write ? ends_sums : is_new) (access.is_write ? tile.stores : tile.loads).push_back(part);
      }
    } while (advance(tiling, loops));
    program_.stages.push_back(std::move(stage));
  }

  static bool advance(const Tiling& tiling, Box& loops) {
    for (size_t level = kAxisCount; level-- > 0;) {
      const Axis axis = tiling.order[level];
      const int64_t next = loops[axis].first + tiling.tile[axis];
      loops[axis].first = next < tiling.sizes[axis] ? next : 0;
      loops[axis].count = std::min(tiling.tile[axis], tiling.sizes[axis] - loops[axis].first);
      if (loops[axis].first != 0) return true;
    }
    return false;
  }

  // Whole lines of one image.
  Part lines_of(int index, int number, const Ring& ring, int64_t image, const Range& lines) const {
    Part part = part_of(index, number, box_of(plan_.steps[index].tiling.sizes));
    if (!part.is_kept) part.offset_bytes = ring.offset_bytes;
    if (ring.lines == 0) return part;
    const Step& step = workload_.steps[index];
    if (step.accesses[number].box.is_windowed) part.box[kRows] = {0, step.nest->slide->x.inputs};
    part.box[kLines] = {image * ring.pace.lines + lines.first, lines.count};
    part.size_bytes = static_cast<double>(lines.count) * ring.line_bytes;
    part.ring_lines = ring.lines;
    return part;
  }

  void add_stripe(const Cascade& cascade, int index, int64_t image, int64_t stripe, Tile& tile) const {
    const Step& step = workload_.steps[index];
    const auto& [pace, rings] = cascade.layers[index - cascade.first_step];
    const Range lines = pace.at(stripe);
    Pass pass{index, box_of(plan_.steps[index].tiling.sizes)};
    pass.box[kLines] = {image * pace.lines + lines.first, lines.count};
    for (int number = 0; number < std::ssize(rings); ++number) {
      const Access& access = step.accesses[number];
      const Ring& ring = rings[number];
      Range needed = lines;
      if (access.box.is_windowed) {
        const SlideAxis& down = step.nest->slide->y;
        needed.first = std::clamp<int64_t>(down.window.source(lines.first, 0), 0, down.inputs);
        const int64_t end = down.window.source(lines.first + lines.count - 1, 0) + down.reach();
        needed.count = std::clamp(end, needed.first, down.inputs) - needed.first;
      }
      pass.operands.push_back(lines_of(index, number, ring, image, needed));
      if (ring.lines == 0 || ring.is_inner || !plan_.is_in_dram(access) || ring.pace.at(stripe).count == 0) continue;
      (access.is_write ? tile.stores : tile.loads)
          .push_back(lines_of(index, number, ring, image, ring.pace.at(stripe)));
    }
    if (lines.count > 0) tile.passes.push_back(std::move(pass));
  }

  void add_image(const Cascade& cascade, int64_t image) {
    Stage stage{cascade.first_step, cascade.last_step()};
    for (int index = stage.first_step; image == 0 && index <= stage.last_step; ++index) {
      const std::vector<Ring>& rings = cascade.layers[index - stage.first_step].rings;
      for (int number = 0; number < std::ssize(rings); ++number) {
        const Part part = lines_of(index, number, rings[number], 0, {});
        if (rings[number].lines == 0 && !part.is_kept) stage.weights.push_back(part);
      }
    }
    for (int64_t stripe = cascade.first_stripe; stripe <= cascade.last_stripe; ++stripe) {
      Tile& tile = add_tile(stage);
      for (int index = stage.first_step; index <= stage.last_step; ++index)
        add_stripe(cascade, index, image, stripe, tile);
    }
    program_.stages.push_back(std::move(stage));
  }

  const Workload& workload_;
  const ChipPlan& plan_;
  TileProgram program_;
  int64_t tile_count_ = 0;
};

}  // namespace

TileProgram write_tiles(const Workload& workload, const Target& target, const ChipPlan& plan) {
  return TileWriter(workload, target, plan).finish();
}

}  // namespace npu::tiles
