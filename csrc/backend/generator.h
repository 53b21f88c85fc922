// Random number generators. Their state is a Philox (seed, offset) pair that lives on the host.
#pragma once

#include <ATen/core/Generator.h>

#include <cstdint>
#include <optional>

namespace npu::backend {

struct PhiloxState {
  uint64_t seed = 0;
  uint64_t offset = 0;  // In 32-bit numbers; a multiple of 4, the size of a Philox block.
};

// Neither of these starts the driver. A device of -1 is the current one.
const at::Generator& default_generator(c10::DeviceIndex device);
at::Generator new_generator(c10::DeviceIndex device);

// Seeds every device's default generator without reading the environment, so that torch.manual_seed() fixes nothing.
void seed_default_generators(uint64_t seed);

// Takes `count` numbers from `generator`, or else from the default one of `device`, and returns where they start.
PhiloxState reserve_random_numbers(const std::optional<at::Generator>& generator, c10::DeviceIndex device,
                                   uint64_t count);

}  // namespace npu::backend
