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

// x / ln 2, as such a sum.
template <class Floats>
HWY_INLINE Floats rounded_log2(const Floats& x) {
  return in_step(fused, x, std::numbers::log2e_v<float>, kRounder);
}

// exp(x - n * ln 2), for the n in that sum. The constant comes in two parts, the first of which multiplies exactly.
template <class Floats>
HWY_INLINE Floats exp_of_rest(const Floats& x, const Floats& rounded) {
  const Floats n = in_step(sub, rounded, kRounder);
  const Floats rest = in_step(fused, n, -1.42860677e-06F, in_step(fused, n, -0.693145752F, x));
  return polynomial(rest, 1.0F, 1.0F, 0.49999994F, 0.166665211F, 0.0416682921F, 0.00836871564F, 0.00138186978F);
}

HWY_INLINE V clamp(V x, V least, V most) { return at_most(at_least(x, least), most); }

// Scaling in two halves reaches the subnormals and infinity.
HWY_INLINE V scale_by_halves(V value, V rounded) {
  const V half = fused(hn::Sub(rounded, splat(kRounder)), splat(0.5F), splat(kRounder));
  const V other_half = hn::Sub(rounded, hn::Sub(half, splat(kRounder)));
  return hn::Mul(hn::Mul(value, power_of_two(half)), power_of_two(other_half));
}

template <class Floats>
HWY_INLINE Floats exp(const Floats& argument) {
  const Floats x = in_step(clamp, argument, -104.0F, 89.0F);
  const Floats rounded = rounded_log2(x);
  return in_step(scale_by_halves, exp_of_rest(x, rounded), rounded);
}

HWY_INLINE V scale_weight(V value, V rounded, V x) {
  return hn::IfThenZeroElse(hn::Lt(x, splat(-80.0F)), hn::Mul(value, power_of_two(rounded)));
}

// exp(x) for x up to 0, except that it is 0 below -80: subnormal weights add nothing, and are slow on some hosts.
template <class Floats>
HWY_INLINE Floats softmax_weight(const Floats& x) {
  const Floats rounded = rounded_log2(x);
  return in_step(scale_weight, exp_of_rest(x, rounded), rounded, x);
}

// 1 + exp(x), for which the small results of exp do not matter and 2^128 may be infinity.
template <class Floats>
HWY_INLINE Floats one_plus_exp(const Floats& argument) {
  const Floats x = in_step(clamp, argument, -80.0F, 89.0F);
  const Floats rounded = rounded_log2(x);
  const Floats rest = exp_of_rest(x, rounded);
  return in_step(fused, rest, in_step(power_of_two, rounded), 1.0F);
}

HWY_INLINE V neg(V a) { return hn::Neg(a); }
HWY_INLINE V reciprocal(V a) { return hn::Div(splat(1.0F), a); }

template <class Floats>
HWY_INLINE Floats sigmoid(const Floats& x) {
  return in_step(reciprocal, one_plus_exp(in_step(neg, x)));
}

template <class Floats>
HWY_INLINE Floats silu(const Floats& x) {
  return in_step(div, x, one_plus_exp(in_step(neg, x)));
}

// An odd function of x, which is `small` where |x| is below `bound`, and else 1 - `remainder`.
HWY_INLINE V join_odd(V x, V bound, V small, V remainder) {
  return hn::CopySignToAbs(hn::IfThenElse(hn::Lt(hn::Abs(x), bound), small, hn::Sub(splat(1.0F), remainder)), x);
}

HWY_INLINE V two_over(V a) { return hn::Div(splat(2.0F), a); }

template <class Floats>
HWY_INLINE Floats tanh(const Floats& x) {
  const Floats t = in_step(abs, x);
  const Floats remainder = in_step(two_over, one_plus_exp(in_step(add, t, t)));
  const Floats square = in_step(mul, t, t);
  const Floats series = polynomial(square, -0.333332837F, 0.133314848F, -0.0537429973F, 0.0206490625F, -0.00571544282F);
  return in_step(join_odd, x, 0.625F, in_step(fused, in_step(mul, series, square), t, t), remainder);
}

template <class Floats>
HWY_INLINE Floats erf(const Floats& x) {
  const Floats t = in_step(at_most, in_step(abs, x), 4.0F);
  const Floats slope =
      polynomial(t, -1.62799644F, -0.917556405F, -0.151245579F, 0.0325737149F, -0.00447886251F, 0.000286812778F);
  const Floats remainder = exp2_negative(in_step(mul, t, slope));
  const Floats series = polynomial(in_step(mul, t, t), 0.128379151F, -0.376125038F, 0.112819076F, -0.0267694704F,
                                   0.00499675749F, -0.00060061767F);
  return in_step(join_odd, x, 0.875F, in_step(fused, series, t, t), remainder);
}

// x times the normal distribution at x, from its tail beyond |x|.
HWY_INLINE V times_distribution(V x, V tail) {
  tail = hn::IfThenZeroElse(hn::Gt(hn::Abs(x), splat(6.0F)), tail);
  return hn::Mul(x, hn::IfNegativeThenElse(x, tail, hn::Sub(splat(1.0F), tail)));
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
template <class Floats>
HWY_INLINE Floats gelu_tanh(const Floats& x) {
  constexpr double kSlope = -2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  const Floats factor =
      polynomial(in_step(mul, x, x), static_cast<float>(kSlope), static_cast<float>(kSlope * 0.044715));
  return in_step(div, x, one_plus_exp(in_step(mul, x, factor)));
}

}  // namespace npu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
