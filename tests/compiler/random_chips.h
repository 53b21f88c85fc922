// Seeded programs and targets for the timing model and its tiles.
#pragma once

#include "device_model/program/executable.h"
#include "device_model/targets/target.h"

namespace npu::compiler {

// `usual`, unless NPU_TEST_SEEDS asks for a longer run.
int seed_count(int usual);

// Small, so that small programs have many tiles.
Target random_target(int seed);

// In turn: a graph of anything, a few large layers whose loops turn many times, and two networks of windows, in floats
// and in bytes. None has Winograd's form.
Executable random_program(int seed);

}  // namespace npu::compiler
