// Softmax, and layer, group and batch normalisation.
#include "compiler/lower/axes.h"
#include "compiler/lower/families.h"
#include "compiler/lower/formulas.h"

namespace npu::compiler {
namespace {

using enum VectorOp;

Value log_softmax(Value x, int64_t axis) {
  if (x.count() == 0) return x;
  const Value shifted = x - reduce(kReduceMax, x, {axis});
  return shifted - logarithm(reduce(kReduceSum, exponential(shifted), {axis}));
}

// Applies `formula` along the axis that argument 1 names.
Value normalize_axis(const Call& call, DType dtype, Value (*formula)(Value, int64_t)) {
  const Value self = call.tensor(0);
  const int64_t axis = wrap_axis(call.integer(1), self.rank());
  if (self.count() > 0) require_float(dtype);
  return reshape(convert(formula(widen_as(with_an_axis(self), dtype), axis), dtype), self.shape());
}

DType softmax_type(const Call& call) {
  NPU_CHECK(!call.flag(2), "softmax with half to float conversion is not supported");
  return call.tensor(0).dtype();
}

// The one type of the parameters at `indices`: the input's, or f32 beside a half input. Statistics have it too.
DType parameter_type(const Call& call, std::initializer_list<size_t> indices) {
  const DType input = require_float(call.tensor(0).dtype());
  std::optional<Value> first;
  for (const size_t index : indices) {
    if (!call.has(index)) continue;
    if (!first) first = call.tensor(index);
    require_same_type(*first, call.tensor(index));
  }
  const DType dtype = first ? first->dtype() : input;
  NPU_CHECK(dtype == input || (is_half(input) && dtype == DType::kF32), "mixed dtype: an input of ", name_of(input),
            " cannot have parameters of ", name_of(dtype));
  return dtype;
}

struct Standardized {
  Value values;
  Value mean;
  Value inverse_deviation;
};

// Over the axes from `first_axis` on. Centring before squaring keeps the variance accurate when the mean is large.
Standardized standardize(Value x, int64_t first_axis, double epsilon) {
  const Dims axes = axis_range(first_axis, x.rank());
  const auto count = static_cast<double>(element_count(permuted(x.shape(), axes)));
  const Value mean = reduce(kReduceSum, x, axes) / std::max(count, 1.0);
  const Value centered = x - mean;
  const Value inverse_deviation = 1 / square_root(reduce(kReduceSum, square(centered), axes) / count + epsilon);
  return {centered * inverse_deviation, mean, inverse_deviation};
}

Results layer_norm(const Call& call) {
  const Value input = call.tensor(0);
  const Dims shape = input.shape();
  const Dims row = call.integers(1);
  NPU_CHECK(!row.empty() && row.size() <= shape.size() && std::equal(row.rbegin(), row.rend(), shape.rbegin()),
            "Given normalized_shape=", to_string(row),
            ", expected an input that ends in those dimensions, at least one, but got input of size ",
            to_string(shape));
  const DType statistics = parameter_type(call, {2, 3});
  const auto parameter = [&](size_t index) {
    NPU_CHECK(call.tensor(index).shape() == row, "Expected weight and bias to be of same shape as normalized_shape ",
              to_string(row), ", but got ", to_string(call.tensor(index).shape()));
    return widen(call.tensor(index));
  };
  auto [y, mean, inverse_deviation] = standardize(widen(input), input.rank() - std::ssize(row), call.number(4));
  if (call.has(2)) y = y * parameter(2);
  if (call.has(3)) y = y + parameter(3);
  return {convert(y, input.dtype()), convert(mean, statistics), convert(inverse_deviation, statistics)};
}

// Argument `index`, which has a value for each channel of the input.
Value per_channel(const Call& call, size_t index) {
  const Value input = call.tensor(0);
  const Value parameter = call.tensor(index);
  NPU_CHECK(parameter.count() == input.size(1), "expected a parameter with one element for each channel of the input ",
            to_string(input.shape()), ", but got one of shape ", to_string(parameter.shape()));
  return widen(reshape(parameter, {input.size(1)}));
}

Results group_norm(const Call& call) {
  const Value input = call.tensor(0);
  const int64_t batch = call.integer(3);
  const int64_t channels = call.integer(4);
  const int64_t pixels = call.integer(5);
  const int64_t groups = call.integer(6);
  NPU_CHECK(
      input.rank() >= 2 && input.size(0) == batch && input.size(1) == channels && groups > 0 && channels % groups == 0,
      "Expected number of channels in input to be divisible by num_groups, but got input of shape ",
      to_string(input.shape()), " and num_groups=", groups);
  const DType statistics = parameter_type(call, {1, 2});
  const Dims grouped{groups, channels / groups, 1};
  auto [y, mean, inverse_deviation] =
      standardize(widen(reshape(input, {batch, groups, grouped[1], pixels})), 2, call.number(7));
  if (call.has(1)) y = y * reshape(per_channel(call, 1), grouped);
  if (call.has(2)) y = y + reshape(per_channel(call, 2), grouped);
  return {reshape(convert(y, input.dtype()), input.shape()), reshape(convert(mean, statistics), {batch, groups}),
          reshape(convert(inverse_deviation, statistics), {batch, groups})};
}

// The scale and the shift depend on the parameters alone, so they are computed once and join a convolution's epilogue.
Standardized batch_norm(const Call& call, double epsilon) {
  const Value input = call.tensor(0);
  NPU_CHECK(input.rank() >= 2, "batch norm expects an input with channels, but got the shape ",
            to_string(input.shape()));
  NPU_CHECK(call.has(3) && call.has(4), "running_mean and running_var must be defined in evaluation mode");
  parameter_type(call, {1, 2, 3, 4});
  const Value mean = per_channel(call, 3);
  const Value inverse_deviation = 1 / square_root(per_channel(call, 4) + epsilon);
  const Value scale = call.has(1) ? inverse_deviation * per_channel(call, 1) : inverse_deviation;
  const Value shift = call.has(2) ? per_channel(call, 2) - mean * scale : map(kNeg, {mean * scale});
  const Value product = widen(input) * with_trailing_axes(scale, input.rank() - 2);
  return {convert(product + with_trailing_axes(shift, input.rank() - 2), input.dtype()), mean, inverse_deviation};
}

// As on the CPU, inference saves no statistics.
Results eager_batch_norm(const Call& call) {
  NPU_SUPPORTS(!call.flag(5), "batch norm is in training mode");
  const Value output = batch_norm(call, call.number(7)).values;
  const Value nothing = constant(call.graph, 0, parameter_type(call, {1, 2, 3, 4}), {0});
  return {output, nothing, nothing};
}

// Tracing expects an accelerator to return the statistics that it used.
Results traced_batch_norm(const Call& call) {
  const auto [output, mean, inverse_deviation] = batch_norm(call, call.number(6));
  return {output, mean, inverse_deviation};
}

}  // namespace

void add_normalization_ops(OpTable& table) {
  define(table, {"_softmax"}, OpKind::kContiguous, [](const Call& call) {
    return normalize_axis(call, softmax_type(call), [](Value x, int64_t axis) { return softmax(x, axis); });
  });
  define(table, {"_safe_softmax"}, OpKind::kContiguous, [](const Call& call) {
    return normalize_axis(call, call.dtype_or(2, call.tensor(0).dtype()),
                          [](Value x, int64_t axis) { return softmax(x, axis, true); });
  });
  define(table, {"_log_softmax"}, OpKind::kContiguous,
         [](const Call& call) { return normalize_axis(call, softmax_type(call), log_softmax); });
  define(table, {"native_layer_norm"}, OpKind::kContiguous, layer_norm);
  define(table, {"native_group_norm"}, OpKind::kImage, group_norm);
  define(table, {"native_batch_norm"}, OpKind::kImage, eager_batch_norm);
  define(table, {"_native_batch_norm_legit_no_training"}, OpKind::kCompiledOnly, traced_batch_norm);
  define(table, {"_batch_norm_no_update"}, OpKind::kCompiledOnly, [](const Call& call) {
    Results results = traced_batch_norm(call);
    results.push_back(constant(call.graph, 0, DType::kU8, {0}));  // The workspace that cuDNN would reserve.
    return results;
  });
}

}  // namespace npu::compiler
