#include <cmath>
#include <numeric>

#include "compiler/passes/graph/quantized_operand.h"
#include "compiler/passes/graph/window_padding.h"
#include "compiler/passes/passes.h"

namespace npu::compiler {
namespace {

using Method = op::Convolution::Method;

Value floats(Value codes) { return convert(codes, DType::kF32); }

// Zero points as bytes. One that does not fit faults, where it would wrap.
Value checked_codes(Value zeros, DType bytes) {
  Graph& graph = zeros.graph();
  graph.requirements.push_back(
      {graph.origin_sets.first_source(graph.origin), "the zero point is within the range of its codes' type"});
  const Value fits = map(VectorOp::kCheck, {map(VectorOp::kEq, {floats(convert(zeros, bytes)), zeros})});
  return convert(select(fits, zeros, zeros), bytes);
}

// Whether the floats were converted from such bytes, and so need no check.
bool come_from(Value zeros, DType bytes) {
  while (zeros.node().is_alias()) zeros = zeros.input(0);
  return zeros.node().is_map(VectorOp::kConvert) && zeros.input(0).dtype() == bytes;
}

// The left side of an integer product.
struct Activations {
  Value codes;  // Channels last.
  // Each is [1, 1, 1], or [1, M, 1] with one for each row of the product.
  Value scales;
  Value zeros;

  // The codes with a border of their zero point, for one that an instruction cannot be told.
  Value with_border(op::Convolution& geometry) const {
    Value pixels = codes;
    for (const auto& [axis, window, count] : {std::tuple(1, &geometry.window.y, geometry.out_height),
                                              std::tuple(2, &geometry.window.x, geometry.out_width)}) {
      const Size reach = (count - 1) * window->stride + window->source(0, window->size - 1) + 1;
      if (window->padding == 0 && reach <= pixels.size(axis)) continue;
      const auto slab = [&, axis = axis](Size size) {
        Shape shape = pixels.shape();
        shape[axis] = size;
        return broadcast(zero_code(), shape);
      };
      pixels = concatenate({slab(window->padding), pixels, slab(std::max<Size>(reach - pixels.size(axis), 0))}, axis);
      window->padding = 0;
    }
    return pixels;
  }

  Value zero_code() const {
    return come_from(zeros, codes.dtype()) ? convert(zeros, codes.dtype()) : checked_codes(zeros, codes.dtype());
  }
};

// Codes of 16 bits take two products, as on a chip: one of their high bytes, and one of their low.
Value by_bytes(const Activations& all, const std::function<Value(const Activations&)>& multiply) {
  if (all.codes.dtype() != DType::kI16) return multiply(all);
  const auto number = [&](double value) { return constant(all.codes.graph(), value, DType::kF32, {1, 1, 1}); };
  const double scale = *constant_value(all.scales);
  const double zero = *constant_value(all.zeros);
  const double high_zero = std::floor(zero / 256);
  const Value high = map(VectorOp::kFloor, {floats(all.codes) * (1.0 / 256)});
  const Value high_bytes = convert(high, DType::kI8);
  const Value low_bytes = convert(floats(all.codes) - high * 256.0, DType::kU8);
  const Value coarse = multiply({high_bytes, number(scale * 256), number(high_zero)});
  return coarse + multiply({low_bytes, number(scale), number(zero - high_zero * 256)});
}

class ProductRewriter {
 public:
  explicit ProductRewriter(const Graph& old) : old_(old), is_static_(find_static_nodes(old)) {}

  std::optional<Value> convolution(Rewriter& rewriter, const Node& node) const {
    const op::Convolution& geometry = *node.as<op::Convolution>();
    const Node& panels = old_[node.inputs[1]];
    const auto weights = find_weights(rewriter, (panels.is<op::View>() ? old_[panels.inputs[0]] : panels).inputs[0]);
    if (!weights || !suits_integers(*weights)) return std::nullopt;
    const std::optional<QuantizedOperand> image = find_activations(rewriter, node.inputs[0]);
    if (!image || !is_per_tensor(*image)) return std::nullopt;
    rewriter.absorb(weights->source);
    rewriter.absorb(image->source);
    return by_bytes({image->codes, first_of(image->scales), first_of(image->zeros)},
                    [&](const Activations& bytes) { return integer_product(bytes, *weights, geometry, node.shape); });
  }

  std::optional<Value> matmul(Rewriter& rewriter, const Node& node) const {
    const std::optional<Value> product = by_one_matrix(rewriter, node);
    return product ? product : by_a_batch(rewriter, node);
  }

