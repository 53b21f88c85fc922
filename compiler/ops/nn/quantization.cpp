// PyTorch's quantized_decomposed ops. Eager mode runs their own definitions, which are in terms of ATen's ops.
#include "compiler/ops/axes.h"
#include "compiler/ops/families.h"
#include "compiler/ops/formulas.h"

namespace npu::compiler {
namespace {

// Tensors in the shape in which the scales and zero points broadcast.
struct Grid {
  Value tensor;
  Value scale;
  Value zero;
  Dims blocks;
};

Value zero_points(const Call& call, const Shape& shape) {
  return call.has(2) ? reshape(call.tensor(2), shape) : zeros(call.graph, DType::kI64, shape);
}

Grid per_tensor(const Call& call) {
  const Value tensor = call.tensor(0);
  return {tensor, convert(reshape(call.tensor(1), {}), DType::kF64), zero_points(call, {}), Dims(tensor.rank())};
}

Grid per_channel(const Call& call) {
  const Value tensor = call.tensor(0);
  NPU_CHECK(tensor.rank() > 0, "a tensor with no dimensions has no channels");
  const int64_t axis = wrap_axis(call.integer(3), tensor.rank());
  Shape shape(tensor.rank(), 1);
  shape[axis] = call.tensor(1).count();
  Grid grid{tensor, reshape(call.tensor(1), shape), zero_points(call, shape), Dims(tensor.rank())};
  grid.blocks[axis] = 1;
  return grid;
}

Grid per_token(const Call& call) {
  Grid grid{call.tensor(0), call.tensor(1), call.tensor(2), Dims(call.tensor(0).rank(), 1)};
  const auto covers_rows = [](Value x) { return x.rank() == 0 || is_same(x.size(x.rank() - 1), 1); };
  if (!grid.blocks.empty() && covers_rows(grid.scale) && covers_rows(grid.zero)) grid.blocks.back() = 0;
  return grid;
}

Grid per_group(const Call& call) {
  const Value matrix = call.tensor(0);
  NPU_CHECK(matrix.rank() == 2, "expected a matrix, but got the shape ", to_string(matrix.shape()));
  const int64_t group = std::min(call.integer(6), matrix.size(1).fixed());
  NPU_CHECK(group > 0 && matrix.size(1) % group == 0, "rows of ", matrix.size(1), " cannot have groups of ", group);
  const Shape shape{matrix.size(0), matrix.size(1) / group, 1};
  return {reshape(matrix, {shape[0], shape[1], group}),
          reshape(call.tensor(1), shape),
          zero_points(call, shape),
          {1, 1, 0}};
}

DType code_type(DType dtype) {
  NPU_SUPPORTS(!is_float(dtype) && dtype != DType::kBool, "its codes are not integers");
  return dtype;
}

// The arguments from `bounds` on are the least code, the greatest and their type.
Value quantize(const Call& call, const Grid& grid, size_t bounds, bool rounds_last) {
  NPU_SUPPORTS(is_matrix_type(grid.tensor.dtype()), "it quantises ", name_of(grid.tensor.dtype()));
  const DType dtype = grid.scale.dtype() == DType::kF64 && grid.scale.rank() > 0 ? DType::kF64 : DType::kF32;
  const std::optional<double> scale = constant_value(grid.scale);
  const Value inverse = scale ? constant(call.graph, 1 / *scale, dtype) : convert(1 / widen(grid.scale), dtype);
  const Value steps = convert(grid.tensor, dtype) * inverse;
  const Value zero = convert(grid.zero, dtype);
  const Value codes = rounds_last ? map(kRound, {steps + zero}) : map(kRound, {steps}) + zero;
  const Value held = clamped(codes, convert(call.tensor(bounds), dtype), convert(call.tensor(bounds + 1), dtype));
  return reshape(convert(held, code_type(call.dtype_or(bounds + 2, DType::kI8))), call.tensor(0).shape());
}

// PyTorch does not hold codes to their stated bounds. A front end that has checked them adds `true` as an argument.
Value dequantize(const Call& call, const Grid& grid, size_t bounds, size_t out_dtype) {
  const DType dtype = call.dtype_or(out_dtype, DType::kF32);
  NPU_SUPPORTS(is_matrix_type(dtype), "its result is ", name_of(dtype));
  code_type(grid.tensor.dtype());
  op::Dequantize form{grid.blocks, !is_float(grid.zero.dtype())};
  if (call.has(out_dtype + 1) && call.integer(bounds + 1) - call.integer(bounds) < 16) {
    form.least_nibble = call.integer(bounds);
  }
  const Shape shape = grid.tensor.shape();
  const auto spread = [&](Value x) { return broadcast(convert(x, DType::kF32), shape); };
  const Value values = emit(call.graph, form, DType::kF32, shape, {grid.tensor, spread(grid.scale), spread(grid.zero)});
  return convert(reshape(values, call.tensor(0).shape()), dtype);
}

// The scale and the zero point that fit the tensor's range, with 0 in it.
Results choose_parameters(const Call& call) {
  const Value all = flatten(widen(require_float(call.tensor(0))));
  const Value low = minimum(reduce(kReduceMin, all, {0}), 0);
  const Value high = maximum(reduce(kReduceMax, all, {0}), 0);
  const Value scale = maximum((high - low) / (call.number(2) - call.number(1)), call.number(3));
  const Value zero = clamped(call.number(1) - map(kRound, {low / scale}), call.number(1), call.number(2));
  return {convert(scale, DType::kF64), convert(zero, DType::kI64)};
}

}  // namespace

void add_quantization_ops(OpTable& table) {
  const auto both_ways = [&](const std::string& name, Grid (*grid)(const Call&), size_t bounds, size_t out_dtype) {
    const bool rounds_last = grid == per_token || grid == per_group;
    define(table, {"quantized_decomposed::quantize_" + name}, OpKind::kCompiledOnly,
           [=](const Call& call) { return quantize(call, grid(call), bounds, rounds_last); });
    define(table, {"quantized_decomposed::dequantize_" + name}, OpKind::kCompiledOnly,
           [=](const Call& call) { return dequantize(call, grid(call), bounds, out_dtype); });
  };
  for (const char* name : {"per_tensor", "per_tensor.tensor", "per_tensor.tensor2"}) both_ways(name, per_tensor, 3, 6);
  both_ways("per_channel", per_channel, 4, 7);
  both_ways("per_token", per_token, 3, 6);
  both_ways("per_channel_group", per_group, 3, 7);
  define(table, {"quantized_decomposed::choose_qparams.tensor"}, OpKind::kCompiledOnly, choose_parameters);
  define(table, {"quantized_decomposed::convert_element_type.no_fuse"}, OpKind::kCompiledOnly,
         [](const Call& call) { return convert(call.tensor(0), call.dtype_or(1, DType::kF32)); });
}

}  // namespace npu::compiler
