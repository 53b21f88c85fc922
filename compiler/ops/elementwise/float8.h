// The 8-bit floats. The device stores them as u8, and casts them with its arithmetic.
#pragma once

#include "compiler/ir/builder.h"

namespace npu::compiler {

struct Float8Format {
  std::string_view name;
  int mantissa_bits;  // The format with none, which scales MX blocks, has no sign and no zero either.
  int bias;
  int greatest_code;  // Of a finite value.
  int overflow_code;  // What a greater value becomes.
  int nan_code;       // 0x80 in the formats that have no negative zero.
};

// By PyTorch's name, such as "float8_e4m3fn", in either letter case. Null for any other type.
const Float8Format* float8_format(std::string_view name);

// From u8 to f32, and back, rounding to nearest even.
Value decode_float8(Value codes, const Float8Format& format);
Value encode_float8(Value values, const Float8Format& format);

}  // namespace npu::compiler
