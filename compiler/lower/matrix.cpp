// Products of matrices and vectors.
#include "compiler/lower/families.h"
#include "compiler/lower/formulas.h"

namespace npu::compiler {
namespace {

void check_factors(Value a, int64_t a_rank, Value b, int64_t b_rank) {
  NPU_CHECK(a.rank() == a_rank && b.rank() == b_rank, "expected a ", a_rank, "-D and a ", b_rank,
            "-D tensor, but got the shapes ", to_string(a.shape()), " and ", to_string(b.shape()));
  NPU_CHECK(a.size(a_rank - 1) == b.size(std::max<int64_t>(b_rank - 2, 0)) && (a_rank < 3 || a.size(0) == b.size(0)),
            "mat1 and mat2 shapes cannot be multiplied (", to_string(a.shape()), " and ", to_string(b.shape()), ")");
  require_same_type(a, b);
  require_not_bool(a.dtype());
}

// Of the arguments `first` and `first + 1`, in their compute type.
Value product(const Call& call, size_t first, int64_t a_rank, int64_t b_rank) {
  const Value a = call.tensor(first);
  const Value b = call.tensor(first + 1);
  check_factors(a, a_rank, b, b_rank);
  if (b_rank > 1) return matmul(a, b);
  // One column would fill a sixteenth of the matrix engine's panel, so a vector is a reduction of each row.
  Dims shape = a.shape();
  shape.pop_back();
  return reshape(reduce(VectorOp::kReduceSum, widen(a) * widen(b), {a_rank - 1}), shape);
}

// beta * self + alpha * product. With a beta of 0, NaNs in self do not spread.
Value add_to_product(const Call& call, Value product) {
  const Value self = call.tensor(0);
  require_same_type(self, call.tensor(1));
  const Value bias = broadcast(widen(self), product.shape());
  const Value beta = checked_scalar(call, 3, product.dtype());
  const Value term = scaled(product, checked_scalar(call, 4, product.dtype()));
  return convert(call.number(3) == 0 ? term : term + scaled(bias, beta), self.dtype());
}

}  // namespace

void add_matrix_ops(OpTable& table) {
  const auto plain = [](int64_t a_rank, int64_t b_rank) {
    return [=](const Call& call) { return convert(product(call, 0, a_rank, b_rank), call.tensor(0).dtype()); };
  };
  const auto with_bias = [](int64_t a_rank, int64_t b_rank) {
    return [=](const Call& call) { return add_to_product(call, product(call, 1, a_rank, b_rank)); };
  };
  define(table, {"mm"}, OpKind::kContiguous, plain(2, 2), /*weight_argument=*/1);
  define(table, {"addmm"}, OpKind::kContiguous, with_bias(2, 2), /*weight_argument=*/2);
  define(table, {"bmm"}, OpKind::kContiguous, plain(3, 3));
  define(table, {"baddbmm"}, OpKind::kContiguous, with_bias(3, 3));
  define(table, {"mv"}, OpKind::kContiguous, plain(2, 1));
  define(table, {"addmv"}, OpKind::kContiguous, with_bias(2, 1));
  define(table, {"dot"}, OpKind::kContiguous, plain(1, 1));
}

}  // namespace npu::compiler