 private:
  // Both factors are codes, as in integer attention. Each matrix of the batch is a group of one convolution.
  std::optional<Value> by_a_batch(Rewriter& rewriter, const Node& node) const {
    const std::optional<QuantizedOperand> left = find_activations(rewriter, node.inputs[0]);
    std::optional<QuantizedOperand> right = find_quantized(rewriter, old_, node.inputs[1]);
    if (!left || !right || !is_per_tensor(*left) || !constant_zero_point(right->codes, right->zeros)) return {};
    const Size depth = old_[node.inputs[0]].shape.back();
    if (depth > isa::kMaxIntegerDepth) return std::nullopt;
    const int64_t block = right->form.blocks[node.rank() - 2];
    if (!is_per_tensor(*right) && block != 0 && !is_same(depth, block)) return std::nullopt;
    rewriter.absorb(left->source);
    rewriter.absorb(right->source);
    const Size batch = element_count(ShapeView(node.shape).first(node.rank() - 2));
    const Size rows = node.shape[node.rank() - 2];
    const Size columns = node.shape.back();
    for (Value* part : {&right->codes, &right->scales, &right->zeros}) *part = reshape(*part, {batch, depth, columns});
    const Value pixels =
        reshape(transpose(reshape(left->codes, {batch, rows, depth}), 0, 1), {rows, 1, 1, batch * depth});
    const auto multiply = [&](const Activations& bytes) {
      return scaled_sums(bytes, *right, {}, {batch, rows, columns});
    };
    return reshape(by_bytes({pixels, first_of(left->scales), first_of(left->zeros)}, multiply), node.shape);
  }

  std::optional<Value> by_one_matrix(Rewriter& rewriter, const Node& node) const {
    const Node& right = old_[node.inputs[1]];
    for (int64_t axis = 0; axis < right.rank() - 2; ++axis) {
      if (!repeats_along(right, axis)) return std::nullopt;
    }
    std::optional<QuantizedOperand> weights = find_weights(rewriter, node.inputs[1]);
    if (!weights) return std::nullopt;
    const Size depth = right.shape[right.rank() - 2];
    const Size columns = node.shape.back();
    const Size rows = element_count(ShapeView(node.shape).first(node.rank() - 1));
    const op::View one_matrix{{op::View::kRepeat, right.rank() - 2, right.rank() - 1}, {0, 1, 1}, Shape(right.rank())};
    for (Value* part : {&weights->codes, &weights->scales, &weights->zeros}) {
      // Composed at once, since a view that repeats it for a batch of unknown size is not static.
      const auto* inner = part->node().as<op::View>();
      *part = inner != nullptr ? view(part->input(0), compose(one_matrix, *inner), {1, depth, columns})
                               : view(*part, one_matrix, {1, depth, columns});
    }
    rewriter.absorb(weights->source);
    const auto left = suits_integers(*weights) ? find_activations(rewriter, node.inputs[0]) : std::nullopt;
    if (!left || !(is_per_tensor(*left) || left->form.blocks.back() % depth.fixed() == 0)) {
      return reshape(scaled_product(reshape(rewriter[node.inputs[0]], {rows, depth}), *weights), node.shape);
    }
    rewriter.absorb(left->source);
    const auto by_row = [&](Value all) {
      return is_per_tensor(*left) ? first_of(all) : reshape(slice(all, all.rank() - 1, 0, 1), {1, rows, 1});
    };
    const Activations tokens{reshape(left->codes, {rows, 1, 1, depth}), by_row(left->scales), by_row(left->zeros)};
    const auto multiply = [&](const Activations& bytes) {
      return integer_product(bytes, *weights, {}, {1, rows, columns});
    };
    return reshape(by_bytes(tokens, multiply), node.shape);
  }

  std::optional<QuantizedOperand> find_weights(Rewriter& rewriter, NodeId id) const {
    std::optional<QuantizedOperand> found = find_quantized(rewriter, old_, id);
    return found && is_static_[found->source] && is_fixed(ShapeView(old_[id].shape).last(2)) ? found : std::nullopt;
  }

  std::optional<QuantizedOperand> find_activations(Rewriter& rewriter, NodeId id) const {
    std::optional<QuantizedOperand> found = find_quantized(rewriter, old_, id, 2);
    if (!found || !found->form.has_whole_zeros) return std::nullopt;
    if (found->codes.dtype() == DType::kI16) {
      const std::optional<double> zero = constant_value(found->zeros);
      return zero && *zero >= INT16_MIN && *zero <= INT16_MAX && constant_value(found->scales) ? found : std::nullopt;
    }
    return !constant_value(found->zeros) || constant_zero_point(found->codes, found->zeros) ? found : std::nullopt;
  }

  static bool is_per_tensor(const QuantizedOperand& operand) {
    return operand.form.blocks == Dims(operand.form.blocks.size()) ||
           (constant_value(operand.scales) && constant_value(operand.zeros));
  }

  static Value first_of(Value all) {
    return view(all, {Dims(3, op::View::kRepeat), Dims(3), Shape(all.rank())}, {1, 1, 1});
  }

  // How many rows of the matrices share their scales.
  static int64_t group_rows(const QuantizedOperand& weights) {
    return std::gcd(weights.form.blocks[weights.form.blocks.size() - 2], weights.codes.size(1).fixed());
  }

