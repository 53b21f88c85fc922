#include "compiler/ops/elementwise/float8.h"

#include <cctype>

#include "compiler/ops/axes.h"
#include "compiler/ops/formulas.h"

namespace npu::compiler {
namespace {

constexpr int kSignBit = 0x80;
constexpr std::array<Float8Format, 5> kFormats{{{"float8_e4m3fn", 3, 7, 0x7E, 0x7E, 0x7F},
                                                {"float8_e5m2", 2, 15, 0x7B, 0x7C, 0x7F},
                                                {"float8_e4m3fnuz", 3, 8, 0x7F, 0x80, 0x80},
                                                {"float8_e5m2fnuz", 2, 16, 0x7F, 0x80, 0x80},
                                                {"float8_e8m0fnu", 0, 127, 0xFE, 0xFF, 0xFF}}};

Value two_to_the(Value exponent) { return map(kPow, {constant_like(exponent, 2), exponent}); }

// The exponent of a float32, or one more from halfway on. A subnormal one rounds up only past halfway.
Value encode_exponent(Value values, const Float8Format& format) {
  const Value size = magnitude(values);
  const Value exponent = map(kLogb, {size});
  const Value normal = exponent + format.bias + convert(at_most(1.5, size / two_to_the(exponent)), DType::kF32);
  const Value code = select(less(size, 0x1p-126), convert(less(0x1p-127, size), DType::kF32), normal);
  return convert(replaced_if(negation(less(size, INFINITY)), format.nan_code, code), DType::kU8);
}

}  // namespace

const Float8Format* float8_format(std::string_view name) {
  const auto* found = std::ranges::find_if(kFormats, [&](const Float8Format& format) {
    return std::ranges::equal(format.name, name, {}, {}, [](unsigned char letter) { return std::tolower(letter); });
  });
  return found != kFormats.end() ? found : nullptr;
}

// Each code is looked up in a table of all 256.
Value decode_float8(Value codes, const Float8Format& format) {
  const Value code = convert(iota(codes.graph(), 256), DType::kF32);
  if (format.mantissa_bits == 0) {
    const Value powers = replaced_if(equal(code, format.nan_code), NAN, two_to_the(code - format.bias));
    return take_along(powers, 0, convert(codes, DType::kI64));
  }
  const Value is_negative = at_most(kSignBit, code);
  const Value body = select(is_negative, code - kSignBit, code);
  const double steps = 1 << format.mantissa_bits;
  const Value binade = maximum(map(kFloor, {body / steps}), 1);
  Value value = (body - (binade - 1) * steps) * two_to_the(binade - (format.bias + format.mantissa_bits));
  value = replaced_if(either(less(format.greatest_code, body), equal(code, format.nan_code)), NAN, value);
  if (format.overflow_code == format.greatest_code + 1 && format.overflow_code != format.nan_code) {
    value = replaced_if(equal(body, format.overflow_code), INFINITY, value);
  }
  return take_along(select(is_negative, -value, value), 0, convert(codes, DType::kI64));
}

// A mantissa that rounds up to the next binade carries into the exponent by itself.
Value encode_float8(Value values, const Float8Format& format) {
  if (format.mantissa_bits == 0) return encode_exponent(values, format);
  const Value size = minimum(magnitude(values), 0x1p20);
  const Value exponent = maximum(map(kLogb, {size}), 1 - format.bias);
  const Value mantissa = map(kRound, {size * two_to_the(format.mantissa_bits - exponent)});
  Value body = (exponent + (format.bias - 1)) * (1 << format.mantissa_bits) + mantissa;
  body = replaced_if(is_nan(values), format.nan_code,
                     replaced_if(less(format.greatest_code, body), format.overflow_code, body));
  Value has_sign = less(map(kCopysign, {constant_like(values, 1), values}), 0);
  if (format.nan_code == kSignBit) has_sign = both(has_sign, both(less(0, body), less(body, kSignBit)));
  return convert(select(has_sign, body + kSignBit, body), DType::kU8);
}

}  // namespace npu::compiler
