// Transcendental functions on f32. The ISA table states their errors, and the tests measure them. The coefficients,
// lowest power first, are weighted minimax fits, rounded to f32 one at a time with the rest fitted again.
#if defined(NPU_MATH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef NPU_MATH_INL_H
#undef NPU_MATH_INL_H
#else
#define NPU_MATH_INL_H
#endif

#include <numbers>

#include "device_model/engines/host/simd/bundle-inl.h"

HWY_BEFORE_NAMESPACE();
namespace npu::simd::HWY_NAMESPACE {

// `Floats` is a vector or a Bundle.
template <class Floats, class... Higher>
HWY_INLINE Floats polynomial(const Floats& x, float lowest, float next, Higher... higher) {
  if constexpr (sizeof...(higher) == 0) {
    return in_step(fused, x, next, lowest);
  } else {
    return in_step(fused, polynomial(x, next, higher...), x, lowest);
  }
}

HWY_INLINE V abs(V a) { return hn::Abs(a); }

// Adding this rounds a small float to an integer n, and leaves n + 127 in the low bits of the sum.
inline constexpr float kRounder = 0x1.8p23F + 127;

// 2^n from such a sum, for n from -126 to 127.
HWY_INLINE V power_of_two(V rounded) {
  return hn::BitCast(D(), hn::ShiftLeft<23>(hn::BitCast(hn::RebindToUnsigned<D>(), rounded)));
}

// 2^x for x from -126 to 0, within 2 ULP.
template <class Floats>
HWY_INLINE Floats exp2_negative(const Floats& x) {
  const Floats rounded = in_step(add, x, kRounder);
  const Floats rest = in_step(sub, x, in_step(sub, rounded, kRounder));
  const Floats power = polynomial(rest, 1.0F, 0.693147004F, 0.240222469F, 0.0555071123F, 0.00967129413F, 0.0013269406F);
  return in_step(mul, power, in_step(power_of_two, rounded));
}

// exp(x - n * ln 2). The constant comes in two parts, the first of which multiplies exactly.
HWY_INLINE V exp_of_rest(V x, V n) {
  const V rest = fused(n, splat(-1.42860677e-06F), fused(n, splat(-0.693145752F), x));
  return polynomial(rest, 1.0F, 1.0F, 0.49999994F, 0.166665211F, 0.0416682921F, 0.00836871564F, 0.00138186978F);
}

HWY_INLINE V exp(V x) {
  x = at_most(at_least(x, splat(-104.0F)), splat(89.0F));
  const V rounded = fused(x, splat(std::numbers::log2e_v<float>), splat(kRounder));
  const V n = hn::Sub(rounded, splat(kRounder));
  // Scaling in two halves reaches the subnormals and infinity.
  const V half = fused(n, splat(0.5F), splat(kRounder));
  const V other_half = hn::Sub(rounded, hn::Sub(half, splat(kRounder)));
  return hn::Mul(hn::Mul(exp_of_rest(x, n), power_of_two(half)), power_of_two(other_half));
}

// exp(x) for x up to 0, except that it is 0 below -80: subnormal weights add nothing, and are slow on some hosts.
HWY_INLINE V softmax_weight(V x) {
  const V rounded = fused(x, splat(std::numbers::log2e_v<float>), splat(kRounder));
  const V weight = hn::Mul(exp_of_rest(x, hn::Sub(rounded, splat(kRounder))), power_of_two(rounded));
  return hn::IfThenZeroElse(hn::Lt(x, splat(-80.0F)), weight);
}

// 1 + exp(x), for which the small results of exp do not matter and 2^128 may be infinity.
HWY_INLINE V one_plus_exp(V x) {
  x = at_most(at_least(x, splat(-80.0F)), splat(89.0F));
  const V rounded = fused(x, splat(std::numbers::log2e_v<float>), splat(kRounder));
  return fused(exp_of_rest(x, hn::Sub(rounded, splat(kRounder))), power_of_two(rounded), splat(1.0F));
}

HWY_INLINE V sigmoid(V x) { return hn::Div(splat(1.0F), one_plus_exp(hn::Neg(x))); }
HWY_INLINE V silu(V x) { return hn::Div(x, one_plus_exp(hn::Neg(x))); }

HWY_INLINE V tanh(V x) {
  const V t = hn::Abs(x);
  const V square = hn::Mul(t, t);
  const V series = polynomial(square, -0.333332837F, 0.133314848F, -0.0537429973F, 0.0206490625F, -0.00571544282F);
  const V small = fused(hn::Mul(series, square), t, t);
  const V large = hn::Sub(splat(1.0F), hn::Div(splat(2.0F), one_plus_exp(hn::Add(t, t))));
  return hn::CopySignToAbs(hn::IfThenElse(hn::Lt(t, splat(0.625F)), small, large), x);
}

HWY_INLINE V erf(V x) {
  const V t = at_most(hn::Abs(x), splat(4.0F));
  const V series = polynomial(hn::Mul(t, t), 0.128379151F, -0.376125038F, 0.112819076F, -0.0267694704F, 0.00499675749F,
                              -0.00060061767F);
  const V log2_erfc = hn::Mul(
      t, polynomial(t, -1.62799644F, -0.917556405F, -0.151245579F, 0.0325737149F, -0.00447886251F, 0.000286812778F));
  const V large = hn::Sub(splat(1.0F), exp2_negative(log2_erfc));
  return hn::CopySignToAbs(hn::IfThenElse(hn::Lt(t, splat(0.875F)), fused(series, t, t), large), x);
}

// x times the normal distribution at x, from its tail beyond |x|.
HWY_INLINE V times_distribution(V x, V tail) {
  tail = hn::IfThenZeroElse(hn::Gt(hn::Abs(x), splat(6.0F)), tail);
  return hn::Mul(x, hn::IfThenElse(hn::Gt(x, hn::Zero(D())), hn::Sub(splat(1.0F), tail), tail));
}

// The logarithm of the normal distribution's tail is nearly a parabola, so one polynomial covers the whole range.
template <class Floats>
HWY_INLINE Floats gelu(const Floats& x) {
  const Floats log2_tail =
      polynomial(in_step(abs, x), -1.0F, -1.15110743F, -0.459182441F, -0.0525915064F, 0.00722247129F, -0.000272673147F,
                 -0.000124983781F, 2.55783416e-05F, -1.61497474e-06F);
  return in_step(times_distribution, x, exp2_negative(log2_tail));
}

// (1 + tanh(u)) / 2 is sigmoid(2u).
HWY_INLINE V gelu_tanh(V x) {
  constexpr double kSlope = -2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  const V factor = polynomial(hn::Mul(x, x), static_cast<float>(kSlope), static_cast<float>(kSlope * 0.044715));
  return hn::Div(x, one_plus_exp(hn::Mul(x, factor)));
}

}  // namespace npu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
