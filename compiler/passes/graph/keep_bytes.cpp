// Moves roundings up and dequantizes down, so that what only moves or pools a quantised tensor does it on the codes.
#include <cmath>

#include "compiler/passes/graph/quantized_operand.h"
#include "compiler/passes/passes.h"

namespace npu::compiler {
namespace {

// Bytes that all have one scale, which is positive, and one zero point.
struct UniformCodes {
  Value codes;
  float scale;
  int64_t zero_point;

  Value dequantized(Value others) const {
    const auto all = [&](double number) { return constant(others.graph(), number, DType::kF32, others.shape()); };
    return emit(others.graph(), op::Dequantize{Dims(others.rank())}, DType::kF32, others.shape(),
                {others, all(scale), all(static_cast<double>(zero_point))});
  }
};

std::optional<UniformCodes> find_uniform_codes(Value value) {
  if (value.node().is_alias()) {
    std::optional<UniformCodes> found = find_uniform_codes(value.input(0));
    if (found) found->codes = like_alias(Node(value.node()), found->codes);
    return found;
  }
  if (!value.node().is<op::Dequantize>() || !is_byte(value.input(0).dtype())) return std::nullopt;
  const std::optional<double> scale = constant_value(value.input(1));
  const std::optional<int64_t> zero_point = constant_zero_point(value.input(0), value.input(2));
  if (!scale || !zero_point || !std::isnormal(static_cast<float>(*scale * 256)) || *scale < 0) return std::nullopt;
  return UniformCodes{value.input(0), static_cast<float>(*scale), *zero_point};
}

// The steps from floats to codes, if their scale and zero point are constants.
class Quantizing {
 public:
  static std::optional<Quantizing> ending_at(const Graph& graph, NodeId id) {
    using enum VectorOp;
    if (!graph[id].is_map(kConvert) || !is_byte(graph[id].dtype)) return std::nullopt;
    Quantizing found(graph[id].dtype, graph[id].inputs[0]);
    const auto take = [&](VectorOp function) {
      const Node& node = graph[found.source_];
      const auto* known = node.inputs.size() == 2 ? graph[node.inputs[1]].as<op::Constant>() : nullptr;
      if (!node.is_map(function) || node.dtype != DType::kF32 || (known == nullptr && function != kRound)) return false;
      const float number = known != nullptr ? from_immediate<float>(known->bits, DType::kF32) : 0;
      if (!std::isfinite(number)) return false;
      found.steps_.insert(found.steps_.begin(), {function, number});
      found.source_ = node.inputs[0];
      return true;
    };
    if (!take(kMin) || !take(kMax)) return std::nullopt;
    take(kAdd);
    if (!take(kRound)) return std::nullopt;
    take(kMul);
    return found;
  }

  NodeId source() const { return source_; }
  DType dtype() const { return dtype_; }

  Value operator()(Value value) const {
    for (const auto& [function, number] : steps_) {
      value =
          function == VectorOp::kRound ? map(function, {value}) : map(function, {value, constant_like(value, number)});
    }
    return convert(value, dtype_);
  }

  // The code of a finite number, as an immediate.
  uint64_t operator()(float value) const {
    for (const auto& [function, number] : steps_) {
      if (function == VectorOp::kMul) value *= number;
      if (function == VectorOp::kRound) value = std::nearbyint(value);
      if (function == VectorOp::kAdd) value += number;
      if (function == VectorOp::kMax) value = std::max(value, number);
      if (function == VectorOp::kMin) value = std::min(value, number);
    }
    return to_immediate(value, dtype_);
  }

  bool gives_back(const UniformCodes& uniform) const {
    const int64_t least = least_code(dtype_);
    for (int64_t code = least; code < least + 256; ++code) {
      if ((*this)(static_cast<float>(code - uniform.zero_point) * uniform.scale) != to_immediate(code, dtype_)) {
        return false;
      }
    }
    return uniform.codes.dtype() == dtype_;
  }

 private:
  Quantizing(DType dtype, NodeId source) : dtype_(dtype), source_(source) {}

  DType dtype_;
  NodeId source_;
  std::vector<std::pair<VectorOp, float>> steps_;
};

class ByteKeeper {
 public:
  explicit ByteKeeper(const Graph& old) : old_(old), uses_(count_uses(old)) {}

