// Writing elements along one axis, or into the flattened tensor, at places that a tensor gives. Of equal indices the
// last wins, and sums add in order.
#include "compiler/ops/axes.h"
#include "compiler/ops/families.h"
#include "compiler/ops/formulas.h"

namespace npu::compiler {
namespace {

// Combines a source, or a value that broadcasts to its shape, into a base.
using Put = std::function<Value(ScatterKind, Value base, Value source)>;

Value identity_of(ScatterKind kind, Value x) {
  if (kind == ScatterKind::kSum || kind == ScatterKind::kProduct)
    return constant_like(x, kind == ScatterKind::kSum ? 0 : 1);
  if (is_float(x.dtype())) return constant_like(x, kind == ScatterKind::kMax ? -INFINITY : INFINITY);
  return constant(x.graph(), kind == ScatterKind::kMax ? INT64_MIN : INT64_MAX, x.dtype());
}

Value reduce_into(Value self, Value source, const std::string& how, bool includes_self, const Put& put) {
  static const std::map<std::string, ScatterKind> kKinds{{"sum", ScatterKind::kSum},      {"mean", ScatterKind::kSum},
                                                         {"prod", ScatterKind::kProduct}, {"amax", ScatterKind::kMax},
                                                         {"amin", ScatterKind::kMin},     {"max", ScatterKind::kMax},
                                                         {"min", ScatterKind::kMin}};
  NPU_CHECK(kKinds.contains(how), "reduce argument must be either sum, prod, mean, amax or amin, but got ", how);
  const ScatterKind kind = kKinds.at(how);
  Value x = widen(self);
  x = put(kind, includes_self ? x : put(ScatterKind::kReplace, x, identity_of(kind, x)), widen(source));
  if (how == "mean") {
    const Value start = constant(self.graph(), includes_self ? 1 : 0, x.dtype(), x.shape());
    x = map(is_float(x.dtype()) ? VectorOp::kDiv : VectorOp::kFloorDiv,
            {is_float(x.dtype()) ? x : widen_as(x, self.dtype()),
             maximum(put(ScatterKind::kSum, start, constant_like(x, 1)), 1)});
  }
  return convert(x, self.dtype());
}

// The arguments (self, dim, index, src or value) of torch.scatter.
struct ByElement {
  Value self;
  int64_t axis;
  Value index;
  Value source;

  explicit ByElement(const Call& call)
      : self(call.tensor(0)),
        axis(wrap_axis(call.integer(1), self.rank())),
        index(with_an_axis(call.tensor(2))),
        source(with_an_axis(call.tensor(3))) {
    const bool is_number = call.operand(3).is_number;
    if (!is_number) require_same_type(self, source);
    if (is_number) source = checked_scalar(call, 3, self.dtype());
    if (index.count() == 0) return;
    index = index_operand(index);
    const Value base = with_an_axis(self);
    NPU_CHECK(index.rank() == base.rank() && (is_number || source.rank() == base.rank()),
              "Index tensor must have the same number of dimensions as self tensor and src tensor, but got ",
              to_string(index.shape()), " for ", to_string(self.shape()));
    for (int64_t each = 0; each < base.rank(); ++each) {
      NPU_CHECK(
          (each == axis || index.size(each) <= base.size(each)) && (is_number || index.size(each) <= source.size(each)),
          "Expected index ", to_string(index.shape()), " to be no larger than self ", to_string(self.shape()),
          " apart from dimension ", axis, ", and no larger than src ", to_string(call.tensor(3).shape()));
      if (!is_number) source = slice(source, each, 0, index.size(each));
    }
  }

  Value operator()(ScatterKind kind, Value base, Value values) const {
    return index.count() == 0 ? base
                              : reshape(put_elements(kind, with_an_axis(base), axis, index, values), base.shape());
  }
  Value run(ScatterKind kind) const { return (*this)(kind, self, source); }
};

// The arguments (self, dim, index) of torch.index_add.
struct BySlice {
  Value self;
  int64_t axis;
  Value index;

