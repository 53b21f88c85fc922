// PyTorch's fake quantisation: floats are rounded to codes and back, with a mask of those that were not clipped.
#include "compiler/ops/axes.h"
#include "compiler/ops/families.h"
#include "compiler/ops/formulas.h"

namespace npu::compiler {
namespace {

// The scale and the zero point are f32, and broadcast against the tensor.
struct FakeGrid {
  Value scale;
  Value zero;
  int64_t least;
  int64_t most;
  std::optional<int64_t> channel_axis;
  bool has_whole_zero = true;

  Value unclipped_codes(Value x) const {
    const std::optional<double> known = constant_value(scale);
    const Value steps = known ? x * double{1 / static_cast<float>(*known)} : x * (1 / scale);
    return has_whole_zero ? map(kRound, {steps}) + zero : map(kRound, {steps + zero});
  }

  Value holds(Value codes) const {
    return both(at_most(static_cast<double>(least), codes), at_most(codes, static_cast<double>(most)));
  }

  // Bytes go through a dequantize, so that a product of them runs on integers. NaN takes the least code.
  Value values_of(Value codes) const {
    const bool is_unsigned = least >= 0 && most <= UINT8_MAX;
    const bool fits_bytes = is_unsigned || (least >= INT8_MIN && most <= INT8_MAX);
    if (least != 0 || !fits_bytes) codes = replaced_if(is_nan(codes), static_cast<double>(least), codes);
    codes = clamped(codes, static_cast<double>(least), static_cast<double>(most));
    if (!fits_bytes || codes.count() == 0) return (codes - zero) * scale;
    op::Dequantize form{Dims(codes.rank()), has_whole_zero};
    if (channel_axis) form.blocks[*channel_axis] = 1;
    if (most - least < 16) form.least_nibble = least;
    const Shape shape = codes.shape();
    return emit(
        codes.graph(), form, DType::kF32, shape,
        {convert(codes, is_unsigned ? DType::kU8 : DType::kI8), broadcast(scale, shape), broadcast(zero, shape)});
  }
};

Value fake_operand(Value x) {
  NPU_SUPPORTS(is_matrix_type(x.dtype()), "it quantises ", name_of(x.dtype()));
  return widen(x);
}

Value first_element(Value x) {
  NPU_CHECK(x.count() == 1, "expected one element, but got the shape ", to_string(x.shape()));
  return convert(reshape(x, {}), DType::kF32);
}

// The least and the greatest code are the arguments from `bounds` on.
FakeGrid fake_grid(const Call& call, Value scale, Value zero, size_t bounds, std::optional<int64_t> axis = {}) {
  const int64_t least = call.integer(bounds);
  const int64_t most = call.integer(bounds + 1);
  NPU_CHECK(least <= most, "`quant_min` should be less than or equal to `quant_max`.");
  if (!axis) return {first_element(scale), first_element(zero), least, most};
  const Value self = call.tensor(0);
  NPU_CHECK(*axis >= 0 && *axis < self.rank(), "`axis` must be between 0 and number of dimensions of input");
  const auto by_channel = [&](Value vector) {
    NPU_CHECK(vector.shape() == Shape{self.size(*axis)}, "a scale or zero point of the shape ",
              to_string(vector.shape()), " does not fit axis ", *axis, " of ", to_string(self.shape()));
    return with_trailing_axes(convert(vector, DType::kF32), self.rank() - 1 - *axis);
  };
  return {by_channel(scale), by_channel(zero), least, most, axis};
}

Results fake_quantize(Value self, const FakeGrid& grid) {
  const Value codes = grid.unclipped_codes(fake_operand(self));
  return {convert(grid.values_of(codes), self.dtype()), grid.holds(codes)};
}

Results fake_quantize_if(Value flag, Value self, const FakeGrid& grid) {
  Results rounded = fake_quantize(self, grid);
  if (constant_value(first_element(flag)) == 1.0) return rounded;
  const Value is_off = equal(first_element(flag), 0);
  return {choose(is_off, self, rounded[0]), either(is_off, rounded[1])};
}

// The scale and the zero point that PyTorch's fused observer chooses for a range, in f64.
std::pair<Value, Value> fused_parameters(Value low, Value high, int64_t least_code, int64_t most_code,
                                         bool is_symmetric) {
  constexpr float kLeastScale = 6.1e-5F;
  const auto least = static_cast<double>(least_code);
  const auto most = static_cast<double>(most_code);
  const auto as_float = [](Value x) { return convert(convert(x, DType::kF32), DType::kF64); };
  const Value straddles = both(less(low, 0), less(0, high));
  if (is_symmetric) {
    const double half = std::floor((most - least) / 2);
    const Value step = maximum(as_float(low / (-half - 1)), as_float(high / half));
    low = select(straddles, as_float(step * (-half - 1)), low);
    high = select(straddles, as_float(step * half), high);
  }
  low = minimum(low, 0);
  Value scale = as_float((maximum(high, 0) - low) / (most - least));
  const Value is_point = less(scale, 0x1p-128);
  scale = replaced_if(is_point, 0.1F, scale);
  // A scale that is raised widens the range in proportion, which leaves the zero point where it was.
  Value zero = replaced_if(is_point, std::abs(least) < std::abs(most) ? least : most, least - low / scale);
  if (is_symmetric) zero = replaced_if(straddles, (least + most) / 2, zero);
  return {maximum(scale, double{kLeastScale}), clamped(map(kRound, {zero}), least, most)};
}

// (self, observer_on, fake_quant_on, running_min, running_max, scale, zero_point, averaging_const, quant_min,
// quant_max, ch_axis, per_row_fake_quant, symmetric_quant). The new values of arguments 3 to 6 are the last results.
Results observe_and_fake_quantize(const Call& call) {
  const Value self = call.tensor(0);
  NPU_CHECK(self.count() > 0, "an observer cannot take the range of an empty tensor");
  const std::optional<int64_t> axis =
      call.flag(11) ? std::optional(wrap_axis(call.integer(10), self.rank())) : std::nullopt;
  const Value x = fake_operand(self);
  const Value rows = axis ? flatten(transpose(x, 0, *axis), 1) : reshape(x, {1, x.count()});
  const auto state = [&](size_t index) {
    NPU_SUPPORTS(call.tensor(index).count() == rows.size(0), "the observer has not yet been sized by a first call");
    return convert(flatten(call.tensor(index)), DType::kF32);
  };
  const auto tracked = [&](size_t index, VectorOp extreme) {
    const Value latest = flatten(reduce(extreme, rows, {1}));
    const Value old = state(index);
    const Value moved = select(equal(magnitude(old), INFINITY), latest, old + (latest - old) * call.number(7));
    return select(equal(first_element(call.tensor(1)), 0), old, moved);
  };
  const Value low = tracked(3, kReduceMin);
  const Value high = tracked(4, kReduceMax);
  const auto [new_scale, new_zero] = fused_parameters(convert(low, DType::kF64), convert(high, DType::kF64),
                                                      call.integer(8), call.integer(9), call.flag(12));
  const Value is_off = equal(first_element(call.tensor(2)), 0);
  const Value scale = select(is_off, state(5), convert(new_scale, DType::kF32));
  const Value zero = select(is_off, state(6), convert(new_zero, DType::kF32));
  Results results = fake_quantize_if(call.tensor(2), self, fake_grid(call, scale, zero, 8, axis));
  for (const Value value : {low, high, scale, zero}) {
    const Value old = call.tensor(results.size() + 1);
    results.push_back(convert(reshape(value, old.shape()), old.dtype()));
  }
  return results;
}

// Of the arguments (self, scale, zero_point, an axis if `per_channel`, quant_min, quant_max).
FakeGrid learnable_grid(const Call& call, bool per_channel) {
  FakeGrid grid = fake_grid(call, call.tensor(1), call.tensor(2), per_channel ? 4 : 3,
                            per_channel ? std::optional(call.integer(3)) : std::nullopt);
  grid.zero = clamped(map(kRound, {grid.zero}), static_cast<double>(grid.least), static_cast<double>(grid.most));
  return grid;
}

// The gradient comes before the forward op's arguments, of which the last is a factor for the parameters' gradients.
Results learnable_gradients(const Call& call, bool per_channel) {
  const Call forward{call.graph, {call.arguments.begin() + 1, call.arguments.end()}};
  const FakeGrid grid = learnable_grid(forward, per_channel);
  const Value x = fake_operand(call.tensor(1));
  const Value grad = fake_operand(call.tensor(0));
  NPU_CHECK(grad.shape() == x.shape(), "`X` and `dY` are not the same size");
  const Value codes = grid.unclipped_codes(x);
  const Value inside = grid.holds(codes);
  const Value steps = clamped(codes, static_cast<double>(grid.least), static_cast<double>(grid.most)) - grid.zero;
  Dims shared = axis_range(0, x.rank());
  if (per_channel) shared.erase(shared.begin() + *grid.channel_axis);
  const auto total = [&](Value terms, Value parameter) {
    const Value sum = sum_over(terms * grad, shared) * call.number(call.arguments.size() - 1);
    return convert(flatten(sum), parameter.dtype());
  };
  return {convert(zero_unless(inside, grad), call.tensor(1).dtype()),
          total(steps - zero_unless(inside, x * (1 / grid.scale)), call.tensor(2)),
          total(zero_unless(negation(inside), -grid.scale), call.tensor(3))};
}

}  // namespace

void add_fake_quantization_ops(OpTable& table) {
  define(table, {"fake_quantize_per_tensor_affine_cachemask"}, OpKind::kLikeFirst, [](const Call& call) {
    const FakeGrid grid = fake_grid(call, call.tensor(1), call.tensor(2), 3);
    NPU_CHECK(grid.least <= call.integer(2) && call.integer(2) <= grid.most,
              "`zero_point` must be between `quant_min` and `quant_max`.");
    return fake_quantize(call.tensor(0), grid);
  });
  define(table, {"_fake_quantize_per_tensor_affine_cachemask_tensor_qparams"}, OpKind::kLikeFirst,
         [](const Call& call) {
           return fake_quantize_if(call.tensor(3), call.tensor(0), fake_grid(call, call.tensor(1), call.tensor(2), 4));
         });
  define(table, {"fake_quantize_per_channel_affine_cachemask"}, OpKind::kLikeFirst, [](const Call& call) {
    FakeGrid grid = fake_grid(call, call.tensor(1), call.tensor(2), 4, call.integer(3));
    grid.has_whole_zero = !is_float(call.tensor(2).dtype());
    return fake_quantize(call.tensor(0), grid);
  });
  define(table, {"_fused_moving_avg_obs_fq_helper_functional"}, OpKind::kCompiledOnly, observe_and_fake_quantize);
  define(table, {"_fused_moving_avg_obs_fq_helper"}, OpKind::kLikeFirst, [](const Call& call) -> Results {
    const Results results = observe_and_fake_quantize(call);
    for (size_t index = 2; index < results.size(); ++index) call.update(call.tensor(index + 1), results[index]);
    return {results[0], results[1]};
  });
  for (const bool per_channel : {false, true}) {
    const std::string name = std::string("_fake_quantize_learnable_per_") + (per_channel ? "channel" : "tensor");
    define(table, {name + "_affine"}, OpKind::kLikeFirst,
           [=](const Call& call) { return fake_quantize(call.tensor(0), learnable_grid(call, per_channel))[0]; });
    define(table, {name + "_affine_backward"}, OpKind::kLikeSecond,
           [=](const Call& call) { return learnable_gradients(call, per_channel); });
  }
}

}  // namespace npu::compiler
