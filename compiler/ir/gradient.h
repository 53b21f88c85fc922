// Reverse-mode differentiation of a piece of the graph, so that a backward op can be lowered from its forward one.
#pragma once

#include <functional>

#include "compiler/ir/builder.h"

namespace npu::compiler {

// The gradient of the sum of `function(at) * seed` with respect to `at`. Both values are of one float compute type.
// The function may use views, gathers, pads, concatenations, sums, and the elementwise steps of plain arithmetic.
Value gradient(const std::function<Value(Value)>& function, Value at, Value seed);

// The transpose of a linear function from tensors of `shape`, applied to `seed`.
inline Value adjoint(const std::function<Value(Value)>& function, const Shape& shape, Value seed) {
  return gradient(function, constant(seed.graph(), 0, seed.dtype(), shape), seed);
}

}  // namespace npu::compiler
