// A step of a workload as the RTL sees it: an integer product whose epilogue is the chip's output stage.
#pragma once

#include <variant>

#include "device_model/abi/command.h"
#include "device_model/isa/instructions.gen.h"
#include "device_model/tiles/tile_program.h"

namespace npu::rtl {

enum class Role : uint8_t { kImage, kWeights, kScales, kBiases, kOut };

// It points into its instruction.
struct Layer {
  const isa::IntegerConvolution* product = nullptr;
  std::vector<Role> roles;  // By access.
  const isa::Operand* scales = nullptr;
  const isa::Operand* biases = nullptr;
  ArrayPass pass;  // The fields that are the same for every tile.

  const isa::Operand& out() const { return product->outputs[0]; }
  int64_t channels() const { return product->image.sizes[3]; }
  int64_t columns() const { return out().sizes[2]; }
  int access_of(Role role) const { return static_cast<int>(std::ranges::find(roles, role) - roles.begin()); }
};

// The start of an operand in the host's buffers.
inline std::byte* start_of(const isa::Operand& operand, std::span<std::byte* const> buffers) {
  return buffers[operand.buffer] + operand.offset * size_bytes(operand.dtype);
}

// The layer, or else what the RTL lacks for it. That can depend on the weights, which must be in `buffers` by now.
std::variant<Layer, std::string> read_layer(const isa::Instruction& instruction, const timing::Step& step,
                                            const tiles::Stage& stage, std::span<std::byte* const> buffers);

}  // namespace npu::rtl
