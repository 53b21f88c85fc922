// Runs a program on the board, layer by layer. The host's engines run what the RTL lacks.
//
// The host lays out each layer's operands in DRAM, and reads its results back. A result that the plan keeps in SRAM is
// read there by the next layer, unless the host has had to work on it. Only a layer's own commands count as its cycles.
#pragma once

#include "device_model/rtl/board.h"
#include "device_model/tiles/tile_program.h"

namespace npu::rtl {

struct LayerRun {
  enum class Place : uint8_t {
    kRtl,
    kModel,
    kHost,  // It only rounds an input or rearranges, which is no step of the workload.
  };

  int instruction = 0;
  const char* name = "";
  Place place = Place::kHost;
  std::string lack;  // Why the model ran it.
  int64_t cycles = 0;
  int64_t differing_results = 0;  // From those of the engines, on the same operands.
  double modelled_cycles = 0;
};

// `buffers` has the arguments, and each must have spare bytes after it. What the program writes there is the RTL's.
// Throws std::invalid_argument for a jump, or for tiles that the chip cannot hold.
std::vector<LayerRun> execute(Board& board, const Program& program, const timing::Workload& workload,
                              const tiles::TileProgram& tiles, std::span<std::byte* const> buffers);

// The same with the planner's tiles, and with the model's cycles. It refuses a program that is modelled to take over
// `most_cycles`.
std::vector<LayerRun> simulate(Board& board, const Executable& executable, const Target& target,
                               std::span<std::byte* const> buffers, double most_cycles);

// The engines may read this far past an operand.
inline constexpr size_t kSpareBytes = 256;

// A whole program on the host's engines.
void run_on_host(const Program& program, std::span<std::byte* const> buffers);

}  // namespace npu::rtl
