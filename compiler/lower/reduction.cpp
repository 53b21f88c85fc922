// Reductions and running reductions along axes.
#include "compiler/lower/axes.h"
#include "compiler/lower/families.h"
#include "compiler/lower/formulas.h"

namespace npu::compiler {
namespace {

using enum VectorOp;

// The axes of a tensor that an op reduces.
struct Extent {
  Dims axes;
  Dims result_shape;
  int64_t count = 1;  // Of the elements behind each result.

  Extent(Value source, Dims reduced, bool keep_axes) : axes(std::move(reduced)) {
    for (int64_t axis = 0; axis < source.rank(); ++axis) {
      const bool is_reduced = std::ranges::count(axes, axis) > 0;
      if (is_reduced) count *= source.size(axis);
      if (!is_reduced || keep_axes) result_shape.push_back(is_reduced ? 1 : source.size(axis));
    }
  }

  Value finish(Value reduced, DType dtype) const { return reshape(convert(reduced, dtype), result_shape); }
  Value mean(Value x) const { return reduce(kReduceSum, x, axes) / static_cast<double>(count); }
};

Extent whole(const Call& call) { return {call.tensor(0), axis_range(0, call.tensor(0).rank()), false}; }

// From the `dim` and `keepdim` arguments. No axes means all of them.
Extent along(const Call& call, size_t dim = 1, size_t keepdim = 2) {
  const Value self = call.tensor(0);
  const Dims given = call.integers(dim);
  return {self, given.empty() ? axis_range(0, self.rank()) : wrap_axes(given, self.rank()), call.flag(keepdim)};
}

// The `dtype` argument at `index`, else the type of `out`, else `otherwise`.
DType requested_type(const Call& call, size_t index, DType otherwise) {
  const DType dtype = call.dtype_or(index, call.out_dtype.value_or(otherwise));
  NPU_CHECK(call.out_dtype.value_or(dtype) == dtype, "Expected out tensor to have dtype ", name_of(dtype), ", but got ",
            name_of(*call.out_dtype), " instead");
  return dtype;
}

DType total_type(const Call& call, size_t index) {
  const DType own = call.tensor(0).dtype();
  return requested_type(call, index, is_float(own) ? own : DType::kI64);
}

Value total(const Call& call, VectorOp function, const Extent& extent, size_t dtype_index) {
  const DType dtype = total_type(call, dtype_index);
  return extent.finish(reduce(function, widen_as(call.tensor(0), dtype), extent.axes), dtype);
}

Value mean(const Call& call, const Extent& extent, size_t dtype_index) {
  const Value self = call.tensor(0);
  const DType dtype =
      require_float(requested_type(call, dtype_index, require_float(call.dtype_or(dtype_index, self.dtype()))));
  return extent.finish(extent.mean(convert(self, compute_type(dtype))), dtype);
}

Value running_total(const Call& call, ScanKind kind) {
  const Value self = call.tensor(0);
  const DType dtype = require_not_bool(total_type(call, 2));
  const int64_t axis = wrap_axis(call.integer(1), self.rank());
  return self.rank() == 0 ? convert(self, dtype) : convert(scan(kind, widen_as(self, dtype), axis), dtype);
}

void require_elements(Value self, const Extent& extent) {
  NPU_REQUIRE(OutOfRange, extent.count > 0, "Expected reduction dim to have non-zero size, but got the dims ",
              to_string(extent.axes), " of ", to_string(self.shape()));
}

Value extreme(const Call& call, VectorOp function, const Extent& extent) {
  const Value self = call.tensor(0);
  NPU_CHECK(self.count() > 0 || !call.integers(1).empty(),
            "Expected reduction dim to be specified for input.numel() == 0");
  require_elements(self, extent);
  return extent.finish(reduce(function, widen(self), extent.axes), self.dtype());
}

// The extreme values and their first positions. A NaN counts as the extreme.
Results locate_extreme(const Call& call, VectorOp function) {
  const Value self = call.tensor(0);
  const Extent extent = along(call);
  require_elements(self, extent);
  const bool is_flat = extent.axes.size() != 1;
  const Value x = widen(is_flat ? reshape(self, {self.count()}) : self);
  const int64_t axis = is_flat ? 0 : extent.axes[0];
  const Value best = reduce(function, x, {axis});
  const Value is_best = is_float(x.dtype()) ? either(equal(x, best), is_nan(x)) : equal(x, best);
  const Value candidates = select(is_best, positions(x, axis), constant(call.graph, extent.count, DType::kI64));
  return {extent.finish(best, self.dtype()), extent.finish(reduce(kReduceMin, candidates, {axis}), DType::kI64)};
}

// Whether any (kReduceMax) or all (kReduceMin) of `flags` hold. In f32 the vector engine has twice the lanes of i64.
Value reduce_flags(VectorOp function, Value flags, const Extent& extent) {
  if (extent.count == 0) return constant(flags.graph(), function == kReduceMin, DType::kBool, extent.result_shape);
  return extent.finish(reduce(function, convert(flags, DType::kF32), extent.axes), DType::kBool);
}

Value quantify(const Call& call, VectorOp function) {
  const Value self = call.tensor(0);
  // Unlike other reductions, these take an empty list to mean no axes.
  const Extent extent = call.has(1)   ? Extent(self, wrap_axes(call.integers(1), self.rank()), call.flag(2))
                        : call.has(2) ? along(call)
                                      : whole(call);
  const DType dtype = call.out_dtype.value_or(self.dtype() == DType::kU8 ? DType::kU8 : DType::kBool);
  NPU_CHECK(dtype == DType::kBool || dtype == DType::kU8, "any and all only support bool tensors for the result, got ",
            name_of(dtype));
  return convert(reduce_flags(function, convert(self, DType::kBool), extent), dtype);
}

Value is_in(const Call& call) {
  require_not_bool(call.tensor(0).dtype());
  require_not_bool(call.tensor(1).dtype());
  const Value elements = call.tensor(0);
  const Value tests = call.tensor(1);
  // Comparing every pair is the wrong method for two large sets, which the CPU sorts.
  NPU_SUPPORTS(std::min(elements.count(), tests.count()) <= 1024, "both sets have over 1024 elements");
  // The CPU compares against a flattened tensor, so a test of rank 0 promotes like any other.
  const bool has_number = call.operand(0).is_number || call.operand(1).is_number;
  const DType dtype = has_number ? result_type(call, {0, 1}) : promote_types(elements.dtype(), tests.dtype());
  const Value pairs =
      equal(widen_as(with_trailing_axes(elements, 1), dtype), widen_as(reshape(tests, {tests.count()}), dtype));
  const Value found = reduce_flags(kReduceMax, pairs, Extent(pairs, {elements.rank()}, false));
  return call.flag(3) ? map(kNot, {found}) : found;
}

// The variance or the standard deviation, and the mean.
Results spread(const Call& call, bool take_root) {
  const Value self = require_float(call.tensor(0));
  const Extent extent = along(call, 1, 3);
  const Value x = widen(self);
  const Value center = extent.mean(x);
  const double freedom = std::max(0.0, static_cast<double>(extent.count) - (call.has(2) ? call.number(2) : 1));
  const Value variance = reduce(kReduceSum, square(x - center), extent.axes) / freedom;
  return {extent.finish(take_root ? square_root(variance) : variance, self.dtype()),
          extent.finish(center, self.dtype())};
}

Value vector_norm(const Call& call) {
  const Value self = require_float(call.tensor(0));
  const double order = call.number(1);
  const Extent extent = along(call, 2, 3);
  const DType dtype = require_float(call.dtype_or(4, self.dtype()));
  NPU_CHECK(promote_types(self.dtype(), dtype) == dtype, "the dtype of the input (", name_of(self.dtype()),
            ") should be convertible without narrowing to the specified dtype (", name_of(dtype), ")");
  NPU_CHECK(extent.count > 0 || (order >= 0 && order != INFINITY), "cannot compute the ", order,
            " norm over an empty dimension of ", to_string(self.shape()), ": the operation does not have an identity");
  const Value x = widen_as(self, dtype);
  const auto sum = [&](Value terms) { return reduce(kReduceSum, terms, extent.axes); };
  const auto power = [](Value base, double exponent) { return map(kPow, {base, constant_like(base, exponent)}); };
  if (order == 0) return extent.finish(sum(convert(unequal(x, 0), x.dtype())), dtype);
  if (order == 1 || extent.count == 1) return extent.finish(sum(magnitude(x)), dtype);
  if (order == 2) return extent.finish(square_root(sum(square(x))), dtype);
  if (std::isinf(order))
    return extent.finish(reduce(order > 0 ? kReduceMax : kReduceMin, magnitude(x), extent.axes), dtype);
  return extent.finish(power(sum(power(magnitude(x), order)), 1 / order), dtype);
}

}  // namespace

void add_reduction_ops(OpTable& table) {
  const auto reduction = [&](std::initializer_list<std::string> names, auto lower) {
    define(table, names, OpKind::kContiguous, lower);
  };
  reduction({"sum"}, [](const Call& call) { return total(call, kReduceSum, whole(call), 1); });
  reduction({"sum.dim_IntList"}, [](const Call& call) { return total(call, kReduceSum, along(call), 3); });
  reduction({"prod"}, [](const Call& call) { return total(call, kReduceProd, whole(call), 1); });
  reduction({"prod.dim_int"}, [](const Call& call) { return total(call, kReduceProd, along(call), 3); });
  reduction({"mean"}, [](const Call& call) { return mean(call, whole(call), 1); });
  reduction({"mean.dim"}, [](const Call& call) { return mean(call, along(call), 3); });
  reduction({"cumsum"}, [](const Call& call) { return running_total(call, ScanKind::kSum); });
  reduction({"cumprod"}, [](const Call& call) { return running_total(call, ScanKind::kProduct); });

  const auto extremes = [&](const std::string& name, VectorOp function) {
    reduction({name}, [=](const Call& call) { return extreme(call, function, whole(call)); });
    reduction({"a" + name}, [=](const Call& call) { return extreme(call, function, along(call)); });
    reduction({name + ".dim"}, [=](const Call& call) { return locate_extreme(call, function); });
    reduction({"arg" + name}, [=](const Call& call) {
      require_not_bool(call.tensor(0).dtype());
      return locate_extreme(call, function)[1];
    });
  };
  extremes("max", kReduceMax);
  extremes("min", kReduceMin);

  reduction({"any", "any.dim", "any.dims"}, [](const Call& call) { return quantify(call, kReduceMax); });
  reduction({"all", "all.dim", "all.dims"}, [](const Call& call) { return quantify(call, kReduceMin); });
  reduction({"isin.Tensor_Tensor", "isin.Tensor_Scalar", "isin.Scalar_Tensor"}, is_in);

  reduction({"var.correction"}, [](const Call& call) { return spread(call, false)[0]; });
  reduction({"std.correction"}, [](const Call& call) { return spread(call, true)[0]; });
  reduction({"var_mean.correction"}, [](const Call& call) { return spread(call, false); });
  reduction({"std_mean.correction"}, [](const Call& call) { return spread(call, true); });
  reduction({"linalg_vector_norm"}, vector_norm);
}

}  // namespace npu::compiler
