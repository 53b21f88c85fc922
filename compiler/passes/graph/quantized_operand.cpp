#include "compiler/passes/graph/quantized_operand.h"

#include <cmath>
#include <numeric>

namespace npu::compiler {
namespace {

Dims viewed_blocks(const Dims& blocks, const op::View& view) {
  Dims viewed(view.sources.size());
  for (size_t axis = 0; axis < viewed.size(); ++axis) {
    const int64_t source = view.sources[axis];
    if (source == op::View::kRepeat || blocks[source] == 0) continue;
    const bool is_plain =
        view.steps[axis] == 1 && view.starts[source].is_fixed() && std::ranges::count(view.sources, source) == 1;
    viewed[axis] = is_plain ? std::gcd(blocks[source], view.starts[source].fixed()) : 1;
  }
  return viewed;
}

// Takes the shortest runs of axes that hold as many elements before as after, from the last axis on.
Dims reshaped_blocks(const Dims& blocks, const Dims& from, const Dims& to) {
  Dims reshaped(to.size());
  size_t old_axis = from.size();
  for (size_t end = to.size(), first = end; end > 0; end = first) {
    int64_t taken = 1;
    int64_t shared = 1;  // This many neighbours among those taken have one scale.
    for (int64_t needed = to[--first]; taken != needed;) {
      if (taken > needed) {
        needed *= to[--first];
        continue;
      }
      --old_axis;
      if (shared == taken) shared *= std::gcd(blocks[old_axis], from[old_axis]);
      taken *= from[old_axis];
    }
    for (size_t axis = end; axis-- > first;) {
      const bool is_whole = shared % to[axis] == 0;
      reshaped[axis] = is_whole ? 0 : std::gcd(shared, to[axis]);
      shared = is_whole ? shared / to[axis] : 1;
    }
  }
  return reshaped;
}

}  // namespace

Value like_alias(const Node& alias, Value source) {
  const auto* seen = alias.as<op::View>();
  return seen != nullptr ? view(source, *seen, alias.shape) : reshape(source, alias.shape);
}

bool is_widened_weight(const Graph& graph, const Node& node) {
  if (!node.is_map(VectorOp::kConvert) || node.dtype != DType::kF32) return false;
  const Node* source = &graph[node.inputs[0]];
  while (source->is_alias()) source = &graph[source->inputs[0]];
  const auto* input = source->as<op::Input>();
  return input != nullptr && input->kind == op::Input::Kind::kStatic && is_byte(source->dtype);
}

std::optional<QuantizedOperand> find_quantized(Rewriter& rewriter, const Graph& old, NodeId id, int64_t most_bytes) {
  const Node& node = old[id];
  if (const auto* form = node.as<op::Dequantize>();
      form != nullptr && size_bytes(old[node.inputs[0]].dtype) <= most_bytes) {
    return QuantizedOperand{rewriter[node.inputs[0]], rewriter[node.inputs[1]], rewriter[node.inputs[2]], *form, id};
  }
  if (is_widened_weight(old, node)) {
    const auto all = [&](double number) { return constant(rewriter.graph(), number, DType::kF32, node.shape); };
    return QuantizedOperand{rewriter[node.inputs[0]], all(1), all(0), {Dims(node.rank())}, id};
  }
  std::optional<QuantizedOperand> found =
      node.is_alias() ? find_quantized(rewriter, old, node.inputs[0], most_bytes) : std::nullopt;
  if (!found) return std::nullopt;
  const auto* seen = node.as<op::View>();
  const Shape& before = old[node.inputs[0]].shape;
  Dims& blocks = found->form.blocks;
  if (seen != nullptr) {
    blocks = viewed_blocks(blocks, *seen);
  } else if (is_fixed(before) && is_fixed(node.shape)) {
    blocks = reshaped_blocks(blocks, fixed(before), fixed(node.shape));
  } else {
    // Of sizes that vary, only what holds at all of them is kept: one scale for the tensor, or one for each row.
    const bool is_uniform = blocks == Dims(blocks.size());
    const bool keeps_rows =
        !is_uniform && node.rank() > 0 && blocks.back() == 0 && is_same(before.back(), node.shape.back());
    blocks = Dims(node.rank(), is_uniform ? 0 : 1);
    if (keeps_rows) blocks.back() = 0;
  }
  for (Value* part : {&found->codes, &found->scales, &found->zeros}) *part = like_alias(node, *part);
  return found;
}

CodePanels code_panels(const QuantizedOperand& weights, int64_t group) {
  const int64_t depth = weights.codes.size(1).fixed();
  const bool has_nibbles = weights.form.least_nibble && group % 2 == 0;
  const double least = has_nibbles ? *weights.form.least_nibble : least_code(weights.codes.dtype());
  Value codes = convert(weights.codes, DType::kF32) - least;
  if (has_nibbles) codes = slice(codes, 1, 0, depth / 2, 2) + slice(codes, 1, 1, depth / 2, 2) * 16.0;
  const auto by_group = [&](Value all, double shift) {
    const Shape shape{ceil_div(codes.size(2), isa::kPanelColumns), depth / group, isa::kPanelColumns};
    if (const std::optional<double> same = constant_value(all)) {
      return broadcast(stored(constant(all.graph(), *same - shift, DType::kF32, {isa::kPanelColumns})), shape);
    }
    return pick(as_panels(slice(all, 1, 0, depth / group, group) - shift), 0, 0);
  };
  return {pick(as_panels(convert(codes, DType::kU8)), 0, 0), by_group(weights.scales, 0),
          by_group(weights.zeros, least)};
}

std::optional<int64_t> constant_zero_point(Value codes, Value zeros) {
  const std::optional<double> zero = constant_value(zeros);
  const int64_t least = least_code(codes.dtype());
  const bool fits = zero && *zero >= least && *zero <= least + 255 && *zero == std::trunc(*zero);
  return fits ? std::optional(static_cast<int64_t>(*zero)) : std::nullopt;
}

}  // namespace npu::compiler
