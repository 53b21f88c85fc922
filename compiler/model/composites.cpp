#include "compiler/model/composites.h"

#include <limits>

#include "compiler/model/own_ops/own_ops.h"
#include "compiler/ops/axes.h"
#include "compiler/ops/families.h"
#include "compiler/ops/formulas.h"

namespace npu::model {
namespace {

using compiler::Shape, compiler::ShapeView, compiler::Size, compiler::TensorArgument, compiler::Value;

Value as_rows(Value x) {
  const Shape shape = x.shape();
  return reshape(x, {element_count(ShapeView(shape).first(shape.size() - 1)), shape.back()});
}

// `rows` with the leading axes of `model`.
Value like_batch_of(Value model, Value rows) {
  Shape shape = model.shape();
  shape.back() = rows.size(1);
  return reshape(rows, shape);
}

Value batched_product(const compiler::Call& call, Value a, Value b) {
  NPU_CHECK(a.rank() > 0 && b.rank() > 0, "both factors need an axis, but got the shapes ", to_string(a.shape()),
            " and ", to_string(b.shape()));
  if (b.rank() == 1) return pick(batched_product(call, a, unsqueeze(b, 1)), a.rank() - 1, 0);
  if (b.rank() == 2) return like_batch_of(a, lower_part(call, "mm", {TensorArgument{as_rows(a)}, TensorArgument{b}}));
  if (a.rank() == 1) return pick(batched_product(call, unsqueeze(a, 0), b), b.rank() - 2, 0);
  require_same_type(a, b);
  NPU_CHECK(a.size(a.rank() - 1) == b.size(b.rank() - 2), "the shapes ", to_string(a.shape()), " and ",
            to_string(b.shape()), " cannot be multiplied");
  return convert(compiler::matmul(a, b), compiler::require_not_bool(a.dtype()));
}

Value rms_norm(const compiler::Call& call) {
  const Value input = require_float(call.tensor(0));
  const Shape shape = input.shape();
  const Shape normalized = call.sizes(1);
  NPU_CHECK(!normalized.empty() && normalized.size() <= shape.size() &&
                std::ranges::equal(normalized, ShapeView(shape).last(normalized.size())),
            "the shape ", to_string(shape), " does not end in ", to_string(normalized));
  const Value x = widen(input);
  const double least = x.dtype() == DType::kF64 ? std::numeric_limits<double>::epsilon()
                                                : static_cast<double>(std::numeric_limits<float>::epsilon());
  const Value sums = sum_over(square(x), compiler::axis_range(x.rank() - std::ssize(normalized), x.rank()));
  Value result = x * (1 / square_root(sums / element_count(normalized) + (call.has(3) ? call.number(3) : least)));
  if (call.has(2)) {
    NPU_CHECK(call.tensor(2).shape() == normalized, "the weight must have the shape ", to_string(normalized));
    result = result * convert(call.tensor(2), x.dtype());
  }
  return convert(result, input.dtype());
}

}  // namespace

Value lower_part(const compiler::Call& call, const char* op, std::vector<compiler::Attribute> arguments) {
  return compiler::op_table().at(op).lower({call.graph, std::move(arguments), call.default_float}).at(0);
}

Value linear(const compiler::Call& call, Value input, Value weight, std::optional<Value> bias) {
  NPU_CHECK(input.rank() > 0 && (weight.rank() == 1 || weight.rank() == 2), "a linear layer cannot take the shapes ",
            to_string(input.shape()), " and ", to_string(weight.shape()));
  const Value right = weight.rank() == 2 ? transpose(weight, 0, 1) : weight;
  if (!bias) return batched_product(call, input, right);
  if (weight.rank() == 1 || bias->rank() > 1) {
    return lower_part(call, "add.Tensor",
                      {TensorArgument{batched_product(call, input, right)}, TensorArgument{*bias}, Size(1)});
  }
  return like_batch_of(input, lower_part(call, "addmm",
                                         {TensorArgument{*bias}, TensorArgument{as_rows(input)}, TensorArgument{right},
                                          Size(1), Size(1)}));
}

const compiler::OpTable& composite_table() {
  static const compiler::OpTable table = [] {
    using compiler::Call;
    constexpr auto kKind = compiler::OpKind::kCompiledOnly;
    compiler::OpTable all;
    define(all, {"linear"}, kKind,
           [](const Call& call) { return linear(call, call.tensor(0), call.tensor(1), call.optional_tensor(2)); });
    define(all, {"matmul"}, kKind,
           [](const Call& call) { return batched_product(call, call.tensor(0), call.tensor(1)); });
    define(all, {"einsum"}, kKind, einsum);
    define(all, {"rms_norm"}, kKind, rms_norm);
    define(all, {"lstm.input"}, kKind, lstm);
    define(all, {"gru.input"}, kKind, gru);
    for (const auto add : {add_decoding, add_pool, add_quantization, add_recurrence, add_resize, add_suppression})
      add(all);
    return all;
  }();
  return table;
}

}  // namespace npu::model
