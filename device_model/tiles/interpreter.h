// Runs a tile program on real data, inside an SRAM of the target's size. It is slow, and exists to prove plans right.
//
// A pass sees only the bytes at the places that it names. They go to the engines with every other element of the
// operands spoilt, and only the pass's own results are taken. So a short halo, a buffer that is reused too soon or two
// things in one place each change the bits. A pass over part of the depth hands its factors on to the pass that ends
// the sums, and spoils the place of the partial sums.
#pragma once

#include <cstddef>

#include "device_model/tiles/tile_program.h"

namespace npu::tiles {

struct Movement {
  double dram_bytes = 0;  // Without the resident weights.
  int64_t highest_sram_byte = 0;
  int64_t passes = 0;
};

// `workload` describes `program` in its own types, and `arguments` holds its arguments, derived constants included.
// Throws std::logic_error for an access outside SRAM, for data that is not where the tiles say, for a jump, and
// for Winograd's form of a convolution, which a chip would not use.
Movement interpret(const Program& program, const timing::Workload& workload, const TileProgram& tiles,
                   std::span<std::vector<std::byte>> arguments);

}  // namespace npu::tiles
