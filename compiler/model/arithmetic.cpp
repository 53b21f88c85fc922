#include "compiler/model/arithmetic.h"

#include <cmath>
#include <functional>
#include <map>

namespace npu::model {
namespace {

using compiler::Attribute, compiler::Size, compiler::Value;
using Items = std::vector<Item>;

constexpr std::string_view kPrefix = "sym::";

template <class Kind>
const Kind* plain(const Item& item) {
  return std::get_if<Kind>(std::get_if<Attribute>(&item));
}

bool is_whole(const Item& item) { return plain<Size>(item) != nullptr || plain<bool>(item) != nullptr; }

Size whole(const Item& item) {
  NPU_CHECK(is_whole(item), "expected an integer");
  return plain<bool>(item) != nullptr ? Size(*plain<bool>(item) ? 1 : 0) : *plain<Size>(item);
}

double example_of(const Item& item) {
  if (const auto* late = std::get_if<LateFloat>(&item)) return late->example;
  return plain<double>(item) != nullptr ? *plain<double>(item) : static_cast<double>(whole(item).example());
}

compiler::Shape sizes_in(const Item& item) {
  if (const auto* late = std::get_if<LateFloat>(&item)) return late->sizes;
  return is_whole(item) && !whole(item).is_fixed() ? compiler::Shape{whole(item)} : compiler::Shape{};
}

double fixed_float(const Item& item) {
  compiler::fixed(sizes_in(item));
  return example_of(item);
}

bool truth(const Item& item) { return is_whole(item) ? whole(item) != 0 : fixed_float(item) != 0; }

// Python's, which rounds down.
Size floor_quotient(Size a, Size b) { return (a < 0) == (b < 0) ? a / b : (a - b + (b < 0 ? -1 : 1)) / b; }

Size whole_power(Size base, int64_t exponent) {
  NPU_CHECK(exponent >= 0, "a size has a negative exponent");
  if (exponent > 8) base = base.fixed();
  if (exponent == 0) return 1;
  const Size root = whole_power(base, exponent / 2);
  return exponent % 2 == 0 ? root * root : root * root * base;
}

Size as_integer(double value) {
  NPU_CHECK(std::abs(value) < 0x1p63, "the float ", value, " does not fit an integer");
  return static_cast<int64_t>(value);
}

double float_remainder(double a, double b) {
  const double rest = std::fmod(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

template <class Compare>
Attribute compared(const Item& a, const Item& b) {
  return is_whole(a) && is_whole(b) ? Compare()(whole(a), whole(b)) : Compare()(fixed_float(a), fixed_float(b));
}

template <class Combine>
Attribute bitwise(const Item& a, const Item& b) {
  const int64_t bits = Combine()(whole(a).fixed(), whole(b).fixed());
  return plain<bool>(a) != nullptr && plain<bool>(b) != nullptr ? Attribute(bits != 0) : Attribute(Size(bits));
}

// An op of one operand is given that one twice.
struct Rule {
  size_t count = 2;
  Size (*on_sizes)(Size, Size) = nullptr;
  double (*on_floats)(double, double) = nullptr;
  std::optional<VectorOp> on_device;
  Attribute (*on_any)(const Item&, const Item&) = nullptr;
};

std::optional<ScaledSize> scaled_of(const Item& item) {
  if (const auto* late = std::get_if<LateFloat>(&item)) return late->scaled;
  return sizes_in(item).empty() ? std::nullopt : std::optional(ScaledSize{whole(item)});
}

std::optional<ScaledSize> scaled_by(std::string_view op, const Item& a, const Item& b) {
  if (op == "mul" && sizes_in(a).empty()) return scaled_by(op, b, a);
  const std::optional<ScaledSize> given = scaled_of(a);
  if (op == "float") return given;
  if (!given || given->factor != 1 || given->divisor != 1 || !sizes_in(b).empty()) return std::nullopt;
  const double number = example_of(b);
  if (op == "mul") return ScaledSize{given->size, number};
  if (op != "truediv" || number < 1 || number > 0x1p20 || std::floor(number) != number) return std::nullopt;
  return ScaledSize{given->size, 1, static_cast<int64_t>(number)};
}

template <double (*kRound)(double)>
Attribute rounded(const Item& x, const Item& /*same*/) {
  if (is_whole(x)) return whole(x);
  const bool is_upwards = kRound(0.25) == 1;
  const bool is_directed = is_upwards || kRound(0.75) == 0;
  const std::optional<ScaledSize> scaled = is_directed ? scaled_of(x) : std::nullopt;
  if (const std::optional<Size> size = scaled ? scaled->rounded(is_upwards) : std::nullopt) return *size;
  return as_integer(kRound(fixed_float(x)));
}

template <double (*kFunction)(double)>
Rule of_one_float(std::optional<VectorOp> on_device = {}) {
  return {1, nullptr, [](double x, double) { return kFunction(x); }, on_device};
}

const std::map<std::string_view, Rule>& rules() {
  using enum VectorOp;
  static const std::map<std::string_view, Rule> table{
      {"add", {2, [](Size a, Size b) { return a + b; }, [](double a, double b) { return a + b; }, kAdd}},
      {"sub", {2, [](Size a, Size b) { return a - b; }, [](double a, double b) { return a - b; }, kSub}},
      {"mul", {2, [](Size a, Size b) { return a * b; }, [](double a, double b) { return a * b; }, kMul}},
      {"truediv", {2, nullptr, [](double a, double b) { return a / b; }, kDiv}},
      {"floordiv", {2, floor_quotient, [](double a, double b) { return std::round((a - float_remainder(a, b)) / b); }}},
      {"mod", {2, [](Size a, Size b) { return a - floor_quotient(a, b) * b; }, float_remainder}},
      {"pow",
       {2, [](Size a, Size b) { return whole_power(a, b.fixed()); },
        [](double a, double b) { return std::pow(a, b); }}},
      {"neg", {1, [](Size x, Size) { return -x; }, [](double x, double) { return -x; }, kNeg}},
      {"abs", {1, [](Size x, Size) { return x < 0 ? -x : x; }, [](double x, double) { return std::abs(x); }, kAbs}},
      {"max", {2, [](Size a, Size b) { return b > a ? b : a; }, [](double a, double b) { return std::max(a, b); }}},
      {"min", {2, [](Size a, Size b) { return b < a ? b : a; }, [](double a, double b) { return std::min(a, b); }}},
      {"lshift", {2, [](Size a, Size b) { return a * whole_power(2, b.fixed()); }}},
      {"rshift", {2, [](Size a, Size b) { return floor_quotient(a, whole_power(2, b.fixed())); }}},
      {"and", {.on_any = bitwise<std::bit_and<>>}},
      {"or", {.on_any = bitwise<std::bit_or<>>}},
      {"xor", {.on_any = bitwise<std::bit_xor<>>}},
      {"not", {.count = 1, .on_any = [](const Item& x, const Item&) { return Attribute(!truth(x)); }}},
      {"eq", {.on_any = compared<std::equal_to<>>}},
      {"ne", {.on_any = compared<std::not_equal_to<>>}},
      {"lt", {.on_any = compared<std::less<>>}},
      {"le", {.on_any = compared<std::less_equal<>>}},
      {"gt", {.on_any = compared<std::greater<>>}},
      {"ge", {.on_any = compared<std::greater_equal<>>}},
      {"float", {1, nullptr, [](double x, double) { return x; }, kConvert}},
      {"single", {1, nullptr, [](double x, double) -> double { return static_cast<float>(x); }, kConvert}},
      {"floor", {.count = 1, .on_any = rounded<std::floor>}},
      {"ceil", {.count = 1, .on_any = rounded<std::ceil>}},
      {"trunc", {.count = 1, .on_any = rounded<std::trunc>}},
      {"round", {.count = 1, .on_any = rounded<std::nearbyint>}},
      {"is_integer",
       {.count = 1, .on_any = [](const Item& x, const Item&) { return Attribute(std::fmod(fixed_float(x), 1) == 0); }}},
      {"sqrt", of_one_float<std::sqrt>(kSqrt)},
      {"log2", of_one_float<std::log2>()},
      {"sin", of_one_float<std::sin>()},
      {"cos", of_one_float<std::cos>()},
      {"tan", of_one_float<std::tan>()},
      {"sinh", of_one_float<std::sinh>()},
      {"cosh", of_one_float<std::cosh>()},
      {"tanh", of_one_float<std::tanh>()},
      {"asin", of_one_float<std::asin>()},
      {"acos", of_one_float<std::acos>()},
      {"atan", of_one_float<std::atan>()},
  };
  return table;
}

Value on_device(compiler::Graph& graph, const Item& item) {
  if (const auto* late = std::get_if<LateFloat>(&item)) return late->value;
  if (!is_whole(item)) return constant(graph, example_of(item), DType::kF64);
  return constant(graph, whole(item), DType::kF64);
}

Item apply(compiler::Graph& graph, std::string_view name, const Rule& rule, const Items& operands) {
  NPU_CHECK(operands.size() == rule.count, kPrefix, name, " takes ", rule.count, " operands");
  const Item& a = operands.front();
  const Item& b = operands.back();
  if (rule.on_any != nullptr) return rule.on_any(a, b);
  const bool is_reciprocal = name == "pow" && example_of(b) < 0;
  if (rule.on_floats == nullptr || (rule.on_sizes != nullptr && is_whole(a) && is_whole(b) && !is_reciprocal)) {
    return Attribute(rule.on_sizes(whole(a), whole(b)));
  }
  compiler::Shape sizes = sizes_in(a);
  for (const Size size : sizes_in(b)) {
    if (std::ranges::none_of(sizes, [&](Size known) { return is_same(known, size); })) sizes.push_back(size);
  }
  if (sizes.empty() || !rule.on_device) return Attribute(rule.on_floats(fixed_float(a), fixed_float(b)));
  std::vector<Value> values;
  for (const Item& operand : operands) values.push_back(on_device(graph, operand));
  if (name == "single") values[0] = convert(convert(values[0], DType::kF32), DType::kF64);
  const Value value = rule.on_device == VectorOp::kConvert ? values[0] : map(*rule.on_device, values);
  return LateFloat{value, rule.on_floats(example_of(a), example_of(b)), std::move(sizes), scaled_by(name, a, b)};
}

Value measured(const Items& operands) {
  const auto* tensor = operands.empty() ? nullptr : plain<compiler::TensorArgument>(operands[0]);
  NPU_CHECK(tensor != nullptr, "only a tensor has sizes");
  return tensor->value;
}

}  // namespace

double LateFloat::fixed() const {
  compiler::fixed(sizes);
  return example;
}

bool is_arithmetic(std::string_view op) {
  if (!op.starts_with(kPrefix)) {
    return op == "sym_size.int" || op == "sym_numel" || op == "_assert_scalar" || op == "_local_scalar_dense";
  }
  return op == "sym::ite" || rules().contains(op.substr(kPrefix.size()));
}

Item calculate(compiler::Graph& graph, std::string_view op, const Items& operands) {
  if (op == "sym_numel") return Attribute(measured(operands).count());
  if (op == "sym_size.int") {
    const Value tensor = measured(operands);
    NPU_CHECK(operands.size() == 2 && tensor.rank() > 0, "sym_size.int takes a tensor and one of its axes");
    return Attribute(tensor.size(compiler::wrap_axis(whole(operands[1]).fixed(), tensor.rank())));
  }
  if (op == "_assert_scalar") {
    NPU_CHECK(operands.size() == 2 && plain<std::string>(operands[1]), "_assert_scalar takes a condition and its text");
    if (!truth(operands[0])) throw BrokenCondition(*plain<std::string>(operands[1]));
    return Attribute();
  }
  if (op == "sym::ite") {
    NPU_CHECK(operands.size() == 3, "sym::ite takes 3 operands");
    return operands[truth(operands[0]) ? 1 : 2];
  }
  op.remove_prefix(kPrefix.size());
  return apply(graph, op, rules().at(op), operands);
}

}  // namespace npu::model
