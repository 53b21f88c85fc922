#pragma once

#include "device_model/engines/engine.h"
#include "device_model/engines/host/simd/byte_kernels.h"

namespace npu {

// How a row of the table of kernels takes an instruction's pixels.
struct ByteReading {
  template <class Instruction>
  ByteReading(const Instruction& instruction, const simd::ByteKernels& kernels)
      : flip((instruction.image.dtype == DType::kI8) != kernels.reads_signed ? 128 : 0) {
    const auto byte = static_cast<uint8_t>(instruction.zero_point ^ flip);
    zero = kernels.reads_signed ? (byte ^ 128) - 128 : byte;
  }

  uint8_t flip;  // Turns a pixel into the byte that the kernel reads.
  int32_t zero;  // The zero point, as it reads that.
};

}  // namespace npu
