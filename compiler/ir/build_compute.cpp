// The builder's arithmetic: the vector and matrix engines' ops.
#include "compiler/ir/builder.h"

namespace npu::compiler {
namespace {

constexpr int64_t kFewRows = 4;
constexpr int64_t kLongRow = 64 << 10;

Value matrix_operand(Value value) {
  NPU_SUPPORTS(is_matrix_type(value.dtype()), "the engine has no ", name_of(value.dtype()), " form of this op");
  return value;
}

Value f32_operand(Value value) { return convert(matrix_operand(value), DType::kF32); }

Value channels_last(Value image, const isa::Window& window) {
  for (const isa::WindowAxis& axis : {window.y, window.x}) {
    NPU_SUPPORTS(std::max({axis.size, axis.stride, axis.padding, axis.dilation}) <= isa::kMaxWindowValue,
                 "a window's size, stride, padding or dilation is over ", isa::kMaxWindowValue);
  }
  NPU_SUPPORTS((image.size(2) * image.size(3)).example() <= INT32_MAX, "an image has more than 2^31 pixels");
  return permute(is_byte(image.dtype()) ? image : f32_operand(image), {0, 2, 3, 1});
}

// A view of the last elementwise steps is those steps on views, which can then fuse with what reads it.
Value view_through_maps(Value source, const op::View& part, const Shape& shape, int depth = 4) {
  if (depth == 0 || !source.node().is<op::Map>()) return view(source, part, shape);
  std::vector<Value> inputs;
  inputs.reserve(source.node().inputs.size());
  for (size_t index = 0; index < source.node().inputs.size(); ++index) {
    inputs.push_back(view_through_maps(source.input(index), part, shape, depth - 1));
  }
  return emit(source.graph(), source.node().op, source.dtype(), shape, inputs);
}

// One thread sweeps a whole row, so a few long rows are reduced in pieces, and then the pieces are.
Value reduce_in_pieces(VectorOp function, Value source, const Dims& axes) {
  constexpr int64_t kPieceElements = 16 << 10;
  const int64_t axis = axes[0];
  const int64_t size = source.size(axis).fixed();
  const int64_t length =
      std::max<int64_t>(1, kPieceElements * size / element_count(permuted(source.shape(), axes)).fixed());
  op::View pieces = identity_view(source.rank());
  pieces.steps[axis] = length;
  pieces.sources.insert(pieces.sources.begin() + axis + 1, axis);
  pieces.steps.insert(pieces.steps.begin() + axis + 1, 1);
  Shape shape = source.shape();
  shape[axis] = size / length;
  shape.insert(shape.begin() + axis + 1, length);
  Dims within = axes;
  for (int64_t& moved : within) ++moved;
  Value parts = pick(reduce(function, view_through_maps(source, pieces, shape), within), axis + 1, 0);
  if (size % length != 0) {
    op::View rest = identity_view(source.rank());
    rest.starts[axis] = size - size % length;
    shape = source.shape();
    shape[axis] = size % length;
    parts = concatenate({parts, reduce(function, view_through_maps(source, rest, shape), axes)}, axis);
  }
  return reduce(function, parts, {axis});
}

}  // namespace

Value map(VectorOp function, std::vector<Value> arguments) {
  Shape shape = arguments.at(0).shape();
  std::vector<DType> types;
  for (const Value argument : arguments) {
    if (!is_same(argument.node().shape, shape)) shape = broadcast_shapes(shape, argument.node().shape);
    types.push_back(argument.dtype());
  }
  const DType dtype = form_of(function) == VectorForm::kCompare ? DType::kBool : types.back();
  NPU_SUPPORTS(is_well_typed(function, dtype, types), "the vector engine has no ", name_of(function), " from ",
               name_of(types.front()), " and ", name_of(types.back()));
  for (Value& argument : arguments) argument = broadcast(argument, shape);
  return emit(arguments[0].graph(), op::Map{function}, dtype, std::move(shape), arguments);
}

Value convert(Value source, DType dtype) {
  if (source.dtype() == dtype) return source;
  if (const auto* known = source.node().as<op::Constant>()) {
    const uint64_t bits = is_float(source.dtype())
                              ? to_immediate(from_immediate<double>(known->bits, source.dtype()), dtype)
                              : to_immediate(from_immediate<int64_t>(known->bits, source.dtype()), dtype);
    return emit(source.graph(), op::Constant{bits}, dtype, source.shape());
  }
  return emit(source.graph(), op::Map{VectorOp::kConvert}, dtype, source.shape(), {source});
}

Value reduce(VectorOp function, Value source, Dims axes) {
  Shape shape = source.shape();
  std::erase_if(axes, [&](int64_t axis) { return shape.at(axis) == 1; });
  if (axes.empty()) return source;
  std::ranges::sort(axes);
  for (const int64_t axis : axes) shape[axis] = 1;
  if (source.count() == 0 && element_count(shape) > 0) {
    NPU_CHECK(function == VectorOp::kReduceSum || function == VectorOp::kReduceProd,
              "the greatest or least element of an empty dimension is undefined");
    return constant(source.graph(), function == VectorOp::kReduceProd ? 1 : 0, source.dtype(), shape);
  }
  const Size rows = element_count(shape);
  if (source.count().is_fixed() && rows < kFewRows && source.count() > rows * kLongRow)
    return reduce_in_pieces(function, source, axes);
  return emit(source.graph(), op::Reduce{function, std::move(axes)}, source.dtype(), shape, {source});
}

Value scan(ScanKind kind, Value source, int64_t axis) {
  return emit(source.graph(), op::Scan{kind, axis}, source.dtype(), source.shape(), {source});
}

Value sorted_order(Value source, int64_t axis, Size count, op::Sort settings) {
  const Value rows = transpose(source, axis, source.rank() - 1);
  Shape shape = rows.shape();
  shape.back() = count;
  return transpose(emit(source.graph(), settings, DType::kI64, shape, {rows}), axis, source.rank() - 1);
}

Value softmax(Value source, int64_t axis, bool zero_hidden_rows) {
  return emit(source.graph(), op::Softmax{axis, zero_hidden_rows}, source.dtype(), source.shape(), {source});
}

Value matmul(Value a, Value b) {
  const Shape left = a.shape();
  const Shape right = b.shape();
  NPU_CHECK(a.rank() >= 2 && b.rank() >= 2 && left.back() == right[right.size() - 2], "shapes cannot be multiplied (",
            to_string(left), " and ", to_string(right), ")");
  const Shape batch = broadcast_shapes({left.begin(), left.end() - 2}, {right.begin(), right.end() - 2});
  const auto batched = [&](Size rows, Size columns) {
    Shape shape = batch;
    shape.insert(shape.end(), {rows, columns});
    return shape;
  };
  const Size rows = left[left.size() - 2];
  const Size depth = left.back();
  const bool is_wide = !is_matrix_type(a.dtype());
  a = broadcast(widen(a), batched(rows, depth));
  b = broadcast(is_wide ? widen(b) : matrix_operand(b), batched(depth, right.back()));
  if (depth == 0) return constant(a.graph(), 0, a.dtype(), batched(rows, right.back()));
  return emit(a.graph(), is_wide ? Op(op::WideMatmul{}) : op::Matmul{}, a.dtype(), batched(rows, right.back()), {a, b});
}

Value pack(Value matrix) {
  Shape shape = matrix.shape();
  shape.insert(shape.end() - 2, ceil_div(shape.back(), isa::kPanelColumns));
  shape.back() = isa::kPanelColumns;
  const int64_t rows = matrix.rank() - 1;
  const Size depth = shape[rows];
  if (depth.is_fixed()) shape[rows] = isa::panel_rows(depth.fixed());
  return slice(emit(matrix.graph(), op::Pack{}, matrix.dtype(), shape, {matrix_operand(matrix)}), rows, 0, depth);
}

Value stored(Value value) { return emit(value.graph(), op::Copy{}, value.dtype(), value.shape(), {value}); }

Value as_panels(Value matrices, int64_t run) {
  const Size rows = ceil_div(matrices.size(1), run);
  const Size panels = ceil_div(matrices.size(2), isa::kPanelColumns);
  const Shape spare{0, rows * run - matrices.size(1), panels * isa::kPanelColumns - matrices.size(2)};
  const Value split =
      reshape(pad(matrices, Shape(3), spare, 0), {matrices.size(0), rows, run, panels, isa::kPanelColumns});
  return reshape(stored(permute(split, {0, 3, 1, 4, 2})), {matrices.size(0), panels, rows, isa::kPanelColumns * run});
}

Value integer_convolution(const op::IntegerConvolution& geometry, const Shape& shape, Value pixels, Value matrices,
                          Value zeros, Value totals) {
  const auto by_column = [](Value row) { return pick(as_panels(convert(row, DType::kI32)), 2, 0); };
  return emit(pixels.graph(), geometry, DType::kI32, shape,
              {pixels, as_panels(matrices, 4), by_column(zeros), by_column(totals)});
}

Value convolution(Value image, Value weight, const isa::Window& window, Size out_height, Size out_width,
                  int64_t groups) {
  const Size batch = image.size(0);
  const Size filters = weight.size(0);
  NPU_CHECK(groups > 0 && filters % groups == 0 && weight.size(1) * groups == image.size(1), "Given groups=", groups,
            ", weight of size ", to_string(weight.shape()), ", expected input", to_string(image.shape()), " to have ",
            weight.size(1) * groups, " channels, and the filters to divide among the groups");
  const Value pixels = channels_last(image, window);
  if (image.count() == 0 || weight.count() == 0) {
    return constant(image.graph(), 0, compute_type(image.dtype()), {batch, filters, out_height, out_width});
  }
  const bool depthwise = groups > 1 && weight.size(1) == 1 && filters == groups && !is_byte(image.dtype());
  if (depthwise) groups = 1;
  const Size columns = filters / groups;
  const Value split = reshape(weight, {groups, columns, weight.size(1), window.taps()});
  const Value matrix = reshape(permute(split, {0, 3, 2, 1}), {groups, window.taps() * weight.size(1), columns});
  const Shape shape{groups, batch * out_height * out_width, columns};
  const auto as_image = [&](Value product) {
    return permute(reshape(transpose(product, 0, 1), {batch, out_height, out_width, filters}), {0, 3, 1, 2});
  };
  if (is_byte(image.dtype())) {
    const Value codes = convert(matrix, DType::kI8);
    const Value totals = reduce(VectorOp::kReduceSum, widen(codes), {1});
    const Value zeros = constant(image.graph(), 0, DType::kI32, totals.shape());
    return as_image(widen(integer_convolution({window, out_height, out_width}, shape, pixels, codes, zeros, totals)));
  }
  const auto method = depthwise ? op::Convolution::Method::kDepthwise : op::Convolution::Method::kDirect;
  return as_image(emit(image.graph(), op::Convolution{window, out_height, out_width, method}, DType::kF32, shape,
                       {pixels, pack(depthwise ? widen(matrix) : matrix)}));
}

Value pool(PoolKind kind, Value image, const isa::Window& window, Size out_height, Size out_width) {
  image = matrix_operand(image);
  const Shape shape{image.size(0), out_height, out_width, image.size(1)};
  NPU_CHECK(image.count() > 0 || element_count(shape) == 0, "cannot pool the empty image ", to_string(image.shape()));
  const DType dtype = kind == PoolKind::kArgmax ? DType::kI64 : DType::kF32;
  return permute(emit(image.graph(), op::Pool{window, kind}, dtype, shape, {channels_last(image, window)}),
                 {0, 3, 1, 2});
}

Value attention(Value query, Value key, Value value, std::optional<Value> keep, std::optional<Value> bias,
                op::Attention settings) {
  NPU_CHECK(query.rank() == 4 && key.rank() == 4 && value.rank() == 4 && key.size(0) == query.size(0) &&
                key.size(3) == query.size(3) && value.size(0) == key.size(0) && value.size(1) == key.size(1) &&
                value.size(2) == key.size(2) && query.size(1) % std::max<Size>(key.size(1), 1) == 0,
            "the query ", to_string(query.shape()), ", key ", to_string(key.shape()), " and value ",
            to_string(value.shape()), " do not fit together");
  const Shape shape{query.size(0), query.size(1), query.size(2), value.size(3)};
  if (value.count() == 0) return constant(query.graph(), 0, DType::kF32, shape);
  NPU_SUPPORTS(query.size(3) > 0, "the heads have size 0");
  const Shape scores{query.size(0), query.size(1), query.size(2), key.size(2)};
  std::vector<Value> inputs{f32_operand(query), matrix_operand(key), matrix_operand(value)};
  if (keep) inputs.push_back(broadcast(*keep, scores));
  if (bias) inputs.push_back(broadcast(f32_operand(*bias), scores));
  settings.has_keep = keep.has_value();
  settings.has_bias = bias.has_value();
  return emit(query.graph(), settings, DType::kF32, shape, inputs);
}

std::array<Value, 3> attention_gradients(Value output, Value gradient) {
  const op::Attention forward = *output.node().as<op::Attention>();
  std::vector<Value> inputs;
  inputs.reserve(output.node().inputs.size() + 1);
  for (const NodeId input : output.node().inputs) inputs.emplace_back(output.graph(), input);
  inputs.insert(inputs.begin() + 3, f32_operand(gradient));
  const op::AttentionGradient settings{forward.scale, forward.causal, forward.has_keep, forward.has_bias};
  const Size count = inputs[0].count() + inputs[1].count() + inputs[2].count();
  const Value all = emit(output.graph(), settings, DType::kF32, {count}, inputs);
  const auto part = [&](Value like, Size start) {
    const Shape by_position{like.size(0), like.size(2), like.size(1), like.size(3)};
    return transpose(reshape(slice(all, 0, start, like.count()), by_position), 1, 2);
  };
  return {part(inputs[0], 0), part(inputs[1], inputs[0].count()),
          part(inputs[2], inputs[0].count() + inputs[1].count())};
}

}  // namespace npu::compiler
