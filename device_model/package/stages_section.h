// The section that a file has if some of its sizes depend on the data: those sizes, and the stage of each program.
#pragma once

#include "device_model/package/manifest.h"

namespace npu {

std::vector<uint64_t> encode_stages(const Manifest& manifest);
// Throws Fault. Manifest::verify checks what it gives.
void decode_stages(std::span<const uint64_t> words, Manifest& manifest);

}  // namespace npu