  std::optional<Value> rewrite(Rewriter& rewriter, NodeId id) const {
    const Node& node = old_[id];
    if (const auto quantizing = Quantizing::ending_at(old_, id))
      return moved_up(rewriter, *quantizing, quantizing->source());
    const auto* total = node.as<op::Reduce>();
    const bool sums_images = total != nullptr && total->function == VectorOp::kReduceSum && node.rank() == 4 &&
                             total->axes == Dims{2, 3} && is_fixed(ShapeView(old_[node.inputs[0]].shape).last(2));
    if (!sums_images && !node.is<op::Pool>() && !node.is<op::Gather>()) return std::nullopt;
    const std::optional<UniformCodes> source = find_uniform_codes(rewriter[node.inputs[0]]);
    if (!source) return std::nullopt;
    if (const auto* pool = node.as<op::Pool>()) return pooled(*source, *pool, node.shape);
    if (sums_images) return summed(*source);
    std::vector<Value> inputs{source->codes};
    for (const NodeId index : std::span(node.inputs).subspan(1)) inputs.push_back(rewriter[index]);
    return source->dequantized(emit(rewriter.graph(), node.op, source->codes.dtype(), node.shape, inputs));
  }

 private:
  static std::optional<Value> pooled(const UniformCodes& image, const op::Pool& pool, const Shape& shape) {
    const op::IntegerPool integer{pool.window, pool.kind, image.zero_point};
    // A dilated window may hold no pixel, and no code stands for minus infinity.
    if (pool.kind == PoolKind::kArgmax || pool.window.y.dilation > 1 || pool.window.x.dilation > 1 ||
        pool.window.taps() > INT32_MAX / 255) {
      return std::nullopt;
    }
    Graph& graph = image.codes.graph();
    if (pool.kind == PoolKind::kMax)
      return image.dequantized(emit(graph, integer, image.codes.dtype(), shape, {image.codes}));
    return convert(emit(graph, integer, DType::kI32, shape, {image.codes}), DType::kF32) * double{image.scale};
  }

  static std::optional<Value> summed(UniformCodes image) {
    const Shape shape = image.codes.shape();
    const isa::Window whole{{shape[2].fixed()}, {shape[3].fixed()}};
    if (std::max(whole.y.size, whole.x.size) > isa::kMaxWindowValue) return std::nullopt;
    image.codes = permute(image.codes, {0, 2, 3, 1});
    const std::optional<Value> sums = pooled(image, {whole, PoolKind::kSum}, {shape[0], 1, 1, shape[1]});
    return sums ? std::optional(permute(*sums, {0, 3, 1, 2})) : std::nullopt;
  }

  // The codes of an old node, if there is a better way to them than rounding it.
  std::optional<Value> moved_up(Rewriter& rewriter, const Quantizing& quantizing, NodeId id) const {
    const std::optional<UniformCodes> uniform = find_uniform_codes(rewriter[id]);
    if (uniform && quantizing.gives_back(*uniform)) return uniform->codes;
    const Node& node = old_[id];
    if (uses_[id] > 1) return std::nullopt;
    if (node.is_alias()) {
      const std::optional<Value> codes = moved_up(rewriter, quantizing, node.inputs[0]);
      return codes ? std::optional(like_alias(node, *codes)) : std::nullopt;
    }
    Op joint = node.op;
    if (auto* border = std::get_if<op::Pad>(&joint)) {
      const auto filling = from_immediate<float>(border->bits, DType::kF32);
      if (!std::isfinite(filling)) return std::nullopt;
      border->bits = quantizing(filling);
    } else if (!node.is<op::Assemble>()) {
      return std::nullopt;
    }
    std::vector<Value> pieces;
    pieces.reserve(node.inputs.size());
    for (const NodeId piece : node.inputs) {
      const std::optional<Value> codes = moved_up(rewriter, quantizing, piece);
      pieces.push_back(codes ? *codes : quantizing(rewriter[piece]));
    }
    rewriter.absorb(id);
    return emit(rewriter.graph(), joint, quantizing.dtype(), node.shape, pieces);
  }

  const Graph& old_;
  std::vector<int> uses_;
};

}  // namespace

void keep_bytes(Graph& graph) {
  if (!graph.contains<op::Dequantize>()) return;
  const ByteKeeper keeper(graph);
  Rewriter::apply(graph, [&](Rewriter& rewriter, NodeId id) { return keeper.rewrite(rewriter, id); });
}

}  // namespace npu::compiler
