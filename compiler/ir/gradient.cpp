#include "compiler/ir/gradient.h"

namespace npu::compiler {
namespace {

using enum VectorOp;
constexpr int64_t kRepeat = op::View::kRepeat;

// The gradient of argument `index` of an elementwise step, if it has one.
std::optional<Value> through_map(Value result, size_t index, Value seed) {
  const Value zero = constant_like(seed, 0);
  const Value own = result.input(index);
  const VectorOp function = result.node().as<op::Map>()->function;
  switch (function) {
    case kConvert:
    case kAdd:
      return convert(seed, own.dtype());
    case kSub:
      return index == 0 ? seed : map(kNeg, {seed});
    case kNeg:
      return map(kNeg, {seed});
    case kMul:
      return seed * result.input(1 - index);
    case kDiv:
      return index == 0 ? seed / result.input(1) : map(kNeg, {seed * result / own});
    case kSqrt:
      return seed / (2 * result);
    case kAbs:
      return select(map(kLt, {own, zero}), map(kNeg, {seed}), seed);
    case kSelect:
      return index == 1 ? select(result.input(0), seed, zero) : select(result.input(0), zero, seed);
    case kMax:  // A bound that is only touched counts as reached.
      return select(map(kLt, {result.input(1 - index), own}), seed, zero);
    case kMin:
      return select(map(kLt, {own, result.input(1 - index)}), seed, zero);
    case kFloor:
    case kRound:
      return std::nullopt;
    default:
      fail<InternalError>("there is no gradient of ", name_of(function));
  }
}

// Adds each element of `seed` to the one of `total` that `reading` took it from. The view's axes are those of `seed`,
// and then one for each of `indices`.
Value add_through_view(std::optional<Value> total, const Shape& shape, op::View reading, Value seed,
                       const std::vector<Value>& indices) {
  const int64_t rank = seed.rank();
  for (int64_t axis = 0; indices.empty() && axis < rank; ++axis) {
    if (reading.sources[axis] == kRepeat) seed = reduce(kReduceSum, seed, {axis});
  }
  op::Scatter places{ScatterKind::kSum, Dims(rank, kRepeat)};
  op::View inverse{Dims(shape.size(), kRepeat), Dims(shape.size(), 1), Shape(rank)};
  std::vector<Value> positions;
  for (int64_t target = 0; target < std::ssize(shape); ++target) {
    Value position = constant(seed.graph(), reading.starts[target], DType::kI64);
    const int64_t readers = std::ranges::count(reading.sources, target);
    bool is_walked = readers <= 1 && is_same(reading.starts[target], 0);
    for (int64_t axis = 0; axis < std::ssize(reading.sources); ++axis) {
      if (reading.sources[axis] != target) continue;
      is_walked &= axis < rank && reading.steps[axis] == 1;
      if (is_walked) {
        places.walked[axis] = target;
        inverse.sources[target] = axis;
      }
      Shape along(rank, 1);
      if (axis < rank) along[axis] = seed.size(axis);
      const Value index = axis < rank ? reshape(iota(seed.graph(), along[axis]), along) : indices[axis - rank];
      position = position + index * static_cast<double>(reading.steps[axis]);
    }
    if (is_walked) continue;
    places.indexed.push_back(target);
    positions.push_back(position);
  }
  if (indices.empty() && positions.empty() && is_same(seed.count(), element_count(shape))) {
    return total ? *total + view(seed, inverse, shape) : view(seed, inverse, shape);
  }
  return scatter(total ? *total : constant(seed.graph(), 0, seed.dtype(), shape), seed, positions, places);
}

class Backpropagation {
 public:
  Backpropagation(Value variable, Value result)
      : first_(variable.id()), varies_(result.id() + 1 - first_), gradients_(varies_.size()) {
    varies_[0] = true;
    for (NodeId id = first_ + 1; id <= result.id(); ++id) {
      const Node& node = variable.graph()[id];
      varies_[id - first_] =
          is_float(node.dtype) && std::ranges::any_of(node.inputs, [&](NodeId input) { return varies(input); });
    }
  }

  std::optional<Value> run(Value result, Value seed) {
    add(result, seed);
    for (NodeId id = result.id(); id > first_; --id) {
      if (const std::optional<Value> own = gradients_[id - first_]) pass_on({result.graph(), id}, *own);
    }
    return gradients_[0];
  }

 private:
  bool varies(NodeId id) const { return id >= first_ && varies_[id - first_]; }

  void add(Value value, Value share) {
    if (!varies(value.id())) return;
    std::optional<Value>& total = gradients_[value.id() - first_];
    total = total ? *total + share : share;
  }

  // Goes straight to what the views read, as a gather's broadcast source would be huge.
  void add_to_viewed(Value value, Value seed, const std::vector<Value>& indices) {
    op::View reading = identity_view(value.rank());
    for (; value.node().is<op::View>(); value = value.input(0))
      reading = compose(reading, *value.node().as<op::View>());
    std::optional<Value>& total = gradients_[value.id() - first_];
    total = add_through_view(total, value.shape(), reading, seed, indices);
  }

  void add_box(Value piece, const Shape& start, Value seed) {
    op::View box = identity_view(seed.rank());
    box.starts = start;
    add(piece, view(seed, box, piece.shape()));
  }

  void pass_on(Value value, Value seed) {
    // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): the graph grows below, which moves its nodes.
    const Node node = value.node();
    std::vector<Value> inputs;
    inputs.reserve(node.inputs.size());
    for (const NodeId input : node.inputs) inputs.emplace_back(value.graph(), input);
    if (node.is<op::Map>()) {
      for (size_t index = 0; index < inputs.size(); ++index) {
        const auto share = varies(inputs[index].id()) ? through_map(value, index, seed) : std::nullopt;
        if (share) add(inputs[index], *share);
      }
    } else if (node.is<op::View>()) {
      add_to_viewed(value, seed, {});
    } else if (node.is<op::Gather>() && !node.as<op::Gather>()->wrap_negative) {
      add_to_viewed(inputs[0], seed, {inputs.begin() + 1, inputs.end()});
    } else if (node.is<op::Reshape>()) {
      add(inputs[0], reshape(seed, inputs[0].shape()));
    } else if (node.is<op::Reduce>() && node.as<op::Reduce>()->function == kReduceSum) {
      add(inputs[0], broadcast(seed, inputs[0].shape()));
    } else if (const auto* pad = node.as<op::Pad>()) {
      add_box(inputs[0], pad->before, seed);
    } else if (const auto* assemble = node.as<op::Assemble>()) {
      for (size_t index = 0; index < inputs.size(); ++index) add_box(inputs[index], assemble->starts[index], seed);
    } else {
      fail<InternalError>("there is no gradient of node ", value.id());
    }
  }

  NodeId first_;
  std::vector<bool> varies_;
  std::vector<std::optional<Value>> gradients_;
};

}  // namespace

Value gradient(const std::function<Value(Value)>& function, Value at, Value seed) {
  // A node of its own, which the builder cannot fold away as it would a constant.
  const Value variable = emit(at.graph(), op::Map{kConvert}, at.dtype(), at.shape(), {at});
  const Value result = function(variable);
  NPU_CHECK(result.shape() == seed.shape(), "expected a gradient of shape ", to_string(result.shape()), ", but got ",
            to_string(seed.shape()));
  const bool depends = result.id() >= variable.id() && result.count() > 0 && at.count() > 0;
  const std::optional<Value> found = depends ? Backpropagation(variable, result).run(result, seed) : std::nullopt;
  return found ? *found : constant(at.graph(), 0, at.dtype(), at.shape());
}

}  // namespace npu::compiler
