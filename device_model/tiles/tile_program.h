// What a chip does for a program: loads into SRAM, passes of the engines, and stores. It is a chip plan with its loops
// written out, so it grows with the sizes. The timing model prices the loops.
//
// This folder may include timing/. Only the interpreter includes engines/.
#pragma once

#include "device_model/timing/chip_plan.h"

namespace npu::tiles {

// By axis of the step's nest. For the image under a window, the lines and rows are those of the image.
using Box = std::array<timing::Range, timing::kAxisCount>;

// The axes of a box as it lies in SRAM, from the outermost. What no loop runs along, such as a weight's taps, comes
// between the batch and the depth. So an image is channels-last, and a weight is [tap][channel][column].
inline constexpr std::array kSramOrder{timing::kLines, timing::kRows, timing::kBatch, timing::kDepth, timing::kColumns};

// A box of one operand, and where it is on the chip.
struct Part {
  int step = 0;
  int access = 0;
  Box box;  // One position along each axis that the operand does not follow.
  double size_bytes = 0;
  // If so, the offset is that of the whole value, whose elements are in the order of their addresses.
  bool is_kept = false;
  int64_t offset_bytes = 0;
  int64_t ring_lines = 0;  // If not zero, line `n` is line `n % ring_lines` from the offset.
};

// The array or the lanes work through a box of one step's loops.
struct Pass {
  int step = 0;
  Box box;
  std::vector<Part> operands;  // By access.
  bool starts_sums = true;
  bool ends_sums = true;  // The epilogue runs, and writes the results. Until then the sums are 4 bytes each.
  int64_t sums_offset_bytes = 0;
  int64_t sums_bytes = 0;
};

// While a tile's passes run, the tile before is stored and the tile after is loaded.
struct Tile {
  std::vector<Part> loads;
  std::vector<Pass> passes;
  std::vector<Part> stores;
};

// One step, or one image's way through a cascade. Each stage ends before the next begins.
struct Stage {
  int first_step = 0;
  int last_step = 0;
  // False for a step that streams its operands, such as a sort. Its parts then say only how many bytes move.
  bool has_boxes = true;
  std::vector<Part> weights;  // Loaded before the first tile.
  std::vector<Tile> tiles;
  // The first tile's loads of these accesses may begin early, and wait in the reservation.
  std::vector<int> prefetched;
  std::optional<timing::Reservation> prefetch;
};

struct TileProgram {
  int64_t sram_bytes = 0;
  std::vector<Part> resident;  // Loaded once, and kept from run to run.
  std::vector<Stage> stages;
};

inline constexpr int64_t kMaxTiles = 1 << 20;

// Throws std::length_error for more than kMaxTiles tiles.
TileProgram write_tiles(const timing::Workload& workload, const Target& target, const timing::ChipPlan& plan);

}  // namespace npu::tiles