  static bool suits_integers(const QuantizedOperand& weights) {
    const int64_t depth = weights.codes.size(1).fixed();
    return weights.form.has_whole_zeros && group_rows(weights) == depth && depth <= isa::kMaxIntegerDepth;
  }

  // Groups of one channel each are a depthwise layer on repeated channels.
  static Value integer_product(Activations image, QuantizedOperand weights, op::Convolution geometry,
                               const Shape& shape) {
    if (shape[0] == 1 || image.codes.size(3) != shape[0]) return scaled_sums(image, weights, geometry, shape);
    const Size filters = shape[0] * shape[2];
    Shape pixels = image.codes.shape();
    pixels.push_back(shape[2]);
    image.codes = reshape(broadcast(unsqueeze(image.codes, 4), pixels), {pixels[0], pixels[1], pixels[2], filters});
    for (Value* part : {&weights.codes, &weights.scales, &weights.zeros}) {
      *part = reshape(transpose(*part, 0, 1), {1, geometry.window.taps(), filters});
    }
    geometry.method = Method::kDepthwise;
    const Value product = scaled_sums(image, weights, geometry, {1, shape[1], filters});
    return transpose(reshape(product, {shape[1], shape[0], shape[2]}), 0, 1);
  }

  // Floats hold all these sums of codes exactly, and take half the memory of i64.
  static Value scaled_sums(const Activations& image, const QuantizedOperand& weights, op::Convolution geometry,
                           const Shape& shape) {
    const std::optional<int64_t> zero_point = constant_zero_point(image.codes, image.zeros);
    const Value pixels =
        !zero_point ? image.with_border(geometry)
                    : without_border(image.codes, to_immediate(*zero_point, image.codes.dtype()), geometry.window)
                          .value_or(image.codes);
    const auto& [window, height, width, method] = geometry;
    const double offset = weights.codes.dtype() == DType::kU8 ? 128 : 0;
    const Value codes = offset == 0 ? weights.codes : convert(floats(weights.codes) - offset, DType::kI8);
    const Value given_zeros = slice(weights.zeros, 1, 0, 1);
    const bool fits = constant_zero_point(weights.codes, given_zeros) || come_from(given_zeros, weights.codes.dtype());
    // Only the depthwise instruction takes them as bytes. A check is never folded, so each launch pays for it.
    Value zeros = given_zeros - offset;
    if (method == Method::kDepthwise) zeros = fits ? convert(zeros, DType::kI8) : checked_codes(zeros, DType::kI8);
    const Value totals = reduce(VectorOp::kReduceSum, floats(weights.codes) - given_zeros, {1});
    Value sums =
        method == Method::kDepthwise
            ? unsqueeze(
                  emit(pixels.graph(), op::IntegerDepthwise{window, height, width, zero_point.value_or(0)}, DType::kI32,
                       {shape[1], shape[2]}, {pixels, stored(pick(codes, 0, 0)), stored(reshape(zeros, {shape[2]}))}),
                  0)
            : integer_convolution({window, height, width, zero_point.value_or(0)}, shape, pixels, codes, zeros, totals);
    // What varies by row is stored first, which leaves the epilogue in a form that the engine runs at full speed.
    const auto by_row = [&](Value rows) { return stored(broadcast(rows, {1, shape[1], 1})); };
    if (!zero_point) {
      const Value wide = widen(sums);
      sums =
          convert(wide - by_row(convert(image.zero_code(), DType::kI64)) * convert(totals, DType::kI64), DType::kI32);
    }
    const Value scales = slice(weights.scales, 1, 0, 1);
    if (const std::optional<double> scale = constant_value(image.scales)) return floats(sums) * (scales * *scale);
    const Value row_scales = by_row(image.scales);
    return floats(sums) * scales * row_scales;
  }

  static Value scaled_product(Value left, const QuantizedOperand& weights) {
    const auto [codes, scales, zeros] = code_panels(weights, group_rows(weights));
    return emit(left.graph(), op::ScaledMatmul{}, DType::kF32, {left.size(0), weights.codes.size(2)},
                {left, codes, scales, zeros});
  }

  const Graph& old_;
  std::vector<bool> is_static_;
};

}  // namespace

void use_integers(Graph& graph) {
  const auto has_codes = [&](const Node& node) { return node.is<op::Dequantize>() || is_widened_weight(graph, node); };
  if (std::ranges::none_of(graph.nodes, has_codes)) return;
  const ProductRewriter products(graph);
  Rewriter::apply(graph, [&](Rewriter& rewriter, NodeId id) -> std::optional<Value> {
    if (graph[id].is<op::Convolution>()) return products.convolution(rewriter, graph[id]);
    return graph[id].is<op::Matmul>() ? products.matmul(rewriter, graph[id]) : std::nullopt;
  });
}

}  // namespace npu::compiler
