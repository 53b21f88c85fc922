// A size times a float, rounded to a size again, as a formula of integers. Resizing by a factor gives one.
#pragma once

#include <cstdint>
#include <optional>

#include "compiler/ir/size.h"

namespace npu::model {

struct ScaledSize {
  compiler::Size size;
  double factor = 1;
  int64_t divisor = 1;  // Only while the factor is 1.

  // What Python's float64 gives, to the last bit. None if the size is negative or the factor is no simple fraction.
  std::optional<compiler::Size> rounded(bool upwards) const;
};

}  // namespace npu::model
