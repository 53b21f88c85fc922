// Python's arithmetic, on sizes that may be known only at launch.
//
// The ops are named "sym::" and then add, sub, mul, truediv, floordiv, mod, pow, neg, abs, max, min, lshift, rshift,
// and, or, xor, not, eq, ne, lt, le, gt, ge, ite, float, floor, ceil, trunc, round, is_integer, single (which rounds to
// float32), or a function of one float such as sqrt. With them go ATen's sym_size.int and sym_numel, and
// _assert_scalar, which refuses sizes. _local_scalar_dense gives a number that the device holds: see device_numbers.h.
#pragma once

#include "compiler/model/scaled_size.h"
#include "compiler/ops/call.h"

namespace npu::model {

// A float that depends on sizes. The device computes it, in float64 as Python would.
struct LateFloat {
  compiler::Value value;
  double example;
  compiler::Shape sizes;
  std::optional<ScaledSize> scaled;  // If it is no more than that.

  // The example, with guards that fix the sizes in it.
  double fixed() const;
};

// What an operand is while a module is replayed.
using Item = std::variant<compiler::Attribute, LateFloat>;

// The program asserts that its sizes are not these.
class BrokenCondition : public compiler::InvalidArgument {
 public:
  using InvalidArgument::InvalidArgument;
};

bool is_arithmetic(std::string_view op);

// A comparison adds a guard for its answer. So does whatever formulas cannot express, by fixing the sizes in it.
Item calculate(compiler::Graph& graph, std::string_view op, const std::vector<Item>& operands);

}  // namespace npu::model
