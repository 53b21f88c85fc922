// A convolution with many small groups, as in ResNeXt and RegNet. A product for each group would leave most of a tile
// empty, so all the groups' filters are the columns of one product, in which each column reads its own group's pixels.
#pragma once

#include <algorithm>
#include <optional>

#include "device_model/engines/matrix/window_pieces.h"

namespace npu {

// Makes the last axis of each operand run through all the groups. Returns false if the strides of one forbid it.
bool join_groups(std::vector<isa::Operand>& operands);

// The instruction with its epilogue's operands joined, if each group has 4 or 8 channels and as many filters.
template <class Instruction>
std::optional<Instruction> with_joined_groups(Instruction instruction) {
  const int64_t groups = instruction.outputs[0].sizes[0];
  const int64_t size = instruction.outputs[0].sizes[2];
  const bool suits = (size == 4 || size == 8) && groups * size >= isa::kPanelColumns &&
                     groups * size == instruction.image.sizes[3] && WindowPieces::suits(instruction.window) &&
                     std::ranges::count(instruction.epilogue, VectorOp::kOffset, &isa::Step::op) == 0 &&
                     join_groups(instruction.outputs) && join_groups(instruction.inputs);
  return suits ? std::optional(std::move(instruction)) : std::nullopt;
}

std::optional<Routine> prepare_small_groups(const isa::Convolution& convolution);
// It runs `general` for weights that have zero points, and is just that if the groups do not suit.
Routine prepare_small_groups(const isa::IntegerConvolution& convolution, Routine general);

}  // namespace npu