  explicit BySlice(const Call& call)
      : self(call.tensor(0)), axis(wrap_axis(call.integer(1), self.rank())), index(call.tensor(2)) {
    NPU_REQUIRE(OutOfRange, index.rank() <= 1, "Index is supposed to be a vector, but got the shape ",
                to_string(index.shape()));
    index = with_an_axis(index_operand(index));
  }

  Value checked_source(Value source) const {
    require_same_type(self, source);
    Shape shape = with_an_axis(self).shape();
    shape[axis] = index.count();
    const Value slices = with_an_axis(source);
    NPU_REQUIRE(OutOfRange, slices.rank() == std::ssize(shape) && slices.size(axis) == index.count(),
                "Number of indices (", index.count(), ") should be equal to dimension ", axis, " of the source ",
                to_string(source.shape()), ", which should have the rank of self ", to_string(self.shape()));
    NPU_CHECK(slices.shape() == shape, "source tensor shape must match self tensor shape, excluding dimension ", axis,
              ", but got ", to_string(source.shape()), " and ", to_string(self.shape()));
    return slices;
  }

  Value operator()(ScatterKind kind, Value base, Value values) const {
    return reshape(put_along(kind, with_an_axis(base), axis, index, values), base.shape());
  }
};

// A negative index counts from the end. One that is still negative is reported as it was given.
Value from_either_end(Value index, Size length) {
  return select(both(less(index, 0), at_most(-length, index)), index + length, index);
}

// Half types sum in float32. This widens only the slices that `index` names, so that an update of a few rows of a table
// in place does not pass over the whole table. All that name one slice add into the place of the last of them.
Value add_to_few_slices(Value base, int64_t axis, Value index, Value source) {
  const Value nowhere = zeros(base.graph(), DType::kI64, {base.size(axis)});
  const Value last = put_along(ScatterKind::kReplace, nowhere, 0, index, iota(base.graph(), index.count()));
  const Value sums =
      put_along(ScatterKind::kSum, widen(take_along(base, axis, index)), axis, take_along(last, 0, index), source);
  return put_along(ScatterKind::kReplace, base, axis, index, sums);
}

Value index_add(const Call& call) {
  const BySlice put(call);
  const DType dtype = put.self.dtype();
  const Value alpha = widen(checked_scalar(call, 4, is_half(dtype) ? DType::kF32 : dtype));
  const Value source = scaled(widen(put.checked_source(call.tensor(3))), alpha);
  const int64_t count = put.index.count().example();
  if (is_half(dtype) && count > 0 && 4 * count < with_an_axis(put.self).size(put.axis).example()) {
    return add_to_few_slices(put.self, put.axis, put.index, source);
  }
  return put(ScatterKind::kSum, put.self, source);
}

Value index_fill(const Call& call) {
  BySlice put(call);
  NPU_CHECK(call.tensor(3).rank() == 0, "index_fill_ only supports a 0-dimensional value tensor");
  put.index = from_either_end(put.index, with_an_axis(put.self).size(put.axis));
  return put(ScatterKind::kReplace, put.self, checked_scalar(call, 3, put.self.dtype()));
}

Value put_flat(const Call& call) {
  const Value self = call.tensor(0);
  const Value index = call.tensor(1);
  const Value source = call.tensor(2);
  require_same_type(self, source);
  NPU_CHECK(index.dtype() == DType::kI64, "Expected a long tensor for index, but got ", name_of(index.dtype()));
  NPU_REQUIRE(OutOfRange, source.count() == index.count(),
              "Expected source and index to have the same number of elements, but got ", source.count(), " and ",
              index.count());
  const op::Scatter places{call.flag(3) ? ScatterKind::kSum : ScatterKind::kReplace, {op::View::kRepeat}, {0}, true};
  return reshape(scatter(flatten(self), flatten(source), {flatten(index)}, places), self.shape());
}

Value masked_scatter(const Call& call) {
  const Value self = call.tensor(0);
  require_same_type(self, call.tensor(2));
  NPU_CHECK(call.tensor(1).dtype() == DType::kBool, "masked_scatter_ only supports boolean masks, but got ",
            name_of(call.tensor(1).dtype()));
  const Value mask = flatten(broadcast(call.tensor(1), self.shape()));
  const Value source = flatten(call.tensor(2));
  const Value taken = scan(ScanKind::kSum, convert(mask, DType::kI64), 0);
  const Size available = source.count();
  Value result = flatten(self);
  if (available > 0) result = choose(mask, take_along(source, 0, clamped(taken - 1, 0, available - 1)), result);
  return reshape(call.checked(result, at_most(taken, available), "the source has an element for each true in the mask"),
                 self.shape());
}

// Each element that is not zero writes its place to the row that its count gives it. The others go to a spare row.
Value nonzero_static(const Call& call) {
  const Value self = call.tensor(0);
  const Size rows = call.size(1);
  NPU_CHECK(rows >= 0, "nonzero_static: 'size' must be an non-negative integer");
  const Value flags = convert(flatten(self), DType::kBool);
  const Value row = minimum(scan(ScanKind::kSum, convert(flags, DType::kI64), 0) - 1, rows);
  const Value unfilled = constant(call.graph, -1, DType::kI64, {rows + 1});
  const Value places = slice(put_along(ScatterKind::kReplace, unfilled, 0, replaced_if(negation(flags), rows, row),
                                       iota(call.graph, flags.count())),
                             0, 0, rows);
  if (self.rank() == 0) return zeros(call.graph, DType::kI64, {rows, 0});
  const Value filler = constant(call.graph, call.integer(2), DType::kI64);
  const Shape strides = contiguous_strides(self.shape());
  std::vector<Value> columns;
  for (int64_t axis = 0; axis < self.rank(); ++axis) {
    const auto number = [&](Size value) { return constant(call.graph, std::max<Size>(value, 1), DType::kI64); };
    Value coordinate = places / number(strides[axis]);
    if (axis > 0) coordinate = map(VectorOp::kFmod, {coordinate, number(self.size(axis))});
    columns.push_back(unsqueeze(select(less(places, 0), filler, coordinate), 1));
  }
  return concatenate(columns, 1);
}

}  // namespace

void add_scatter_ops(OpTable& table) {
  const auto contiguous = [&](std::initializer_list<std::string> names, auto lower) {
    define(table, names, OpKind::kContiguous, lower);
  };
  contiguous({"scatter.src", "scatter.value"},
             [](const Call& call) { return ByElement(call).run(ScatterKind::kReplace); });
  contiguous({"scatter_add"}, [](const Call& call) { return ByElement(call).run(ScatterKind::kSum); });
  contiguous({"scatter.reduce", "scatter.value_reduce"}, [](const Call& call) {
    NPU_CHECK(call.text(4) == "add" || call.text(4) == "multiply", "reduce argument must be either add or multiply.");
    return ByElement(call).run(call.text(4) == "add" ? ScatterKind::kSum : ScatterKind::kProduct);
  });
  contiguous({"scatter_reduce.two"}, [](const Call& call) {
    const ByElement put(call);
    return reduce_into(put.self, put.source, call.text(4), call.flag(5), put);
  });
  contiguous({"index_add"}, index_add);
  contiguous({"index_copy"}, [](const Call& call) {
    const BySlice put(call);
    return put(ScatterKind::kReplace, put.self, put.checked_source(call.tensor(3)));
  });
  contiguous({"index_reduce"}, [](const Call& call) {
    const BySlice put(call);
    NPU_CHECK(call.text(4) != "sum", "Expected reduce to be one of prod, mean, amax or amin but got sum");
    return reduce_into(put.self, put.checked_source(call.tensor(3)), call.text(4), call.flag(5), put);
  });
  define(table, {"index_fill.int_Scalar", "index_fill.int_Tensor"}, OpKind::kLikeFirst, index_fill);
  define(table, {"put"}, OpKind::kLikeFirst, put_flat);
  contiguous({"masked_scatter_"}, masked_scatter);
  define(table, {"masked_scatter"}, OpKind::kCompiledOnly, [](const Call& call) {
    const Value self = broadcast(call.tensor(0), broadcast_shapes(call.tensor(0).shape(), call.tensor(1).shape()));
    return masked_scatter({call.graph, {TensorArgument{self}, call.arguments[1], call.arguments[2]}});
  });
  define(table, {"nonzero_static"}, OpKind::kColumnMajor, nonzero_static);
}

}  // namespace npu::compiler
