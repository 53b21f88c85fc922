// Eager calls are launched one by one, as the modelled chip runs them. Meanwhile each thread notes how its calls feed
// each other. Once a run of them has been seen twice, it is compiled as one graph that computes only the results that
// the program still holds, and the device may run that in their place. The bits are the same.
#pragma once

#include "csrc/aten/fusion/piece.h"
#include "csrc/aten/lowered_program.h"

namespace npu::aten {

// As program.launch(), where `piece` is the program's graph.
void launch_in_run(const LoweredProgram& program, const std::shared_ptr<const Piece>& piece,
                   std::span<const uint64_t> arguments, c10::DeviceIndex device);

}  // namespace npu::aten
