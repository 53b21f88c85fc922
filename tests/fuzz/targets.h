// What is fuzzed: by libFuzzer in `make fuzz`, and with seeded mutations in the runtime's tests.
// Each says whether the bytes were accepted, and lets through any exception that is not a refusal.
#pragma once

#include <string_view>

namespace npu::fuzz {

// The manifest of a .npu file, past its checksum.
bool manifest(std::string_view bytes);
bool npy(std::string_view bytes);

}  // namespace npu::fuzz
