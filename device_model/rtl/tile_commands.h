// A stage of a tile program as commands. Each beat is one: a tile's pass, the next tile's loads and the last one's
// store.
#pragma once

#include <functional>

#include "device_model/rtl/layer.h"

namespace npu::rtl {

// Where a layer's operands are in DRAM, each dense. The image and the results are channels-last.
struct Placement {
  uint32_t image = 0;
  uint32_t scales = 0;
  uint32_t biases = 0;
  uint32_t out = 0;
  // Lays out these weights by tap, channel and column.
  std::function<uint32_t(const timing::Range& channels, const timing::Range& columns)> weights;
};

void append(const TileCommand& tile, std::vector<uint64_t>& words);

// Throws std::invalid_argument for a box that leaves its operand, or a part that leaves SRAM.
std::vector<uint64_t> tile_commands(const Layer& layer, const tiles::Stage& stage, const Placement& placement);

}  // namespace npu::rtl
