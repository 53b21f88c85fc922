#include "compiler/model/device_numbers.h"

#include "compiler/model/evaluator.h"
#include "compiler/ops/formulas.h"

namespace npu::compiler {
namespace {

using Numbers = std::vector<Value>;

// In float64 if any is a float, and else in int64.
Numbers as_one_type(Numbers numbers) {
  const bool has_float = std::ranges::any_of(numbers, [](Value number) { return is_float(number.dtype()); });
  for (Value& number : numbers) number = convert(number, has_float ? DType::kF64 : DType::kI64);
  return numbers;
}

Numbers as_floats(Numbers numbers) {
  for (Value& number : numbers) number = convert(number, DType::kF64);
  return numbers;
}

Value number_from(std::string_view name, const Numbers& given) {
  using Table = std::map<std::string_view, VectorOp>;
  static const Table arithmetic{{"add", kAdd},
                                {"sub", kSub},
                                {"mul", kMul},
                                {"floordiv", kFloorDiv},
                                {"mod", kRemainder},
                                {"pow", kPow},
                                {"neg", kNeg},
                                {"abs", kAbs},
                                {"max", kMax},
                                {"min", kMin},
                                {"lshift", kShiftLeft},
                                {"rshift", kShiftRight},
                                {"eq", kEq},
                                {"ne", kNe},
                                {"lt", kLt},
                                {"le", kLe}};
  static const Table of_floats{{"truediv", kDiv}, {"sqrt", kSqrt}, {"log2", kLog2}, {"sin", kSin},
                               {"cos", kCos},     {"tan", kTan},   {"sinh", kSinh}, {"cosh", kCosh},
                               {"tanh", kTanh},   {"asin", kAsin}, {"acos", kAcos}, {"atan", kAtan}};
  static const Table roundings{{"floor", kFloor}, {"ceil", kCeil}, {"trunc", kTrunc}, {"round", kRound}};
  static const Table bitwise{{"and", kAnd}, {"or", kOr}, {"xor", kXor}};
  const auto apply = [&](VectorOp function, const Numbers& numbers) {
    NPU_CHECK(std::ssize(numbers) == arity(function), "sym::", name, " takes ", arity(function), " operands");
    return map(function, numbers);
  };
  const Value first = given[0];
  if (arithmetic.contains(name)) return apply(arithmetic.at(name), as_one_type(given));
  if (name == "gt" || name == "ge") return apply(name == "gt" ? kLt : kLe, as_one_type({given.rbegin(), given.rend()}));
  if (of_floats.contains(name)) return apply(of_floats.at(name), as_floats(given));
  if (roundings.contains(name)) {
    return convert(is_float(first.dtype()) ? apply(roundings.at(name), given) : first, DType::kI64);
  }
  if (bitwise.contains(name)) {
    const bool are_flags = first.dtype() == DType::kBool && given.back().dtype() == DType::kBool;
    return apply(bitwise.at(name), are_flags ? given : as_one_type(given));
  }
  if (name == "not") return negation(convert(first, DType::kBool));
  if (name == "float") return convert(first, DType::kF64);
  if (name == "single") return convert(convert(first, DType::kF32), DType::kF64);
  if (name == "is_integer") return equal(map(kFmod, as_floats({first, constant_like(first, 1)})), 0);
  NPU_CHECK(name == "ite" && given.size() == 3, "sym::", name, " cannot take a number that depends on the data");
  const Numbers arms =
      given[1].dtype() == given[2].dtype() ? Numbers{given[1], given[2]} : as_one_type({given[1], given[2]});
  return select(convert(first, DType::kBool), arms[0], arms[1]);
}

Value only_element(Value tensor) {
  NPU_CHECK(tensor.count() == 1, "a tensor with ", tensor.count(), " elements cannot be converted to a number");
  const DType dtype = tensor.dtype();
  return convert(reshape(tensor, {}), dtype == DType::kBool ? dtype : is_float(dtype) ? DType::kF64 : DType::kI64);
}

}  // namespace
}  // namespace npu::compiler

namespace npu::model {

bool needs_the_device(std::string_view op, const std::vector<Item>& operands) {
  return op != "sym_size.int" && op != "sym_numel" && std::ranges::any_of(operands, tensor_in);
}

Item calculate_on_device(compiler::Graph& graph, std::string_view op, const std::vector<Item>& operands) {
  std::vector<compiler::Value> numbers;
  numbers.reserve(operands.size());
  for (const Item& operand : operands) {
    numbers.push_back(compiler::only_element(compiler::Call{graph, {known_at_launch(operand)}}.tensor(0)));
  }
  const size_t name = op.find("::");
  return compiler::TensorArgument{
      name == std::string_view::npos ? numbers[0] : compiler::number_from(op.substr(name + 2), numbers), true};
}

}  // namespace npu::model
