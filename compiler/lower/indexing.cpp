// Reading and replacing elements at places that a tensor gives. The device checks each index as it reads it.
#include "compiler/lower/axes.h"
#include "compiler/lower/families.h"
#include "compiler/lower/formulas.h"

namespace npu::compiler {
namespace {

Value index_operand(Value index) {
  NPU_CHECK(index.dtype() == DType::kI64 || index.dtype() == DType::kI32,
            "Expected dtype int32 or int64 for index, but got ", name_of(index.dtype()));
  return convert(index, DType::kI64);
}

Value embedding(const Call& call) {
  const Value weight = call.tensor(0);
  NPU_CHECK(weight.rank() == 2, "'weight' must be 2-D, but got the shape ", to_string(weight.shape()));
  return take_along(weight, 0, index_operand(call.tensor(1)));
}

Value index_select(const Call& call) {
  const Value self = call.tensor(0);
  const Value index = call.tensor(2);
  const int64_t axis = wrap_axis(call.integer(1), self.rank());
  NPU_REQUIRE(OutOfRange, index.rank() <= 1, "Index is supposed to be a vector, but got the shape ",
              to_string(index.shape()));
  NPU_CHECK(self.rank() > 0 || index.count() == 1, "Index to scalar can have only 1 value, got ", index.count());
  NPU_CHECK(index.count() == 0 || with_an_axis(self).size(axis) > 0, "cannot select from the empty dimension ", axis,
            " of ", to_string(self.shape()));
  return take_along(with_an_axis(self), axis,
                    reshape(index_operand(index), self.rank() == 0 ? Dims{} : Dims{index.count()}));
}

Value gather_elements(const Call& call) {
  Value source = with_an_axis(call.tensor(0));
  const Dims shape = call.tensor(2).shape();
  const int64_t axis = wrap_axis(call.integer(1), source.rank());
  if (element_count(shape) == 0) return constant(call.graph, 0, source.dtype(), shape);
  const Value index = with_an_axis(index_operand(call.tensor(2)));
  NPU_CHECK(index.rank() == source.rank(),
            "Index tensor must have the same number of dimensions as input tensor, but got ", to_string(shape), " and ",
            to_string(call.tensor(0).shape()));
  for (int64_t other = 0; other < source.rank(); ++other) {
    if (other == axis) continue;
    NPU_CHECK(index.size(other) <= source.size(other), "Size does not match at dimension ", other, " expected index ",
              to_string(shape), " to be no larger than self ", to_string(call.tensor(0).shape()),
              " apart from dimension ", axis);
    source = slice(source, other, 0, index.size(other));
  }
  const int64_t rank = source.rank();
  return reshape(gather(transpose(unsqueeze(source, rank), axis, rank), {index}, false), shape);
}

// Each place looks for the last index that names it, which suits the few indices of a cache update.
Value index_copy(const Call& call) {
  constexpr int64_t kMaxComparisons = 1 << 24;
  const Value self = call.tensor(0);
  const Value source = call.tensor(3);
  const int64_t axis = wrap_axis(call.integer(1), self.rank());
  const Value index = call.tensor(2);
  NPU_SUPPORTS(self.count() > 0 && self.rank() > 0 && index.rank() == 1 && index.dtype() == DType::kI64,
               "the tensor is empty or 0-D, or its index is not a vector of int64");
  Dims shape = self.shape();
  shape[axis] = index.count();
  NPU_SUPPORTS(source.shape() == shape && source.dtype() == self.dtype(), "the source does not fit");
  NPU_SUPPORTS(index.count() <= std::max(kMaxComparisons, self.count()) / self.size(axis), "it has too many indices");
  if (index.count() == 0) return self;
  const Value places = iota(call.graph, self.size(axis));
  const Value checked = take_along(places, 0, index);
  const Value candidates =
      select(equal(unsqueeze(places, 1), checked), iota(call.graph, index.count()), constant_like(index, -1));
  const Value last = pick(reduce(VectorOp::kReduceMax, candidates, {1}), 1, 0);
  const Value is_kept = with_trailing_axes(less(last, 0), self.rank() - 1 - axis);
  return choose(is_kept, self, take_along(source, axis, maximum(last, 0)));
}

// NumPy's advanced indexing.
Value index_by_tensors(const Call& call) {
  const Value self = call.tensor(0);
  const std::vector<std::optional<Value>> given = call.optional_tensors(1);
  NPU_REQUIRE(OutOfRange, std::ssize(given) <= self.rank(), "too many indices for tensor of dimension ", self.rank(),
              " (got ", given.size(), ")");
  Dims order;  // The axes that are kept, and then those that are indexed.
  Dims indexed;
  std::vector<Value> indices;
  for (int64_t axis = 0; axis < self.rank(); ++axis) {
    const bool is_indexed = axis < std::ssize(given) && given[axis];
    (is_indexed ? indexed : order).push_back(axis);
    if (!is_indexed) continue;
    const DType dtype = given[axis]->dtype();
    NPU_SUPPORTS(dtype != DType::kBool && dtype != DType::kU8,
                 "the shape of a masked selection depends on the mask's values");
    NPU_REQUIRE(OutOfRange, dtype == DType::kI64 || dtype == DType::kI32,
                "tensors used as indices must be long, int, byte or bool tensors, but got ", name_of(dtype));
    indices.push_back(convert(*given[axis], DType::kI64));
  }
  NPU_SUPPORTS(!indices.empty(), "no index is a tensor");
  Dims index_shape;
  try {
    for (const Value index : indices) index_shape = broadcast_shapes(index_shape, index.shape());
  } catch (const InvalidArgument& mismatch) {
    fail<OutOfRange>("shape mismatch: indexing tensors could not be broadcast together. ", mismatch.what());
  }
  NPU_REQUIRE(OutOfRange, element_count(index_shape) == 0 || element_count(permuted(self.shape(), indexed)) > 0,
              "index is out of bounds for dimension with size 0");

  // The indices' axes take the place of the indexed ones if those are neighbours, and otherwise come first.
  const int64_t place = indexed.back() - indexed.front() + 1 == std::ssize(indexed) ? indexed.front() : 0;
  for (Value& index : indices) index = with_trailing_axes(index, std::ssize(order) - place);
  order.insert(order.end(), indexed.begin(), indexed.end());
  Value source = permute(self, order);
  for (size_t added = 0; added < index_shape.size(); ++added) source = unsqueeze(source, place);
  return gather(source, indices, true);
}

}  // namespace

void add_indexing_ops(OpTable& table) {
  define(table, {"embedding"}, OpKind::kContiguous, embedding);
  define(table, {"index_select"}, OpKind::kContiguous, index_select);
  define(table, {"gather"}, OpKind::kContiguous, gather_elements);
  define(table, {"index_copy"}, OpKind::kContiguous, index_copy);
  define(table, {"index.Tensor"}, OpKind::kContiguous, index_by_tensors);
  define(table, {"_unsafe_index.Tensor"}, OpKind::kCompiledOnly, index_by_tensors);
}

}  // namespace npu::compiler
