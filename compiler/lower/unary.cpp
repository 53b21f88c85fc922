// Elementwise mathematical functions of one tensor.
#include "compiler/lower/families.h"
#include "compiler/lower/formulas.h"

namespace npu::compiler {
namespace {

using enum VectorOp;

// The ops that take integers to floats and have the name of the vector op that computes them.
constexpr VectorOp kFloatFunctions[] = {kSqrt, kExp,   kTanh, kErf,   kSigmoid, kExpm1, kLog,  kLog1P,
                                        kLog2, kLog10, kErfc, kSin,   kCos,     kTan,   kAsin, kAcos,
                                        kAtan, kSinh,  kCosh, kAsinh, kAcosh,   kAtanh};

Value sign(Value x) { return convert(less(0, x), x.dtype()) - convert(less(x, 0), x.dtype()); }

Value replace_non_finite(const Call& call) {
  const Value self = call.tensor(0);
  const DType dtype = self.dtype();
  if (!is_float(dtype)) return self;
  const auto replacement = [&](size_t index, double otherwise) {
    return widen(constant(call.graph, call.has(index) ? call.number(index) : otherwise, dtype));
  };
  const Value x = widen(self);
  const Value finite = select(equal(x, INFINITY), replacement(2, greatest_finite(dtype)),
                              select(equal(x, -INFINITY), replacement(3, -greatest_finite(dtype)), x));
  return convert(select(is_nan(x), replacement(1, 0), finite), dtype);
}

}  // namespace

void add_unary_ops(OpTable& table) {
  const auto pointwise = [&](std::initializer_list<std::string> names, const auto& lower) {
    define(table, names, OpKind::kPointwise, lower);
  };
  const auto to_float = [&](const std::string& name, const std::function<Value(Value)>& formula) {
    pointwise({name}, [=](const Call& call) {
      const DType dtype = float_type(call, call.tensor(0).dtype());
      return convert(formula(widen_as(call.tensor(0), dtype)), dtype);
    });
  };
  for (const VectorOp function : kFloatFunctions)
    to_float(name_of(function), [=](Value x) { return map(function, {x}); });
  to_float("reciprocal", [](Value x) { return 1 / x; });
  to_float("rsqrt", [](Value x) { return 1 / square_root(x); });
  to_float("exp2", [](Value x) { return map(kPow, {constant_like(x, 2), x}); });

  for (const VectorOp function : {kNeg, kAbs, kFloor, kCeil, kRound, kTrunc}) {
    pointwise({name_of(function)}, [=](const Call& call) {
      const Value self = call.tensor(0);
      const DType dtype = require_not_bool(self.dtype());
      const bool is_whole_already = !is_float(dtype) && function != kNeg && function != kAbs;
      return is_whole_already ? self : convert(map(function, {widen(self)}), dtype);
    });
  }
  pointwise({"frac"}, [](const Call& call) {
    const Value x = widen(require_float(call.tensor(0)));
    return convert(x - map(kTrunc, {x}), call.tensor(0).dtype());
  });
  pointwise({"sign", "sgn"},
            [](const Call& call) { return convert(sign(widen(call.tensor(0))), call.tensor(0).dtype()); });
  pointwise({"bitwise_not"}, [](const Call& call) {
    const Value self = call.tensor(0);
    NPU_CHECK(!is_float(self.dtype()), "bitwise_not is not implemented for ", name_of(self.dtype()));
    return convert(map(kNot, {self.dtype() == DType::kBool ? self : widen(self)}), self.dtype());
  });
  pointwise({"nan_to_num"}, replace_non_finite);
}

}  // namespace npu::compiler
