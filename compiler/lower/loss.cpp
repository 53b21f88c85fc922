// Losses that compare two tensors element by element.
#include "compiler/lower/axes.h"
#include "compiler/lower/families.h"
#include "compiler/lower/formulas.h"

namespace npu::compiler {
namespace {

// `formula` of the difference, reduced as argument 2 says: 0 is not at all, 1 is to the mean and 2 is to the sum.
Value elementwise_loss(const Call& call, const std::function<Value(Value)>& formula) {
  const DType dtype = result_type(call, {0, 1});
  const int64_t reduction = call.integer(2);
  NPU_SUPPORTS(is_float(dtype) && reduction >= 0 && reduction <= 2, "its type or its reduction is unusual");
  const Value losses = formula(widen_as(call.tensor(0), dtype) - widen_as(call.tensor(1), dtype));
  if (reduction == 0) return convert(losses, dtype);
  const Value total = reshape(reduce(VectorOp::kReduceSum, losses, axis_range(0, losses.rank())), {});
  return convert(reduction == 1 ? total / static_cast<double>(losses.count()) : total, dtype);
}

Value smooth_l1_loss(const Call& call) {
  const double beta = call.number(3);
  NPU_CHECK(beta >= 0, "smooth_l1_loss does not support negative values for beta, but got ", beta);
  return elementwise_loss(call, [&](Value difference) {
    const Value size = magnitude(difference);
    return select(less(size, beta), 0.5 * size * size / beta, size - 0.5 * beta);
  });
}

}  // namespace

void add_loss_ops(OpTable& table) {
  define(table, {"mse_loss"}, OpKind::kLikeFirst, [](const Call& call) { return elementwise_loss(call, square); });
  define(table, {"smooth_l1_loss"}, OpKind::kLikeFirst, smooth_l1_loss);
}

}  // namespace npu::compiler
