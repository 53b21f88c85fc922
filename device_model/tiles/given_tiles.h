// Tile programs that the planner did not write, such as those of a TVM schedule. Each is for a workload of one product.
#pragma once

#include "device_model/tiles/tile_program.h"
#include "device_model/timing/cost.h"

namespace npu::tiles {

// `tiles` each have one pass, and would be right if they ran strictly one after another. In the result they overlap, as
// any tile program's do. Where a tile needs a buffer that the one before still uses, a tile with no pass comes between.
// Throws std::invalid_argument for a box outside the product, or a part outside the first `area_bytes` of SRAM.
TileProgram overlap_tiles(const timing::Workload& workload, int64_t area_bytes, std::vector<Tile> tiles);

// The seconds and the DRAM bytes of a launch, beat by beat. For the planner's tiles, they are the timing model's.
timing::Cost price_tiles(const timing::Workload& workload, const Target& target, const TileProgram& program);

}  // namespace npu::tiles
